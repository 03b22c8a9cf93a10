"""Commands that turn files into files."""

import asyncio
from argparse import Namespace
from collections import Counter
from datetime import timedelta
from importlib import import_module
from typing import Any

import msgspec

from wardwatch.models.errors import UserError
from wardwatch.stream.core.records import TOPIC_TYPES
from wardwatch.stream.formats.files import write_events
from wardwatch.stream.settings import Settings


def replay(options: Namespace, settings: Settings) -> None:
    from wardwatch.stream.replay import replay
    from wardwatch.stream.scoring import load_models

    models = load_models(settings)
    options.out.mkdir(parents=True, exist_ok=True)
    result = replay(options.files, settings, models)
    result.write(options.out)
    records: dict[str, list[Any]] = result.records
    counts = ", ".join(f"{len(own)} {name}" for name, own in records.items())
    print(f"{result.events} events of {result.patients} patients gave {counts}, in {options.out}.")
    for name, model in (("risk", models.risk), ("diagnosis", models.diagnoses)):
        if model is None or model.demo:
            print(
                f"The {name} model is a DEMO model, not for clinical use."
                if model
                else f"No {name} model was given, so that job is off."
            )
    for reason, count in Counter(record.reason for record in records["rejected"]).most_common(5):
        print(f"Rejected {count}: {reason}")
    if result.unmapped:
        names = ", ".join(f"{name!r} ({count})" for name, count in result.unmapped.most_common(10))
        print(f"{result.unmapped.total()} forms count as `other` until their names are mapped under [forms]: {names}")
    if result.admitted["none"]:
        print(
            f"{result.admitted['none']} of {result.admitted.total()} admitted patients have no code yet, so no score."
        )
    window = timedelta(hours=settings.cases.window_hours)
    if late := sum(bool(c.admitted_at and c.pneumonia_coded_at - c.admitted_at > window) for c in records["cases"]):
        print(f"{late} of {len(records['cases'])} cases got their pneumonia code only after the admission window.")
    if records["rejected"] and not result.events:
        raise UserError("no event could be read")


def check(options: Namespace, settings: Settings) -> None:
    from wardwatch.stream.formats.check import Check

    result = Check(options.files, settings)
    print(*result.lines(), sep="\n")
    if result.rejected:
        raise UserError("some input would be rejected")


def explain(options: Namespace, settings: Settings) -> None:
    from wardwatch.stream.core.explain import explain

    if options.events:
        from wardwatch.stream.replay import chart_from_files

        chart = chart_from_files(options.events, options.patient, settings)
    else:
        from wardwatch.stream.live.merging import stored_chart

        chart = asyncio.run(stored_chart(options.patient, settings))
    if not chart.forms:
        raise UserError(
            "there are no forms under that id. An id from HL7 or FHIR has its authority in front: NORTH/1001"
        )
    print(*explain(chart, settings.case_rules), sep="\n")


def simulate(options: Namespace, settings: Settings) -> None:
    from wardwatch.training.simulator.hospital import simulate

    count = write_events(simulate(options.patients, options.seed, options.late_signal), options.out)
    print(f"Wrote {count} synthetic events of {options.patients} patients to {options.out}.")


def import_dataset(options: Namespace, settings: Settings) -> None:
    importer = import_module(f"wardwatch.training.importers.{options.dataset.replace('-', '_')}")
    events = (
        event for event in importer.events(options.path) if not options.tag or options.tag in event.get("tags", ())
    )
    if not (count := write_events(events, options.out)):
        raise UserError(f"no event has the tag {options.tag}" if options.tag else f"{options.path} holds no patient")
    print(f"Wrote {count} events to {options.out}.\n{importer.NOTICE}")


def schema(options: Namespace, settings: Settings) -> None:
    document = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(
        TOPIC_TYPES[options.output]
    )
    print(msgspec.json.format(msgspec.json.encode(document)).decode())
