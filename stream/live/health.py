"""Whether each job is making progress, watched from threads of its own so that a blocked event loop shows too."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from prometheus_client import make_wsgi_app

from wardwatch.models.errors import UserError

log = logging.getLogger(__name__)

DEFAULT_PORTS = range(9464, 9496)
EXIT_STUCK = 70


class Health:
    def __init__(self, stuck_seconds: float) -> None:
        self._stuck_seconds = stuck_seconds
        self._beats: dict[str, float] = {}
        self._starting: set[str] = set()

    def expect(self, job: str) -> None:
        self._beats[job] = time.monotonic()
        self._starting.add(job)

    def beat(self, job: str) -> None:
        self._beats[job] = time.monotonic()
        self._starting.discard(job)

    def silent_jobs(self, share: float) -> list[str]:
        return [job for job, beat in list(self._beats.items()) if time.monotonic() - beat > share * self._stuck_seconds]

    def is_alive(self) -> bool:
        return not self.silent_jobs(0.5)

    def is_ready(self) -> bool:
        return bool(self._beats) and not self._starting and self.is_alive()

    def start_watchdog(self) -> None:
        def watch() -> None:
            while not (stuck := self.silent_jobs(1)):
                time.sleep(min(1, self._stuck_seconds / 10))
            log.critical("no progress in %s for %g seconds; exiting", ", ".join(stuck), self._stuck_seconds)
            os._exit(EXIT_STUCK)

        threading.Thread(target=watch, name="watchdog", daemon=True).start()


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not news."""


def serve_http(health: Health, host: str, port: int | None) -> int:
    """Serves /metrics, /healthz and /readyz. With no port it takes a free one, so workers can share a machine."""
    exposition = make_wsgi_app()
    checks = {"/healthz": health.is_alive, "/readyz": health.is_ready}

    def application(environ: dict[str, Any], start: Callable[..., Any]) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return exposition(environ, start)
        check = checks.get(environ["PATH_INFO"])
        status = "404 Not Found" if check is None else "200 OK" if check() else "503 Service Unavailable"
        start(status, [("Content-Type", "text/plain")])
        return [status.encode()]

    for candidate in [*DEFAULT_PORTS, 0] if port is None else [port]:
        try:
            server = make_server(host, candidate, application, _Server, _QuietHandler)
        except OSError as error:
            failure = error.strerror
            continue
        threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
        return server.server_port
    raise UserError(f"cannot serve metrics on {host}:{port}: {failure}")
