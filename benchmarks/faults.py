"""Stream a simulated hospital through real workers while breaking things, then compare everything with `replay`."""

import argparse
import json
import logging
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from kafka.admin import ConfigResource

from benchmarks.audit import MARKER, audit, live_feed, tiny_models
from benchmarks.cluster import Cluster, wait_for
from wardwatch.deploy.services import Services, running_services
from wardwatch.stream.live import clients
from wardwatch.stream.live.publish import form_sender
from wardwatch.stream.live.topics import MAX_MESSAGE_BYTES, topic
from wardwatch.stream.settings import Settings

ROLES = ("intake", "risk", "diagnoses")
FAULTS = (
    *(f"{what} {role}" for what in ("SIGKILL", "SIGTERM", "freeze") for role in ROLES),
    "join and leave", "kill Kafka", "kill Redis", "fill Redis", "refuse sends", "break the model",
)  # fmt: skip


class Hospital:
    """Two intake workers and one for each model, restarted when they exit, as a supervisor would."""

    def __init__(self, cluster: Cluster, models: tuple[Path, Path]) -> None:
        self.cluster, self.flag = cluster, cluster.folder / "model-is-broken"
        self.options = {
            "intake": (),
            "second intake": (),
            "risk": ("--no-intake", "--risk-model", models[0]),
            "diagnoses": ("--no-intake", "--diagnosis-model", models[1]),
        }
        self.workers = {role: self.start(role) for role in self.options}
        self.metrics = ""

    def start(self, role: str):
        return self.cluster.start(*self.options[role], FAULT_MODEL_FILE=str(self.flag))

    def revive(self) -> None:
        for role, worker in self.workers.items():
            if worker.process.poll() is not None:
                self.workers[role] = self.start(role)

    def recover(self) -> None:
        wait_for(
            lambda: self.revive() or all(worker.get("readyz") for worker in self.workers.values()), 120, "recovery"
        )
        self.metrics += "".join(worker.get("metrics") or "" for worker in self.workers.values())

    @contextmanager
    def suffering(self, fault: str) -> Iterator[None]:
        cluster, services = self.cluster, self.cluster.services
        what, _, role = fault.partition(" ")
        if what.startswith("SIG"):
            self.workers[role].process.send_signal(getattr(signal, what))
            yield
            self.workers[role].process.wait(30)
        elif what == "freeze":
            self.workers[role].process.send_signal(signal.SIGSTOP)
            yield
            time.sleep(7)  # past its group's timeout, and its outbox lease
            self.workers[role].process.send_signal(signal.SIGCONT)
        elif fault == "join and leave":
            guests = [self.start(role).ready() for role in ("intake", "risk")]
            yield
            for guest in guests:
                guest.stop()
        elif what == "kill":
            getattr(services, role.lower()).kill()
            yield
            getattr(services, f"start_{role.lower()}")()
            services.wait_until_ready()
        elif fault == "fill Redis":
            cluster.redis.config_set("maxmemory", 1)
            yield
            time.sleep(2)
            cluster.redis.config_set("maxmemory", 0)
        elif fault == "refuse sends":
            self._limit_messages(10)
            yield
            time.sleep(2)
            self._limit_messages(MAX_MESSAGE_BYTES)
        else:
            self.flag.touch()
            yield
            time.sleep(2)
            self.flag.unlink()

    def _limit_messages(self, size: int) -> None:
        names = [topic(self.cluster.settings, name) for name in ("cases", "alerts")]
        with clients.admin(self.cluster.settings) as admin:
            admin.alter_configs([ConfigResource("TOPIC", name, {"max.message.bytes": str(size)}) for name in names])


def fault_run(
    services: Services, folder: Path, models: tuple[Path, Path], seed: int, patients: int, faults: list[str]
) -> tuple[int, Counter[str]]:
    """Returns the number of events, and what was lost or wrong. Each fault strikes in the middle of a burst."""
    feed, random = live_feed(patients, seed), Random(seed)
    random.shuffle(faults)
    with Cluster(services, folder) as cluster:
        hospital = Hospital(cluster, models)
        hospital.recover()
        size = -(-len(feed) // len(faults))
        for number, fault in enumerate(faults):
            burst = feed[number * size : (number + 1) * size]
            cut = random.randint(len(burst) // 3, 2 * len(burst) // 3)
            with form_sender(cluster.settings) as sender:
                for raw in burst[:cut]:
                    sender.send(raw)
                sender.flush()
                with hospital.suffering(fault):
                    for raw in burst[cut:]:
                        sender.send(raw)
            hospital.recover()
            print(f"seed {seed}: survived {fault}", flush=True)
        cluster.settle("risk", "diagnoses", seconds=900, meanwhile=hospital.revive)
        hospital.recover()
        problems = audit(cluster, feed, models)
        problems["wrong: markers in logs or metrics"] = (cluster.logs() + hospital.metrics).count(MARKER)
        alerts = len(cluster.latest("alerts", "alert_id"))
        print(f"seed {seed}: {len(feed)} events, {alerts} alerts, problems: {dict(+problems)}", flush=True)
    return len(feed), +problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4])
    parser.add_argument("--patients", type=int, default=5300, help="for each seed")
    options = parser.parse_args()
    logging.disable(logging.ERROR)  # this process meets the planted faults too
    events, problems = 0, Counter()
    with tempfile.TemporaryDirectory() as name, running_services(Path(name) / "services", Settings()) as services:
        models = tiny_models(Path(name))
        for seed in options.seeds:
            (folder := Path(name) / f"seed-{seed}").mkdir()
            count, found = fault_run(services, folder, models, seed, options.patients, list(FAULTS))
            events, problems = events + count, problems + found
    totals = {
        kind: sum(count for name, count in problems.items() if name.startswith(kind)) for kind in ("lost", "wrong")
    }
    print(json.dumps({"events": events, "faults": len(FAULTS) * len(options.seeds)} | totals))
    raise SystemExit(bool(problems))


if __name__ == "__main__":
    main()
