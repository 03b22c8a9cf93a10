"""What bf16 and int8 do to a trained model's risks, on patients that it has not seen.

python -m benchmarks.precision MODEL EVENTS
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from wardwatch.models.device import choose_device
from wardwatch.models.longformer.kernels import fast_precisions
from wardwatch.models.longformer.model import RiskModel
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import read_patients
from wardwatch.training.risk.examples import build_cohort


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("events", type=Path)
    options, settings = parser.parse_args(), Settings()
    examples = build_cohort(read_patients([options.events], settings), settings.case_rules).examples
    readings, outcomes = [e.distinct_readings[-1] for e in examples], [e.outcome for e in examples]
    print(f"{len(examples)} cases; the bundle serves {RiskModel.load(options.model).precision} here")
    risks = {}
    for precision in reversed(fast_precisions(choose_device())):
        model = RiskModel.load(options.model, precision=precision)
        risks[precision] = own = np.array([score.risk for score in model.score(readings)])
        change = np.abs(own - risks["fp32"])
        print(
            f"{precision}  AUROC {roc_auc_score(outcomes, own):.4f}  "
            f"risks move by {change.mean():.4f} on average, {change.max():.4f} at most",
            flush=True,
        )


if __name__ == "__main__":
    main()
