"""Starting the dashboard."""

import asyncio
import logging
import signal
import ssl
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest

from wardwatch.models.errors import UserError
from wardwatch.stream.dashboard import access
from wardwatch.stream.dashboard.api import Api
from wardwatch.stream.dashboard.feed import Feed
from wardwatch.stream.dashboard.guard import Guard
from wardwatch.stream.live import clients
from wardwatch.stream.live.ledger import Ledger, open_ledger
from wardwatch.stream.settings import DashboardSettings, Settings

log = logging.getLogger(__name__)

_STATIC = Path(__file__).with_name("static")
_LARGEST_BODY = 4096


def run_dashboard(settings: Settings) -> None:
    tls = _tls(settings.dashboard)
    clients.ensure_topics(settings)
    asyncio.run(_serve(settings, tls))


async def _serve(settings: Settings, tls: ssl.SSLContext | None) -> None:
    own = settings.dashboard
    async with open_ledger(settings) as ledger:
        feed = Feed(settings, ledger.store)
        # An access log would show who looked at which patient, in a place that is not meant for it.
        runner = web.AppRunner(_application(ledger, feed), access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        try:
            await web.TCPSite(runner, own.host, own.port, ssl_context=tls).start()
        except OSError as error:
            raise UserError(f"cannot listen on {own.host}:{own.port}: {error.strerror}") from None
        log.info("the dashboard is at %s", own.address)
        if not (own.proxy_secret or await access.users(ledger.store)):
            log.warning("nobody can sign in yet; run `wardwatch access grant NAME`")
        reading = asyncio.create_task(feed.run())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, reading.cancel)
        try:
            with suppress(asyncio.CancelledError):
                await reading
        finally:
            await runner.cleanup()


def _application(ledger: Ledger, feed: Feed) -> web.Application:
    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def alive(request: web.Request) -> web.Response:
        return web.Response()

    async def ready(request: web.Request) -> web.Response:
        # A dashboard that has lost Kafka stays in service, so that it can say so.
        return web.Response(status=503 if "loading" in feed.problems else 200)

    async def counts(request: web.Request) -> web.Response:
        # Acknowledgements and audit entries are published from here. The other metrics are the workers'.
        own = REGISTRY.restricted_registry(["wardwatch_alerts_total", "wardwatch_published_total"])
        return web.Response(body=generate_latest(own), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app, guard = web.Application(client_max_size=_LARGEST_BODY), Guard(ledger.store, ledger.settings)
    guard.install(app)
    app.add_routes(Api(ledger, feed, guard).routes())
    app.add_routes([web.get("/", page), web.get("/healthz", alive), web.get("/readyz", ready)])
    app.add_routes([web.get("/metrics", counts), web.static("/static", _STATIC)])
    return app


def _tls(settings: DashboardSettings) -> ssl.SSLContext | None:
    if settings.cert_file is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    except OSError as error:
        raise UserError(f"cannot read dashboard.cert_file or key_file: {error}") from None
    return context
