"""One Apache Kafka and one Redis on loopback, with their data in a folder that only its owner can read."""

import json
import secrets
import subprocess
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import redis
from filelock import FileLock, Timeout

from wardwatch.deploy import programs
from wardwatch.deploy.processes import Child, accepts_connections, free_ports
from wardwatch.models.errors import UserError
from wardwatch.stream.formats.files import create_private
from wardwatch.stream.live import clients
from wardwatch.stream.settings import KafkaSettings, Settings


class Services:
    kafka: Child
    redis: Child

    def __init__(self, folder: Path, kafka_properties: Mapping[str, str] = {}, redis_lines: Sequence[str] = ()) -> None:
        self.folder = folder
        self._kafka_properties, self._redis_lines = kafka_properties, redis_lines
        # The same ports and password as last time, so that workers find the services again after a restart.
        saved = folder / "services.json"
        known: dict[str, Any] = (
            json.loads(saved.read_bytes()) if saved.exists() else {"password": secrets.token_hex(24), "ports": []}
        )
        if not known["ports"] or any(map(accepts_connections, known["ports"])):
            known["ports"] = free_ports(3)
        _write(saved, json.dumps(known))
        self.kafka_port, self.controller_port, self.redis_port = known["ports"]
        self._password = known["password"]
        self.broker = f"127.0.0.1:{self.kafka_port}"
        self.redis_url = f"redis://:{self._password}@127.0.0.1:{self.redis_port}/0"

    @property
    def environment(self) -> dict[str, str]:
        return {"WARDWATCH_BROKER": self.broker, "WARDWATCH_REDIS_URL": self.redis_url}

    def versions(self) -> str:
        with redis.Redis.from_url(self.redis_url) as client:
            return f"Apache Kafka {programs.KAFKA_VERSION} and Redis {client.info('server')['redis_version']}"

    def start_redis(self) -> None:
        (self.folder / "redis").mkdir(exist_ok=True)
        lines = ["bind 127.0.0.1", f"port {self.redis_port}", f"requirepass {self._password}", "dir redis", 'save ""']
        # Inputs are acknowledged to Kafka once Redis has answered, so its answer must mean "on disk".
        lines += ["appendonly yes", "appendfsync always", "maxmemory-policy noeviction", *self._redis_lines]
        config = _write(self.folder / "redis.conf", "\n".join(lines))
        self.redis = Child("Redis", [programs.redis_server(), str(config)], self.folder / "redis.log")

    def start_kafka(self) -> None:
        controller = f"127.0.0.1:{self.controller_port}"
        properties = {
            "process.roles": "broker,controller",
            "node.id": "1",
            "listeners": f"PLAINTEXT://{self.broker},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": "kafka",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": "1",
            "offsets.topic.num.partitions": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "transaction.state.log.num.partitions": "1",
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            "broker.session.timeout.ms": "6000",
            "broker.heartbeat.interval.ms": "500",
            "log.cleaner.dedupe.buffer.size": "33554432",
        }
        for name, value in self._kafka_properties.items():
            properties[name] = f"{properties[name]},{value}" if name == "listeners" else value
        config = _write(
            self.folder / "kafka.properties", "\n".join(f"{name}={value}" for name, value in properties.items())
        )
        java = [
            programs.java(),
            "-Xmx768m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{programs.kafka_jars()}/*",
        ]
        java.append("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        if not (self.folder / "kafka" / "meta.properties").exists():
            cluster = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            formatting = [
                *java,
                "kafka.tools.StorageTool",
                "format",
                f"--cluster-id={cluster}",
                "--config",
                str(config),
            ]
            done = subprocess.run(formatting, cwd=self.folder, capture_output=True, text=True)
            if done.returncode:
                raise programs.Unavailable(f"Kafka could not format its storage: {(done.stdout + done.stderr)[-600:]}")
        self.kafka = Child("Kafka", [*java, "kafka.Kafka", str(config)], self.folder / "kafka.log")

    def wait_until_ready(self) -> None:
        self.redis.wait_until(self._redis_answers)
        self.kafka.wait_until(lambda: accepts_connections(self.kafka_port))

    def _redis_answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.redis_url, retry=None) as client:
                return bool(client.ping())
        except redis.ConnectionError:  # which includes still loading its data
            return False


@contextmanager
def running_services(
    folder: Path, settings: Settings, kafka_properties: Mapping[str, str] = {}, redis_lines: Sequence[str] = ()
) -> Iterator[Services]:
    """Both are ready, the topics exist and `folder/env` is written when this yields."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:
            raise UserError(f"services are already running in {folder}") from None
        (folder / "env").unlink(missing_ok=True)
        services = Services(folder, kafka_properties, redis_lines)
        services.start_redis()
        cleanup.callback(lambda: services.redis.stop())
        services.start_kafka()
        cleanup.callback(lambda: services.kafka.stop())
        services.wait_until_ready()
        local = local_settings(settings, services)
        clients.ensure_topics(local)
        with clients.admin(local) as admin:  # a new broker sets up consumer groups on first being asked
            clients.acknowledged_forms(admin, local)
        lines = "".join(f"{name}={value}\n" for name, value in services.environment.items())
        _write(folder / "env.partial", lines).rename(folder / "env")
        cleanup.callback((folder / "env").unlink, missing_ok=True)
        yield services


def local_settings(settings: Settings, services: Services) -> Settings:
    kept = {
        name: getattr(settings.kafka, name)
        for name in ("forms_topic", "partitions", "retention_days", "session_timeout_seconds")
    }
    return msgspec.structs.replace(
        settings, broker=services.broker, redis_url=services.redis_url, kafka=KafkaSettings(**kept)
    )


def _write(path: Path, text: str) -> Path:
    with create_private(path) as file:
        file.write(text.encode())
    return path
