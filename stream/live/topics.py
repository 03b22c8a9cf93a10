"""The topics, and how every Kafka client connects."""

import ssl
from typing import Any, NamedTuple

from wardwatch.models.errors import UserError
from wardwatch.stream.formats import fhir_output
from wardwatch.stream.settings import Settings

# Room for a dead letter that quotes the largest event with every byte escaped.
MAX_MESSAGE_BYTES = 16_000_000
BACKFILL_HEADER = "wardwatch-backfill"
REVISION_HEADER = "revision"

# Requests to the models hold a patient's key and nothing else. Back-fill waits in a lane of its own.
WORK_LANES = {job: (f"work.{job}", f"work.{job}-backfill") for job in ("risk", "diagnoses")}
COMPACTED_OUTPUTS = ("cases", "diagnoses")
ERASED = "erased"


class Letter(NamedTuple):
    """A message on its way to Kafka."""

    name: str  # its topic, less the namespace
    key: str
    value: bytes | None


def topic(settings: Settings, name: str) -> str:
    return f"{settings.namespace}.{name}"


def group(settings: Settings, job: str) -> str:
    return f"{settings.namespace}.{job}"


def topic_configs(settings: Settings) -> dict[str, dict[str, str]]:
    size = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
    day = 86_400_000
    kept = size | {"retention.ms": str(round(settings.kafka.retention_days * day))}
    # The bound on the lag is what makes an erased patient's records really go.
    compacted = size | {"cleanup.policy": "compact", "max.compaction.lag.ms": str(7 * day)}
    letters = size | {"retention.ms": str(round(settings.text_retention_days * day))}
    configs = dict.fromkeys(["risk", "alerts", "shadow", "audit", *[fhir_output.NAME] * settings.fhir_output], kept)
    configs["rejected"] = letters
    configs |= dict.fromkeys(
        [*COMPACTED_OUTPUTS, ERASED, *(lane for lanes in WORK_LANES.values() for lane in lanes)], compacted
    )
    return {settings.kafka.forms_topic: kept} | {topic(settings, name): config for name, config in configs.items()}


def connection(settings: Settings) -> dict[str, Any]:
    """kafka-python and aiokafka take the same options."""
    kafka = settings.kafka
    options: dict[str, Any] = {
        "bootstrap_servers": settings.broker.removeprefix("kafka://").split(","),
        "client_id": "wardwatch",
        "security_protocol": kafka.security_protocol,
    }
    if "SSL" in kafka.security_protocol:
        try:
            options["ssl_context"] = context = ssl.create_default_context(cafile=kafka.ca_file)
            if kafka.cert_file:
                context.load_cert_chain(kafka.cert_file, kafka.key_file)
        except OSError as error:
            raise UserError(f"cannot read kafka.ca_file, cert_file or key_file: {error}") from None
    if "SASL" in kafka.security_protocol:
        options |= {
            "sasl_mechanism": kafka.sasl_mechanism,
            "sasl_plain_username": kafka.username,
            "sasl_plain_password": kafka.password,
        }
    return options
