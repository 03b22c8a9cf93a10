import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson

from wardwatch.stream.core.chart import Chart, Score, file_events, note_arrival
from wardwatch.stream.core.review import Scored, review, unscored_windows
from wardwatch.stream.core.times import HOUR, to_instant
from wardwatch.stream.settings import Settings

DATA = Path(__file__).parent / "data"
START = datetime(2024, 3, 1, 8, tzinfo=UTC)
PNEUMONIA = ["J18.9"]


def form(name, hours, codes=(), *, event_id=None, patient_id="p", start=START, **fields):
    return {
        "patient_id": patient_id,
        "event_id": event_id or f"{name}@{hours}",
        "time": (start + timedelta(hours=hours)).isoformat(),
        "form_name": name,
        "text": f"{name} at hour {hours}.",
        "icd_codes": list(codes),
    } | fields


def withdrawn(document):
    return document | {"version": document.get("version", 1) + 1, "retracted": True}


def write_lines(path, documents):
    path.write_bytes(b"".join(orjson.dumps(document) + b"\n" for document in documents))
    return path


def read_lines(path):
    return [orjson.loads(line) for line in Path(path).read_bytes().splitlines()]


def wardwatch(*arguments, environment=None, fails=False):
    done = subprocess.run(
        [sys.executable, "-m", "wardwatch.cli", *map(str, arguments)], capture_output=True, text=True, env=environment
    )
    assert bool(done.returncode) == fails, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr if fails else done.stdout


class Ward:
    """One patient in the pure core, with a clock that follows the forms and scores given by the test."""

    def __init__(self, settings=None):
        self.settings, self.chart = settings or Settings(), Chart("p")
        self.now, self.outputs = to_instant(START), []

    def receive(self, *documents, hold=None):
        events = [self.settings.reader.read(document) for document in documents]
        for event in file_events(self.chart, events).accepted:
            note_arrival(self.chart, event.form, hold, self.now)
        return self.review()

    def score(self, risk, version="test"):
        result = Score(risk, 0.5, version, False, 10, False)
        return self.review([Scored(window, result) for window in unscored_windows(self.chart)])

    def at(self, hours):
        self.now = to_instant(START) + round(hours * HOUR)
        return self.review()

    def review(self, scores=()):
        self.last = review(self.chart, self.settings.case_rules, self.settings.alerts, self.now, scores)
        self.outputs += self.last.outputs
        return self

    @property
    def cases(self):
        return [tracked.record for tracked in self.chart.cases]

    @property
    def alerts(self):
        return [output.record for output in self.outputs if output.name == "alerts"]

    @property
    def states(self):
        return [alert.state for alert in self.alerts]


def recent(name, hours_ago, codes=(), **fields):
    """A form for a live worker, whose clock is the wall's."""
    return form(name, -hours_ago, codes, start=datetime.now(UTC), **fields)


def merger(old, new, hours=0):
    return {"patient_id": old, "merged_into": new, "time": form("", hours)["time"]}
