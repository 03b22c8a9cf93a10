"""The dashboard's HTTP API. Nothing is shown before the viewing is on record."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from redis.exceptions import RedisError

from wardwatch.stream.core.records import AuditAction
from wardwatch.stream.core.times import to_datetime
from wardwatch.stream.dashboard import access
from wardwatch.stream.dashboard.board import Changes
from wardwatch.stream.dashboard.feed import Feed, Problem
from wardwatch.stream.dashboard.guard import Guard
from wardwatch.stream.dashboard.patient import page_of
from wardwatch.stream.live import audit
from wardwatch.stream.live.acknowledgement import acknowledge
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.ledger import Ledger

Body = TypeVar("Body")

HEARTBEAT_SECONDS = 2
_QUIET_SECONDS = 0.1  # between a stream's updates, so that a burst becomes one
_ONE_VIEWING_SECONDS = 300  # a page that refreshes itself within this is one entry in the audit
_PATIENCE_SECONDS = 8
_MOST_DELIVERIES = 100
_KEY = "{key:[0-9a-f]{24}}"
_encode = msgspec.json.Encoder().encode


class Update(Changes):
    now: datetime
    problems: list[Problem]  # empty when the board is live
    uncoded: int  # patients in hospital with no code, who are on no board


class _Login(msgspec.Struct):
    token: str


class _Seen(msgspec.Struct):
    revision: int | None = None


class Api:
    def __init__(self, ledger: Ledger, feed: Feed, guard: Guard) -> None:
        self._ledger, self._store, self._feed, self._guard = ledger, ledger.store, feed, guard
        self._viewings: dict[tuple[str, str | None], float] = {}
        self._deliveries: set[asyncio.Task[Any]] = set()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/login", self.login),
            web.post("/api/logout", self.logout),
            web.get("/api/user", self.user),
            web.get("/api/board", self.board),
            web.get("/api/events", self.events, allow_head=False),
            web.get(f"/api/patients/{_KEY}", self.patient),
            web.post(f"/api/patients/{_KEY}/alerts/{{alert}}/acknowledge", self.acknowledge),
        ]

    async def login(self, request: web.Request) -> web.Response:
        token, settings = (await _body(request, _Login)).token.strip(), self._ledger.settings.dashboard
        if not (user := await access.user_of_token(self._store, token)):
            raise web.HTTPUnauthorized(text="That token is not valid.")
        await self._record(user, "login")
        seconds = max(1, round(settings.session_hours * 3600))
        session, response = await access.open_session(self._store, token, seconds), _json({"user": user})
        secure = settings.address.startswith("https") or request.headers.get("X-Forwarded-Proto") == "https"
        response.set_cookie(self._guard.cookie, session, httponly=True, samesite="Strict", secure=secure)
        return response

    async def logout(self, request: web.Request) -> web.Response:
        user = await self._guard.user(request)
        await access.close_session(self._store, request.cookies.get(self._guard.cookie, ""))
        await self._record(user, "logout")
        (response := _json({})).del_cookie(self._guard.cookie)
        return response

    async def user(self, request: web.Request) -> web.Response:
        return _json({"user": await self._guard.user(request), "single_sign_on": self._guard.is_proxied(request)})

    async def board(self, request: web.Request) -> web.Response:
        await self._record_viewing(await self._guard.user(request))
        return _json(self._update(request.query.get("cursor")))

    async def events(self, request: web.Request) -> web.StreamResponse:
        await self._record_viewing(await self._guard.user(request))
        cursor = request.headers.get("Last-Event-ID") or request.query.get("cursor")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        await response.prepare(request)
        checked_at = time.monotonic()
        with suppress(ConnectionError, web.HTTPUnauthorized):
            while True:
                news, update = self._feed.news, self._update(cursor)
                cursor = update.cursor
                await response.write(b"id: %s\ndata: %s\n\n" % (cursor.encode(), _encode(update)))
                await asyncio.sleep(_QUIET_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), HEARTBEAT_SECONDS)
                if time.monotonic() - checked_at > HEARTBEAT_SECONDS:  # access may have been revoked
                    # While Redis is down, those who are watching go on to learn that it is.
                    with suppress(RedisError, TimeoutError):
                        await asyncio.wait_for(self._guard.user(request), 1)
                    checked_at = time.monotonic()
        return response

    async def patient(self, request: web.Request) -> web.Response:
        user = await self._guard.user(request)
        page = await page_of(request.match_info["key"], self._store, self._feed.board, self._ledger.settings)
        if page is None:
            raise web.HTTPNotFound(text="There is no pneumonia case under this record.")
        await self._record_viewing(user, page.patient_id)
        return _json(page)

    async def acknowledge(self, request: web.Request) -> web.Response:
        user, seen, named = await self._guard.user(request), await _body(request, _Seen), request.match_info
        work = acknowledge(self._ledger, named["key"], named["alert"], user, seen.revision)
        if not await asyncio.wait_for(work, _PATIENCE_SECONDS):
            raise web.HTTPConflict(text="This alert has changed or ended. Look at it again.")
        return _json({"state": "acknowledged"})

    def _update(self, cursor: str | None) -> Update:
        feed, changes = self._feed, msgspec.structs.astuple(self._feed.board.since(cursor))
        return Update(*changes, to_datetime(wall_clock()), sorted(feed.problems), feed.uncoded)  # type: ignore[call-arg]

    async def _record_viewing(self, user: str, patient_id: str | None = None) -> None:
        now = time.monotonic()
        while self._viewings and now - self._viewings[oldest := next(iter(self._viewings))] > _ONE_VIEWING_SECONDS:
            del self._viewings[oldest]
        if (user, patient_id) not in self._viewings:
            about = {"patient_id": patient_id} if patient_id else {}
            await self._record(user, "view_patient" if patient_id else "view_board", **about)
            self._viewings[user, patient_id] = now

    async def _record(self, user: str, action: AuditAction, **about: str) -> None:
        posted = await audit.post(self._store, audit.entry(user, action, **about))
        if len(self._deliveries) < _MOST_DELIVERIES:  # the rest wait in the outbox for a worker
            self._in_background(self._ledger.deliver(*posted))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._deliveries.add(task := asyncio.create_task(work))
        task.add_done_callback(self._deliveries.discard)


def _json(value: object) -> web.Response:
    return web.Response(body=_encode(value), content_type="application/json")


async def _body(request: web.Request, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"The body is not what was expected: {error}") from None
