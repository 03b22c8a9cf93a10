"""Real workers on real services, each trial under a namespace of its own. The integration tests use this too."""

import asyncio
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import orjson
import redis

from wardwatch.deploy.processes import Command, free_ports, local_get, without_settings
from wardwatch.deploy.services import Services
from wardwatch.stream.live import clients
from wardwatch.stream.live.publish import publish
from wardwatch.stream.live.store import open_store
from wardwatch.stream.live.topics import WORK_LANES, group, topic
from wardwatch.stream.settings import load_settings

ROOT = Path(__file__).parent.parent


def wait_for(condition: Callable[[], object], seconds: float = 90, what: str = "the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} did not come within {seconds} seconds")
        time.sleep(0.1)
    return result


class Server(Command):
    """A worker or a dashboard, on a port of its own."""

    def __init__(self, arguments: Sequence[object], folder: Path, environment: dict[str, str], module: str) -> None:
        (self.port,), self.options = free_ports(1), [str(option) for option in arguments[1:]]
        option = "--metrics-port" if arguments[0] == "worker" else "--port"
        super().__init__([arguments[0], option, self.port, *self.options], folder, environment, module)

    def get(self, path: str) -> str | None:
        return local_get(self.port, path)

    def metric(self, name: str) -> float:
        return sum(
            float(line.split()[-1]) for line in (self.get("metrics") or "").splitlines() if line.startswith(name)
        )

    def ready(self) -> "Server":
        self.wait_until(lambda: self.get("readyz") is not None)
        return self


class Cluster:
    def __init__(
        self, services: Services, folder: Path, module: str = "benchmarks.faulty_worker", **variables: str
    ) -> None:
        self.services, self.folder, self.module = services, folder, module
        namespace = f"trial{uuid.uuid4().hex[:8]}"
        own = {
            "NAMESPACE": namespace,
            "KAFKA__FORMS_TOPIC": f"{namespace}.forms",
            "KAFKA__PARTITIONS": "3",
            "KAFKA__SESSION_TIMEOUT_SECONDS": "3",
            "BACKFILL_QUIET_SECONDS": "2",
            "ALLOW_DEMO_MODELS": "true",
            "LOG_LEVEL": "debug",
        } | variables
        self.environment = (
            without_settings() | services.environment | {f"WARDWATCH_{name}": value for name, value in own.items()}
        )
        self.environment |= {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        self.settings = load_settings(environment=self.environment)
        self.redis = redis.Redis.from_url(self.settings.redis_url)
        self.workers: list[Server] = []
        self.dashboards: list[Server] = []
        clients.ensure_topics(self.settings)

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *details: object) -> None:
        for server in self.workers + self.dashboards:
            server.kill()
        self.redis.close()

    def start(self, *options: object, **variables: str) -> Server:
        self.workers.append(Server(["worker", *options], self.folder, self.environment | variables, self.module))
        return self.workers[-1]

    def dashboard(self, *options: object, **variables: str) -> Server:
        self.dashboards.append(
            Server(["dashboard", *options], self.folder, self.environment | variables, "wardwatch.cli")
        )
        return self.dashboards[-1]

    def token(self, name: str) -> str:
        command = [sys.executable, "-m", "wardwatch.cli", "access", "grant", name]
        return subprocess.check_output(command, env=self.environment, text=True).strip().partition("#token=")[2]

    def send(self, forms: Iterable[dict | bytes], backfill: bool = False) -> None:
        publish((form if isinstance(form, bytes) else orjson.dumps(form) for form in forms), self.settings, backfill)

    def messages(self, name: str) -> list:
        with clients.read_topic(self.settings, topic(self.settings, name)) as reader:
            return list(reader.records())

    def records(self, name: str) -> list[dict]:
        return [orjson.loads(message.value) for message in self.messages(name) if message.value]

    def compacted(self, name: str) -> dict[str, dict]:
        """What compaction would leave: each key's last message, whatever its revision."""
        last = {message.key.decode(): message.value for message in self.messages(name)}
        return {key: orjson.loads(value) for key, value in last.items() if value}

    def latest(self, name: str, key: str) -> dict[str, dict]:
        return {record[key]: record for record in sorted(self.records(name), key=lambda record: record["revision"])}

    def charts(self) -> dict:
        async def read():
            async with open_store(self.settings) as store:
                return await store.load_whole(await store.scan("chart:"))

        return {patient.chart.patient_id: patient.chart for patient in asyncio.run(read())}

    def settle(self, *jobs: str, seconds: float = 120, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Until intake and `jobs` have acknowledged all that there is, and nothing is held or unpublished."""
        settings = self.settings
        topics = {"intake": [settings.kafka.forms_topic]} | {
            j: [topic(settings, n) for n in WORK_LANES[j]] for j in jobs
        }
        waiting = [f"{settings.namespace}:{name}" for name in ("outbox", "held:backfill", "held:behind")]
        with clients.admin(settings) as admin, clients.consumer(settings) as consumer:

            def is_level(job: str) -> bool:
                done = admin.list_group_offsets(group(settings, job))[group(settings, job)]
                ends = {p: end for name in topics[job] for p, end in clients.TopicReader(consumer, name).ends.items()}
                return all(not end or (p in done and done[p].offset >= end) for p, end in ends.items())

            def is_quiet() -> bool:
                meanwhile()
                return all(all(map(is_level, topics)) and not self.redis.exists(*waiting) for _ in range(2))

            wait_for(is_quiet, seconds, "quiet")

    def logs(self) -> str:
        return "".join(server.log.read_text() for server in self.workers + self.dashboards)
