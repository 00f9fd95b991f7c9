"""What every request passes first. A route needs a token unless it is listed here as public."""

import hashlib
import hmac
import ipaddress
from collections.abc import Awaitable, Callable, Collection
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rienda.console.tokens import Token, Tokens
from rienda.errors import ConfigError
from rienda.journal import Journal

Refuse = Callable[[Request, int, str], Response]
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def root(request: Request) -> str:
    """The path at which the console is mounted."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def route(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(root(request))


def is_api(request: Request) -> bool:
    return route(request).startswith("/api/")


def cookie_name(request: Request) -> str:
    """Consoles on two ports of one host would otherwise overwrite each other's cookie."""
    return "rienda_" + hashlib.sha256(request.headers.get("host", "").encode()).hexdigest()[:8]


def cookie(request: Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def csrf_token(request: Request) -> str:
    return hmac.new(cookie(request).encode(), b"csrf", "sha256").hexdigest()


def checked_url(url: str, what: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError(f"{what} must be a URL that starts with http:// or https://")
    return url


class Access:
    """Who is asking, and whether they ask by a name of ours and from a page of ours."""

    def __init__(self, journal: Journal, url: str | None, hosts: Collection[str]) -> None:
        self.journal, self.tokens = journal, Tokens(journal)
        self.url = checked_url(url, "the console's url").rstrip("/") if url else ""
        public = urlsplit(self.url.lower())
        self._hosts = {"localhost", *map(_host_name, (*hosts, public.netloc))} - {None}
        self._origin = f"{public.scheme}://{public.netloc}" if url else None

    def known_host(self, request: Request) -> bool:
        """A stranger's DNS can point any name at this server, but cannot lend a page an address."""
        name = _host_name(request.headers.get("host", ""))
        try:
            ipaddress.ip_address(name or "")
        except ValueError:
            return name in self._hosts
        return True

    def own_origin(self, request: Request) -> bool:
        origin, host = request.headers.get("origin"), request.headers["host"].lower()
        return origin is None or origin in (self._origin, f"http://{host}", f"https://{host}")

    def secure(self, request: Request) -> bool:
        return request.scope["scheme"] == "https" or self.url.startswith("https:")

    async def identify(self, request: Request) -> Token | None:
        """The API takes no cookie, so no other site can make a browser call it."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return await self.journal.run_blocking(self.tokens.check, given)
        if is_api(request) or not cookie(request):
            return None
        return await self.journal.run_blocking(self.tokens.signed_in, cookie(request))

    def recheck(self, request: Request) -> Callable[[], Awaitable[Token | None]]:
        """For a stream, which must end when its token is revoked."""
        return lambda: self.identify(request)


def _host_name(netloc: str) -> str | None:
    try:
        return urlsplit(f"//{netloc}").hostname
    except ValueError:
        return None


class Guard:
    def __init__(self, app: ASGIApp, access: Access, refuse: Refuse, max_body: int) -> None:
        self._app = RequestBodyLimitMiddleware(app, max_body)  # For a body of undeclared length.
        self._access, self._refuse, self._max_body = access, refuse, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("cache-control", "no-cache" if "etag" in headers else "no-store")
            await send(message)

        request = Request(scope)
        objection = await self._objection(request)
        app = self._refuse(request, *objection) if objection else self._app
        return await app(scope, receive, with_headers)

    async def _objection(self, request: Request) -> tuple[int, str] | None:
        access, path = self._access, route(request)
        if not access.known_host(request):
            return 400, "the console does not answer to this host name: add it with --allow-host"
        if not access.own_origin(request):
            return 403, "the request came from another site's page"
        length = request.headers.get("content-length", "")
        if length.isdecimal() and float(length) > self._max_body:
            return 413, f"the request's body is larger than {self._max_body:,} bytes"
        if path in ("/signin", "/openapi.json") or path.startswith("/static/"):
            return None
        if token := await access.identify(request):
            request.scope["rienda.token"] = token
            return None
        return 401, "send a valid token as 'Authorization: Bearer …'"
