"""Blocking Kafka clients, for commands and for start-up."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError, TopicAlreadyExistsError

from wardwatch.models.errors import UserError
from wardwatch.stream.live.topics import MAX_MESSAGE_BYTES, connection, group, topic_configs
from wardwatch.stream.settings import Settings

_CONNECT_MS = 10_000
_SILENCE_SECONDS = 60


@contextmanager
def _client(kind: Any, settings: Settings, **options: Any) -> Iterator[Any]:
    try:
        with closing(kind(**connection(settings), bootstrap_timeout_ms=_CONNECT_MS, **options)) as client:
            yield client
    except KafkaError as error:
        raise UserError(
            f"Kafka at {settings.broker} failed with {type(error).__name__}. "
            "Check that it is running, and check WARDWATCH_BROKER and the [kafka] security settings"
        ) from None


def admin(settings: Settings) -> Any:
    return _client(KafkaAdminClient, settings)


def producer(settings: Settings) -> Any:
    options = {"max_request_size": MAX_MESSAGE_BYTES, "batch_size": 256_000, "linger_ms": 2, "metrics_enabled": False}
    return _client(KafkaProducer, settings, enable_idempotence=True, **options)


def consumer(settings: Settings) -> Any:
    options = {"enable_auto_commit": False, "allow_auto_create_topics": False, "auto_offset_reset": "earliest"}
    return _client(KafkaConsumer, settings, isolation_level="read_committed", fetch_max_wait_ms=100, **options)


def ensure_topics(settings: Settings) -> None:
    """A topic that exists is left as its owner made it."""
    with admin(settings) as client:
        existing = set(client.list_topics())
        for name, configs in topic_configs(settings).items():
            if name not in existing:
                with suppress(TopicAlreadyExistsError):  # another worker was quicker
                    client.create_topics({name: {"num_partitions": settings.kafka.partitions, "configs": configs}})
        client.wait_for_topics(list(topic_configs(settings)))


def acknowledged_forms(client: Any, settings: Settings) -> dict[int, int]:
    """By partition, how far intake has acknowledged the forms."""
    name, deadline = group(settings, "intake"), time.monotonic() + _SILENCE_SECONDS
    while True:
        try:
            offsets = client.list_group_offsets(name)[name]
        except KafkaError as error:  # a broker that has just started takes a moment to know its groups
            if not error.retriable or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
        else:
            return {p.partition: found.offset for p, found in offsets.items() if p.topic == settings.kafka.forms_topic}


class TopicReader:
    """Reads a topic outside any consumer group."""

    def __init__(self, consumer: Any, name: str) -> None:
        self._consumer = consumer
        self._partitions = [
            TopicPartition(name, number) for number in sorted(consumer.partitions_for_topic(name) or ())
        ]
        if not self._partitions:
            raise UserError(f"the topic {name} does not exist; a worker creates it when it starts")
        consumer.assign(self._partitions)
        self.starts: dict[Any, int] = consumer.beginning_offsets(self._partitions)
        self.ends: dict[Any, int] = consumer.end_offsets(self._partitions)

    def batches(self, from_start: bool = True, follow: bool = False) -> Iterator[list[Any]]:
        """Without `follow`, it stops where the topic ended when it was opened. With it, a batch may be empty."""
        for partition, offset in (self.starts if from_start else self.ends).items():
            self._consumer.seek(partition, offset)
        heard_at = time.monotonic()
        while follow or any(self._consumer.position(p, _CONNECT_MS) < end for p, end in self.ends.items()):
            fetched = self._consumer.poll(200, 2000)
            if fetched:
                heard_at = time.monotonic()
            elif not follow and time.monotonic() - heard_at > _SILENCE_SECONDS:
                raise UserError("Kafka stopped answering before the topic's end was reached")
            yield [r for p, records in fetched.items() for r in records if follow or r.offset < self.ends[p]]

    def records(self) -> Iterator[Any]:
        return (record for batch in self.batches() for record in batch)


@contextmanager
def read_topic(settings: Settings, name: str) -> Iterator[TopicReader]:
    with consumer(settings) as client:
        yield TopicReader(client, name)
