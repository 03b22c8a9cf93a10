"""What every request passes through: the login, the defence against other sites, and errors that leak nothing."""

import logging
from collections.abc import Awaitable, Callable
from hmac import compare_digest

from aiohttp import web
from redis.exceptions import RedisError

from wardwatch.stream.dashboard import access
from wardwatch.stream.live.store import StateLost, Store
from wardwatch.stream.logs import describe
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

PROXY_SECRET_HEADER = "X-Wardwatch-Proxy-Secret"
# A page of another site cannot add a header without a CORS preflight, and none is ever answered.
OWN_PAGE_HEADER = "X-Wardwatch"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Server": "wardwatch",
}
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Guard:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings.dashboard
        # Browsers share cookies between the ports of one host.
        self.cookie = f"{settings.namespace}-session-{settings.dashboard.port}"

    def install(self, app: web.Application) -> None:
        @web.middleware
        async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._handle(request, handler)

        async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
            response.headers.update(_HEADERS)

        app.middlewares.append(middleware)
        app.on_response_prepare.append(add_headers)

    async def user(self, request: web.Request) -> str:
        if name := await self._identify(request):
            return name
        raise web.HTTPUnauthorized(text="Sign in first.", headers={"WWW-Authenticate": "Bearer"})

    def is_proxied(self, request: web.Request) -> bool:
        secret, given = self._settings.proxy_secret, request.headers.get(PROXY_SECRET_HEADER, "")
        return secret is not None and compare_digest(secret.encode(), given.encode(errors="replace"))

    async def _identify(self, request: web.Request) -> str | None:
        # Two of them would mean that the proxy passed on one of the client's.
        names = request.headers.getall(self._settings.proxy_user_header or "", []) if self.is_proxied(request) else []
        if names:
            return names[0] if len(names) == 1 and access.is_name(names[0]) else None
        if token := _bearer(request):
            return await access.user_of_token(self._store, token)
        session = request.cookies.get(self.cookie)
        return session and await access.user_of_session(self._store, session)

    async def _handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/api/"):
            if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
                raise web.HTTPForbidden(text="Requests from other sites are refused.")
            if request.method == "POST" and not (OWN_PAGE_HEADER in request.headers or _bearer(request)):
                raise web.HTTPForbidden(text=f"A POST needs a bearer token or the header {OWN_PAGE_HEADER}.")
        try:
            return await handler(request)
        except (RedisError, StateLost, TimeoutError) as error:
            log.warning("a request failed with %s", describe(error))
            raise web.HTTPServiceUnavailable(text="Redis or Kafka is not answering.") from None


def _bearer(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
