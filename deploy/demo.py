"""The whole system on a simulated hospital."""

import asyncio
import os
import sys
import tempfile
import time
import webbrowser
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
import orjson
from prometheus_client.parser import text_string_to_metric_families

from wardwatch.deploy.demo_models import demo_models
from wardwatch.deploy.processes import Child, Command, free_ports, local_get, without_settings
from wardwatch.deploy.programs import Unavailable
from wardwatch.deploy.services import Services, local_settings, running_services
from wardwatch.stream.core.records import AlertRecord
from wardwatch.stream.dashboard import access
from wardwatch.stream.formats.files import write_events
from wardwatch.stream.live.clients import read_topic
from wardwatch.stream.live.ledger import open_ledger
from wardwatch.stream.live.publish import form_sender
from wardwatch.stream.live.topics import topic
from wardwatch.stream.replay import replay
from wardwatch.stream.scoring import load_models
from wardwatch.stream.settings import Settings
from wardwatch.training.simulator.hospital import START, simulate

_SEED = 1
_HOURS_A_SECOND = 2
_OPENED = timedelta(days=2)  # so that the wards are not empty at the start
_REPLAYED_PATIENTS = 150
_BANNER = "DEMO: simulated patients and demo models. Nothing here is fit for clinical use."


def run_demo(seconds: float | None, open_browser: bool) -> None:
    _say(_BANNER)
    with tempfile.TemporaryDirectory(prefix="wardwatch-demo-") as name, ExitStack() as cleanup:
        risk, diagnoses = demo_models()
        # The site's own settings play no part: the demo must never reach a real broker or Redis.
        settings = Settings(risk_model=str(risk), diagnosis_model=str(diagnoses), allow_demo_models=True)
        try:
            services = cleanup.enter_context(running_services(Path(name), settings))
        except Unavailable as error:
            _say(f"Kafka and Redis cannot be had here: {error}\nThe same hospital runs through replay instead.")
            _replay(Path(name), settings)
        else:
            _stream(services, local_settings(settings, services), seconds, open_browser, cleanup)


def _stream(
    services: Services, settings: Settings, seconds: float | None, open_browser: bool, cleanup: ExitStack
) -> None:
    port, dashboard_port = free_ports(2)

    def start(*arguments: object) -> Child:
        cleanup.callback((child := Command(arguments, services.folder, environment)).stop)
        return child

    environment = without_settings() | services.environment
    models = "--risk-model", settings.risk_model, "--diagnosis-model", settings.diagnosis_model
    worker = start("worker", *models, "--allow-demo-models", "--metrics-port", port)
    dashboard = start("dashboard", "--port", dashboard_port)
    link = f"http://127.0.0.1:{dashboard_port}/#token={asyncio.run(_token(settings))}"
    worker.wait_until(lambda: local_get(port, "readyz") is not None)
    dashboard.wait_until(lambda: local_get(dashboard_port, "readyz") is not None)
    versions = services.versions()
    _say(f"Running on {versions}. Metrics: http://127.0.0.1:{port}/metrics\nDashboard: {link}")
    _say(f"{_HOURS_A_SECOND} hospital hours pass each second. Ctrl-C stops it.")
    if open_browser and sys.stdout.isatty():
        _open(link, services.folder)
    states: Counter[str] = Counter()
    with read_topic(settings, topic(settings, "alerts")) as reader, form_sender(settings) as sender:
        started, forms = time.monotonic(), _hospital()
        hours, form = next(forms)
        with suppress(KeyboardInterrupt):
            for messages in reader.batches(follow=True):
                for message in messages:
                    _show(msgspec.json.decode(message.value, type=AlertRecord), states)
                worker.check()
                dashboard.check()
                elapsed = time.monotonic() - started
                if seconds is not None and elapsed > seconds:
                    break
                while hours <= elapsed * _HOURS_A_SECOND:
                    sender.send(form)
                    hours, form = next(forms)
    counts = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(local_get(port, "metrics") or "")
        for sample in family.samples
    }
    published = {n: int(counts.get(("wardwatch_published_total", n), 0)) for n in ("cases", "risk", "diagnoses")}
    _summarise(versions, int(counts.get(("wardwatch_events_total", "accepted"), 0)), published, states)


async def _token(settings: Settings) -> str:
    async with open_ledger(settings) as ledger:
        return await access.grant(ledger, "demo", by="demo")


def _open(link: str, folder: Path) -> None:
    """By way of a private file, since other users can read a browser's command line."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        (folder / "open.html").write_text(f'<meta http-equiv="refresh" content="0; url={link}">')
        webbrowser.open((folder / "open.html").as_uri())


def _hospital() -> Iterator[tuple[float, bytes]]:
    """Each form with the hospital hour at which it arrives. Hour 0 is now, and its clock runs ahead."""
    shift = datetime.now(UTC).replace(microsecond=0) - START - _OPENED
    for form in simulate(10_000_000, _SEED):
        hours = (form["received_at"] - START - _OPENED) / timedelta(hours=1)
        yield hours, orjson.dumps(form | {"time": form["time"] + shift, "received_at": None})


def _replay(folder: Path, settings: Settings) -> None:
    write_events(simulate(_REPLAYED_PATIENTS, _SEED), folder / "hospital.jsonl")
    result = replay([folder / "hospital.jsonl"], settings, load_models(settings))
    states: Counter[str] = Counter()
    for alert in result.records["alerts"]:
        _show(alert, states)
    _summarise(
        "replay, with no Kafka or Redis",
        result.events,
        {name: len(own) for name, own in result.records.items()},
        states,
    )


def _show(alert: Any, states: Counter[str]) -> None:
    states[alert.state] += 1
    _say(f"[demo] alert {alert.state:<9}  {alert.patient_id}  risk {alert.risk:.2f}  {alert.reason}")


def _summarise(platform: str, forms: int, published: dict[str, int], states: Counter[str]) -> None:
    _say(f"\nRan on {platform}.")
    _say(f"Processed {forms} forms into {published['cases']} case records and {published['risk']} risk scores.")
    _say(f"Diagnosis predictions: {published['diagnoses']}.")
    _say(f"Alerts: {', '.join(f'{count} {state}' for state, count in states.items()) or 'none'}.\n{_BANNER}")


def _say(line: str) -> None:
    print(line, flush=True)
