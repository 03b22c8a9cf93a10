"""Settings come from `wardwatch.toml`, then `WARDWATCH_*` variables, then options."""

import logging
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import msgspec

from wardwatch.models.errors import UserError
from wardwatch.stream.core.alerts import AlertPolicy
from wardwatch.stream.core.codes import VENTILATION
from wardwatch.stream.core.events import EventReader
from wardwatch.stream.core.kinds import FormNames, Kind
from wardwatch.stream.core.mentions import MentionFinder, MentionTerms
from wardwatch.stream.core.rules import CaseSettings, Rules

log = logging.getLogger(__name__)

_PREFIX = "WARDWATCH_"
# These say where things are, so they cannot come from the settings file.
_LOCATIONS = ("config", "cache")
_Positive = Annotated[float, msgspec.Meta(gt=0)]


class KafkaSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    forms_topic: str = "ehr.forms"
    partitions: Annotated[int, msgspec.Meta(ge=1)] = 6
    retention_days: _Positive = 365
    session_timeout_seconds: _Positive = 10
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        # Settings that would be ignored in silence leave a site believing that it is protected.
        if ("SASL" in self.security_protocol) != bool(self.username and self.password):
            raise ValueError("a SASL security_protocol, a username and a password go together")
        if (self.ca_file or self.cert_file) and "SSL" not in self.security_protocol:
            raise ValueError("certificates are given, but security_protocol is not SSL or SASL_SSL")

    def __repr__(self) -> str:
        return "KafkaSettings(...)"  # they hold a password


class DashboardSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 8480
    url: Annotated[str, msgspec.Meta(pattern=r"^https?://")] | None = None  # as its users reach it
    cert_file: str | None = None
    key_file: str | None = None
    session_hours: _Positive = 12
    proxy_user_header: str | None = None
    proxy_secret: Annotated[str, msgspec.Meta(min_length=24)] | None = None
    behind_seconds: _Positive = 60
    silent_minutes: _Positive = 30

    def __post_init__(self) -> None:
        # Without the secret, anyone who could reach the port could claim to be anyone.
        if bool(self.proxy_user_header) != bool(self.proxy_secret):
            raise ValueError("proxy_user_header and proxy_secret go together")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")

    def __repr__(self) -> str:
        return "DashboardSettings(...)"  # they hold a secret

    @property
    def address(self) -> str:
        host = "127.0.0.1" if self.host in ("0.0.0.0", "::") else f"[{self.host}]" if ":" in self.host else self.host
        return (self.url or f"{'https' if self.cert_file else 'http'}://{host}:{self.port}").rstrip("/") + "/"


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    broker: str = "127.0.0.1:9092"
    redis_url: str = "redis://127.0.0.1:6379/0"
    namespace: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]+$")] = "wardwatch"
    timezone: str | None = None
    timezones: dict[str, str] = {}
    date_order: Literal["day-first", "month-first"] | None = None
    columns: dict[str, str] = {}
    fhir_base: str | None = None
    fhir_output: bool = False
    ventilation_codes: tuple[str, ...] = VENTILATION
    icd_version: Literal[9, 10] = 10
    rules: Literal["default", "paper"] = "default"
    risk_model: str | None = None
    diagnosis_model: str | None = None
    allow_demo_models: bool = False
    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    text_retention_days: _Positive = 60
    backfill_quiet_seconds: _Positive = 10
    stuck_seconds: _Positive = 300
    quality_seconds: _Positive = 30
    metrics_host: str = "127.0.0.1"
    metrics_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    forms: dict[Kind, tuple[str, ...]] = {}
    cases: CaseSettings = CaseSettings()
    alerts: AlertPolicy = AlertPolicy()
    mentions: MentionTerms = MentionTerms()
    kafka: KafkaSettings = KafkaSettings()
    dashboard: DashboardSettings = DashboardSettings()

    def __repr__(self) -> str:
        return "Settings(...)"  # they hold passwords

    @property
    def model_folders(self) -> dict[str, Path]:
        """By kind, those that are named."""
        named = {"risk": self.risk_model, "diagnoses": self.diagnosis_model}
        return {kind: Path(folder) for kind, folder in named.items() if folder}

    @cached_property
    def case_rules(self) -> Rules:
        return Rules(self.cases, additions=self.rules != "paper")

    @cached_property
    def reader(self) -> EventReader:
        zones = {source: _zone(name) for source, name in [(None, self.timezone), *self.timezones.items()] if name}
        return EventReader(
            self.case_rules, FormNames(self.forms), MentionFinder(self.mentions), zones, self.icd_version
        )


def _zone(name: str) -> ZoneInfo:
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    for known in available_timezones():
        if known.lower() == name.strip().lower():
            return ZoneInfo(known)
    raise ValueError(f"timezone {name!r} is not an IANA zone such as Europe/Berlin")


def load_settings(
    path: Path | None = None, options: Mapping[str, Any] | None = None, environment: Mapping[str, str] = os.environ
) -> Settings:
    named = path or environment.get(f"{_PREFIX}CONFIG")
    path = Path(named or "wardwatch.toml")
    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if named or path.exists() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    for name, value in environment.items():
        if name.startswith(_PREFIX) and value:
            _set_from_variable(values, name, value)
    for name, value in (options or {}).items():
        table, _, inner = name.partition(".")
        if value is not None and not inner:
            values[name] = value
        elif value is not None and isinstance(values.setdefault(table, {}), dict):
            values[table][inner] = value
    for choice in ("rules", "log_level"):
        if isinstance(values.get(choice), str):
            values[choice] = values[choice].lower()
    try:
        settings = msgspec.convert(values, Settings, strict=False)
        _ = settings.reader  # building it checks the zone, names, terms and code sets
    except ValueError as error:
        raise UserError(f"bad setting: {str(error).replace('$.', '')}") from None
    return settings


def _set_from_variable(values: dict[str, Any], variable: str, value: str) -> None:
    """`WARDWATCH_ALERTS__THRESHOLD` is `threshold` in the table `[alerts]`. A list is written as in TOML."""
    name, _, inner = variable.removeprefix(_PREFIX).lower().partition("__")
    if name not in Settings.__struct_fields__:
        if name not in _LOCATIONS:
            log.warning("%s is not a setting, and is ignored", variable)
    elif not inner:
        values[name] = value
    elif isinstance(table := values.setdefault(name, {}), dict):
        try:
            is_list = name in ("forms", "cases", "mentions") and value.startswith("[")
            table[inner] = tomllib.loads(f"list = {value}")["list"] if is_list else value
        except tomllib.TOMLDecodeError:
            raise UserError(f'{variable} is not a list such as ["a", "b"]') from None
