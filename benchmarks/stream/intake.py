"""A back-fill that is already in Kafka, read by one worker of each contender into durable state and published cases."""

import sys
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import orjson
import psutil

from benchmarks.cluster import Cluster
from wardwatch.deploy.processes import Child
from wardwatch.deploy.services import Services
from wardwatch.stream.live import clients, intake
from wardwatch.stream.live.publish import form_sender
from wardwatch.stream.live.topics import topic
from wardwatch.training.simulator.hospital import START, simulate

PEERS = {"Faust": ["benchmarks.stream.peer_faust", "worker", "--without-web"], "Quix": ["benchmarks.stream.peer_quix"]}
AS_SHIPPED = {"KAFKA__PARTITIONS": "6", "KAFKA__SESSION_TIMEOUT_SECONDS": "10", "BACKFILL_QUIET_SECONDS": "10"}
AS_SHIPPED["LOG_LEVEL"] = "info"
_POLL_SECONDS = 0.04


@dataclass
class Run:
    forms: int  # those that were timed
    seconds: float
    cpu: dict[str, float]
    megabytes: float  # the worker's peak
    redis_bytes: int
    cases: dict

    @property
    def rate(self) -> float:
        return self.forms / self.seconds

    def __str__(self) -> str:
        cpu = ", ".join(f"{name} {seconds:.1f}" for name, seconds in self.cpu.items())
        return f"{self.rate:7,.0f} forms/s  wall {self.seconds:.1f} s  CPU s: {cpu}  worker {self.megabytes:.0f} MB"


def hospital(patients: int, seed: int) -> list[bytes]:
    """It opens with a case on every partition, so that the first case record marks the start of the work."""
    opening = {"time": START, "form_name": "admission", "icd_codes": ["J18.9"], "event_id": "first"}
    forms = chain((opening | {"patient_id": f"first-{n}"} for n in range(60)), simulate(patients, seed))
    return list(map(orjson.dumps, forms))


def run_intake(contender: str, forms: list[bytes], services: Services, folder: Path) -> Run:
    """Timed from the first case record to the last, so that no start-up and no peer's last checkpoint counts."""
    with Cluster(services, folder, "wardwatch.cli", **AS_SHIPPED) as cluster:
        settings, used_before = cluster.settings, cluster.redis.info("memory")["used_memory"]
        with form_sender(settings, backfill=True) as sender:
            for raw in forms:
                sender.send(raw)
        if contender in PEERS:
            command = [sys.executable, "-m", *PEERS[contender]]
            cluster.workers.append(Child(contender, command, folder / f"{contender}.log", cluster.environment))
        else:
            cluster.start()
        children = {"worker": cluster.workers[0], "Kafka": services.kafka, "Redis": services.redis}
        processes = {name: psutil.Process(child.process.pid) for name, child in children.items()}
        moves, peak = [], 0  # each time that the cases' topic has grown: when, its size, and the CPU used by then
        with clients.admin(settings) as admin, clients.consumer(settings) as consumer:
            partitions = list(clients.TopicReader(consumer, topic(settings, "cases")).ends)
            while True:
                children["worker"].check()
                if (size := sum(consumer.end_offsets(partitions).values())) > (moves[-1][1] if moves else 0):
                    moves.append((time.perf_counter(), size, {n: sum(p.cpu_times()[:2]) for n, p in processes.items()}))
                    peak = max(peak, processes["worker"].memory_info().rss)
                is_still = moves and time.perf_counter() - moves[-1][0] > 1
                if is_still and sum(clients.acknowledged_forms(admin, settings).values()) >= len(forms):
                    break
                time.sleep(_POLL_SECONDS)
        (began, _, before), (ended, _, after) = moves[0], moves[-1]
        cases = {key: case | {"revision": 0} for key, case in cluster.compacted("cases").items()}
        used = cluster.redis.info("memory")["used_memory"] - used_before
    cluster.redis.flushall()
    # Wardwatch has done a whole commit before its first record shows.
    timed = len(forms) - (0 if contender in PEERS else intake.COMMIT_SIZE)
    return Run(timed, ended - began, {name: after[name] - before[name] for name in after}, peak / 1e6, used, cases)
