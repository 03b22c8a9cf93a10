"""From publishing an admission until its alert can be read from the topic."""

import json
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks.cluster import Cluster, wait_for
from benchmarks.stream.intake import AS_SHIPPED
from wardwatch.deploy.processes import Command
from wardwatch.deploy.services import Services
from wardwatch.models.bundle import save_bundle
from wardwatch.models.longformer.kernels import fast_precisions
from wardwatch.stream.live import clients
from wardwatch.stream.live.publish import form_sender
from wardwatch.stream.live.topics import topic
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import patients_of
from wardwatch.training.risk.examples import build_cohort
from wardwatch.training.risk.recipes import Recipe
from wardwatch.training.risk.train import build_model
from wardwatch.training.simulator.hospital import simulate

BURST = 10


@dataclass
class Waits:
    """Milliseconds, one for each admission."""

    total: np.ndarray
    own_pass: np.ndarray
    model: np.ndarray  # its own pass, and the passes that it waited for
    cpu_share: float

    @property
    def median(self) -> float:
        return float(np.median(self.total))

    @property
    def overhead_p50(self) -> float:
        return self.median - float(np.median(self.own_pass))

    @property
    def rest_p99(self) -> float:
        return float(np.quantile(self.total - self.model, 0.99))

    def __str__(self) -> str:
        return (
            f"median {self.median:.0f} ms (its model pass {np.median(self.own_pass):.0f} ms), "
            f"99th percentile {np.quantile(self.total, 0.99):.0f} ms ({self.rest_p99:.0f} ms without the model), "
            f"worker CPU {self.cpu_share:.2f} of wall"
        )


def default_sized_model(folder: Path) -> Path:
    """The default CPU model in bf16 where there is one. It is untrained, which does not change the work."""
    settings = Settings()
    model = build_model(build_cohort(patients_of(simulate(150, 1), settings), settings.case_rules).examples, Recipe())
    model.precisions += {"bf16"} & set(fast_precisions(model.device))
    model.usual_risks, model.demo = [0.5], True
    save_bundle(model.to_bundle({}), folder)
    return folder


class Trial:
    """One worker does intake and scoring. Every admission alerts, so every one is explained too."""

    def __init__(self, services: Services, folder: Path, model: Path) -> None:
        self.cluster = Cluster(services, folder, "benchmarks.stream.traced_worker", **AS_SHIPPED, ALERTS__THRESHOLD="0")
        del self.cluster.environment["OMP_NUM_THREADS"]
        self._trace, self._admissions = folder / "trace.jsonl", _admissions()
        self.worker = self.cluster.start("--risk-model", model, MODEL_TRACE=str(self._trace)).ready()

    def capacity(self, admissions: int = 60) -> float:
        """Admissions a second, with the scorer never idle."""
        self.stream(10, 20)
        before = len(self._passes())
        self.stream(admissions, 1e6)
        passes = self._passes()[before:]
        return admissions / (passes[-1][1] - passes[0][0])

    def stream(self, admissions: int, rate: float) -> Waits:
        """At an even pace."""
        settings, sent, seen = self.cluster.settings, {}, {}
        process = psutil.Process(self.worker.process.pid)
        with clients.read_topic(settings, topic(settings, "alerts")) as reader, form_sender(settings) as sender:

            def listen() -> None:
                for records in reader.batches(from_start=False, follow=True):
                    for record in records:
                        seen.setdefault(orjson.loads(record.value)["patient_id"], time.time())
                    if len(sent) == admissions and sent.keys() <= seen.keys():
                        return

            (listener := threading.Thread(target=listen, daemon=True)).start()
            began, cpu = time.time() + 0.5, sum(process.cpu_times()[:2])
            for number, form in enumerate(islice(self._admissions, admissions)):
                time.sleep(max(0, began + number / rate - time.time()))
                sent[form["patient_id"]] = time.time()
                sender.send(orjson.dumps(form | {"time": datetime.now(UTC)}))
            listener.join(300)
            share = (sum(process.cpu_times()[:2]) - cpu) / (time.time() - began)
        passes = self._passes()
        own = {patient: (end - start) / len(patients) for start, end, patients in passes for patient in patients}
        rows = [
            (seen[p] - at, own[p], sum(max(0, min(end, seen[p]) - max(start, at)) for start, end, _ in passes))
            for p, at in sent.items()
        ]
        return Waits(*np.array(rows).T * 1000, share)

    def stream_beside_backfill(self, admissions: int, rate: float, history: Path) -> tuple[Waits, float]:
        """Also gives the back-fill's forms a second."""
        publisher = Command(["publish", history, "--backfill"], self.cluster.folder, self.cluster.environment)
        try:
            wait_for(lambda: self.worker.metric("wardwatch_events_total") > 20_000)
            began, before = time.time(), self.worker.metric("wardwatch_events_total")
            waits = self.stream(admissions, rate)
            if publisher.process.poll() is not None:
                sys.exit("the back-fill ended before the admissions did; give it more forms")
            return waits, (self.worker.metric("wardwatch_events_total") - before) / (time.time() - began)
        finally:
            publisher.kill()

    def passes_for_bursts(self, patients: int) -> float:
        """Model passes a patient, for an admission and nine labs that come 5 ms apart."""
        before = len(self._passes())
        with form_sender(self.cluster.settings) as sender:
            for form in islice(self._admissions, patients):
                for number in range(BURST):
                    lab = {"form_name": "lab", "event_id": f"lab{number}", "text": f"CRP {number}"} if number else {}
                    sender.send(orjson.dumps(form | lab | {"time": datetime.now(UTC)}))
                    time.sleep(0.005)
                time.sleep(0.3)
        self.cluster.settle("risk")
        return sum(len(own) for _, _, own in self._passes()[before:]) / patients

    def _passes(self) -> list:
        return [json.loads(line) for line in self._trace.read_text().splitlines()]


def _admissions() -> Iterator[dict]:
    numbers, reader = count(), Settings().reader
    for form in simulate(1_000_000, 11):
        if reader.kind_of(form["form_name"]) == "admission" and form["text"].startswith("Presents with cough"):
            yield form | {"patient_id": f"live-{next(numbers)}", "icd_codes": ["J18.9"], "received_at": None}
