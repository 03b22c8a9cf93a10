"""A Faust worker: one agent a job, each fed whole batches over a channel."""

import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any

import faust

from wardwatch.models.errors import UserError
from wardwatch.stream.live import clients, inference, intake, metrics, quality
from wardwatch.stream.live.health import Health, serve_http
from wardwatch.stream.live.ledger import Ledger, open_ledger
from wardwatch.stream.live.precedence import Precedence
from wardwatch.stream.live.serving import Serving
from wardwatch.stream.live.source import Batch, Source
from wardwatch.stream.live.store import Progress
from wardwatch.stream.live.topics import WORK_LANES, topic
from wardwatch.stream.live.upkeep import Upkeep
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

Handler = Callable[[Batch], Awaitable[None]]
_FINISH_SECONDS = 5


class _App(faust.App):  # type: ignore[misc]
    """Agents and channels only. Faust's consumer loses events, and its web server binds every interface."""

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        enable_kafka = enable_web = enable_sensors = False

    async def on_first_start(self) -> None:
        """There are no tables, so no folders are made for them."""

    async def on_started(self) -> None:
        """Nor is there a recovery to wait for."""


def run_worker(settings: Settings, with_intake: bool = True) -> None:
    if not (with_intake or settings.model_folders):
        raise UserError("this worker has nothing to do: intake is off and it has no model")
    if with_intake and settings.model_folders:
        from wardwatch.models.device import leave_a_core

        leave_a_core()
    serving = Serving(settings)
    clients.ensure_topics(settings)
    with clients.admin(settings) as admin:
        acknowledged = clients.acknowledged_forms(admin, settings)
    # A model's thread asks for the interpreter after each of its hundreds of operations, and waits this long each time.
    sys.setswitchinterval(0.0002)
    asyncio.run(_serve(settings, serving, with_intake, acknowledged))


async def _serve(settings: Settings, serving: Serving, with_intake: bool, acknowledged: dict[int, int]) -> None:
    health = Health(settings.stuck_seconds)
    async with open_ledger(settings) as ledger:
        await ledger.store.check(may_be_new=not any(acknowledged.values()))
        forms = settings.kafka.forms_topic
        await ledger.mark({(forms, number): Progress(offset, 0) for number, offset in acknowledged.items()})
        port = serve_http(health, settings.metrics_host, settings.metrics_port)
        log.info("metrics at http://%s:%d/metrics", settings.metrics_host, port)
        jobs = _jobs(ledger, serving, with_intake, health)
        health.start_watchdog()
        chores = [Upkeep(ledger, health, jobs[0][0] if with_intake else None).run(), serving.follow(ledger)]
        if serving.models.risk:
            chores.append(quality.watch(ledger, serving.models))
        await _run(jobs, chores)


def _jobs(ledger: Ledger, serving: Serving, with_intake: bool, health: Health) -> list[tuple[Source, Handler]]:
    settings, models, precedence = ledger.settings, serving.models, Precedence()
    jobs: list[tuple[Source, Handler]] = []

    def source(job: str, sizes: Sequence[int]) -> Source:
        names = [topic(settings, lane) for lane in WORK_LANES.get(job, ())] or [settings.kafka.forms_topic]
        return Source(job, dict(zip(names, sizes, strict=True)), settings, health, precedence)

    async def score(batch: Batch) -> None:
        async with serving.scoring:
            with precedence.scoring():
                await inference.score_batch(ledger, models, batch)

    if with_intake:
        jobs.append((source("intake", [intake.BATCH_SIZE]), partial(intake.take_batch, ledger, precedence)))
    if models.risk:
        jobs.append((source("risk", inference.RISK_BATCH_SIZES[models.risk.device.type]), score))
    if models.diagnoses:
        jobs.append(
            (source("diagnoses", inference.DIAGNOSIS_BATCH_SIZES), partial(inference.predict_batch, ledger, models))
        )
    return jobs


async def _run(jobs: Sequence[tuple[Source, Handler]], chores: Sequence[Coroutine[Any, Any, None]]) -> None:
    """Until a signal, or the first fault that is not a passing one. Stopping at any point is safe."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[None] = loop.create_future()

    def end(error: BaseException | None = None) -> None:
        if not ended.done():
            ended.set_exception(error) if error else ended.set_result(None)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, end)
    app = _App("wardwatch", loop=loop, web_enabled=False)
    channels = [_add_agent(app, source.job, handler, end) for source, handler in jobs]
    await app.start()
    app.flow_control.resume()
    tasks = [asyncio.create_task(source.run(channel.put)) for (source, _), channel in zip(jobs, channels, strict=True)]
    tasks += map(asyncio.create_task, chores)
    for task in tasks:
        task.add_done_callback(lambda task: None if task.cancelled() else end(task.exception()))
    try:
        await ended
    finally:
        log.info("stopping")
        for task in tasks:
            task.cancel()
        # Leaving the groups hands the partitions over at once.
        await asyncio.wait(
            [asyncio.create_task(stop()) for stop in (app.stop, *(s.stop for s, _ in jobs))], timeout=_FINISH_SECONDS
        )


def _add_agent(app: Any, job: str, handler: Handler, end: Callable[[BaseException], None]) -> Any:
    channel = app.channel(maxsize=1)

    async def agent(batches: Any) -> None:
        async for batch in batches:
            try:
                with metrics.BATCH_SECONDS.labels(job).time():
                    await handler(batch)
            except Exception as error:  # Faust would restart the agent and go on to the next batch
                end(error)
            else:
                metrics.BATCH_SIZE.labels(job).observe(len(batch.records))
                batch.done.set()

    app.agent(channel, name=job, concurrency=1)(agent)
    return channel
