"""The worker as it ships, writing down when the risk model runs and for whom."""

import json
import os
import time

from wardwatch.cli.main import main
from wardwatch.stream.live import inference

if __name__ == "__main__":
    score_windows = inference.score_windows

    def traced(model, windows, *rest):
        began = time.time()
        scores = score_windows(model, windows, *rest)
        print(json.dumps([began, time.time(), [window.patient_id for window in windows]]), file=trace, flush=True)
        return scores

    inference.score_windows = traced
    with open(os.environ["MODEL_TRACE"], "w") as trace:  # noqa: PTH123
        main()
