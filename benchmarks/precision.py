"""What bf16 and int8 do to a trained model's risks, and to its speed from text to risk, on unseen patients.

python -m benchmarks.precision MODEL EVENTS
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.timing import hardware
from wardwatch.models.device import choose_device
from wardwatch.models.longformer.kernels import fast_precisions
from wardwatch.models.longformer.model import RiskModel
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import read_patients
from wardwatch.training.risk.examples import build_cohort

_SINGLY = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("events", type=Path)
    options, settings = parser.parse_args(), Settings()
    examples = build_cohort(read_patients([options.events], settings), settings.case_rules).examples
    readings, outcomes = [e.distinct_readings[-1] for e in examples], [e.outcome for e in examples]
    print(hardware(choose_device()))
    print(f"{len(examples)} cases; the bundle serves {RiskModel.load(options.model).precision} here")
    risks = {}
    for precision in reversed(fast_precisions(choose_device())):
        model = RiskModel.load(options.model, precision=precision)
        model.score(readings[:_SINGLY])
        began = time.perf_counter()
        scores = model.score(readings)
        between = time.perf_counter()
        alone = np.array([model.score([reading])[0].risk for reading in readings[:_SINGLY]])
        rate, single = len(readings) / (between - began), (time.perf_counter() - between) / len(alone)
        risks[precision] = own = np.array([score.risk for score in scores])
        change = np.abs(own - risks["fp32"])
        print(
            f"{precision}  AUROC {roc_auc_score(outcomes, own):.4f}  "
            f"risks move by {change.mean():.4f} on average, {change.max():.4f} at most, "
            f"and by {np.abs(alone - own[:_SINGLY]).max():.1e} when scored singly; "
            f"{rate:.1f} cases a second, {single * 1000:.1f} ms singly, "
            f"{np.mean([s.tokens for s in scores]):.0f} tokens",
            flush=True,
        )


if __name__ == "__main__":
    main()
