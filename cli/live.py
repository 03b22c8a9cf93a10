"""Commands that run or talk to the live system."""

import sys
import time
from argparse import Namespace
from contextlib import suppress

from msgspec.structs import replace

from wardwatch.stream.settings import Settings


def demo(options: Namespace, settings: Settings) -> None:
    from wardwatch.deploy.demo import run_demo

    run_demo(options.seconds, open_browser=not options.no_browser)


def services(options: Namespace, settings: Settings) -> None:
    from wardwatch.deploy.services import running_services

    with running_services(options.dir, settings) as running, suppress(KeyboardInterrupt):
        print(
            f"{running.versions()} are ready. In another shell:\n  set -a; . {running.folder}/env; set +a", flush=True
        )
        while True:
            running.kafka.check()
            running.redis.check()
            time.sleep(0.5)


def worker(options: Namespace, settings: Settings) -> None:
    from wardwatch.stream.live.worker import run_worker

    if options.no_models:
        settings = replace(settings, risk_model=None, diagnosis_model=None)
    run_worker(settings, with_intake=not options.no_intake)


def dashboard(options: Namespace, settings: Settings) -> None:
    from wardwatch.stream.dashboard.server import run_dashboard

    run_dashboard(settings)


def publish(options: Namespace, settings: Settings) -> None:
    from wardwatch.stream.live import publish

    if options.shift_to_now or options.first_hours:
        messages = publish.for_trial(options.files, settings, options.shift_to_now, options.first_hours)
    else:
        messages = publish.from_files(options.files, settings)
    print(
        f"Published {publish.publish(messages, settings, options.backfill)} messages to {settings.kafka.forms_topic}."
    )


def tail(options: Namespace, settings: Settings) -> None:
    import orjson

    from wardwatch.stream.live.clients import read_topic
    from wardwatch.stream.live.topics import REVISION_HEADER, topic

    key = "patient_id" if options.output == "diagnoses" else "case_id"
    with read_topic(settings, topic(settings, options.output)) as reader, suppress(KeyboardInterrupt):
        for records in reader.batches(from_start=not options.new, follow=not options.no_follow):
            for record in records:
                revision = int(dict(record.headers).get(REVISION_HEADER, 0))
                line = record.value or orjson.dumps({key: record.key.decode(), "revision": revision, "withdrawn": True})
                sys.stdout.buffer.write(line + b"\n")
            sys.stdout.flush()
