"""What one more form costs for a patient who already has many."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks.cluster import Cluster
from benchmarks.stream.intake import AS_SHIPPED
from wardwatch.deploy.services import Services
from wardwatch.stream.live import clients
from wardwatch.stream.live.publish import form_sender
from wardwatch.stream.live.topics import topic

USUAL_FORMS = 16  # a simulated patient's mean
_TIMED = 60


def _history(patient: str, stays: int, forms_a_stay: int) -> list[dict]:
    """Stays a month apart, the last still going on."""
    now = datetime.now(UTC)
    return [
        {
            "patient_id": patient,
            "time": now - timedelta(days=30 * stay + 5 - 4 * number / forms_a_stay),
            "form_name": "admission" if number == 0 else "discharge" if stay and number == forms_a_stay - 1 else "lab",
            "text": f"CRP {number}",
            "icd_codes": ["J18.9"] * (number == 0),
        }
        for stay in reversed(range(stays))
        for number in range(forms_a_stay)
    ]


def one_more_form(services: Services, folder: Path) -> dict[str, tuple[float, float, float]]:
    """By kind of patient: milliseconds from sending a form to its case record, the worker's CPU for it, and its MB."""
    shapes = {"usual": (1, USUAL_FORMS), "100 such stays": (100, USUAL_FORMS), "one stay 100x": (1, 100 * USUAL_FORMS)}
    with Cluster(services, folder, "wardwatch.cli", **AS_SHIPPED) as cluster:
        settings, results = cluster.settings, {}
        worker = psutil.Process(cluster.start().process.pid)
        for name, shape in shapes.items():
            patients = [f"{name} {number}" for number in range(_TIMED)]
            cluster.send(form for patient in patients for form in _history(patient, *shape))
            cluster.settle()
            with clients.read_topic(settings, topic(settings, "cases")) as reader, form_sender(settings) as sender:
                answers, waits, cpu = reader.batches(from_start=False, follow=True), [], sum(worker.cpu_times()[:2])
                next(answers)
                for patient in patients * 5:
                    began = time.perf_counter()
                    sender.send(orjson.dumps({"patient_id": patient, "time": datetime.now(UTC), "form_name": "stay"}))
                    next(filter(None, answers))
                    waits.append(time.perf_counter() - began)
                cpu = (sum(worker.cpu_times()[:2]) - cpu) / len(waits)
            results[name] = float(np.median(waits)) * 1000, cpu * 1000, worker.memory_info().rss / 1e6
    return results
