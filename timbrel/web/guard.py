"""Who may call the studio's API: whoever has its token, from its own page or from no page at all.

A browser sends a cookie to every port of a host, so the page keeps the token in its own storage and sends it as a
header. Players, pictures and downloads cannot send one. They read the API through links, under a secret path.
"""

import hmac
import html
import ipaddress
from collections.abc import Collection
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # or the browser's disk would keep what the studio has deleted
}
_REFUSAL = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<title>Timbrel Studio</title><link rel="stylesheet" href="/studio.css"><header><a class="brand" href="/">'
    'Timbrel Studio</a></header><main><p class="error" role="alert">{}</p></main>'
)
_API, _LINKS, _COOKIE = "/api/v1/", "/links/", "timbrel"


class Guard:
    """Middleware that checks the host, origin and token of every request. Only the page's own files need no token."""

    def __init__(self, app: ASGIApp, token: str, names: Collection[str]) -> None:
        self._app, self._token, self._names = app, token, {name.lower() for name in names}
        key, self._cookie = (hmac.new(token.encode(), use, "sha256").hexdigest()[:32] for use in (b"path", b"cookie"))
        self._links = f"{_LINKS}{key}/"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        added = dict(_HEADERS)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in added.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        connection, reply = HTTPConnection(scope), self._app
        if (refusal := self._refusal(connection)) and scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        if refusal and "text/html" in connection.headers.get("accept", ""):  # a person has opened this address
            reply = HTMLResponse(_REFUSAL.format(html.escape(refusal[1])), refusal[0])
        elif refusal:
            reply = JSONResponse({"error": refusal[1]}, refusal[0])
        elif scope["path"].startswith(_LINKS):
            scope = {**scope, "path": _API + scope["path"].removeprefix(self._links)}
        elif scope["path"].startswith(_API):
            # A download records its address, so a link needs a cookie too. Its path keeps that from other ports.
            added["Timbrel-Links"] = self._links
            added["Set-Cookie"] = f"{_COOKIE}={self._cookie}; HttpOnly; SameSite=Strict; Path={self._links}"
        return await reply(scope, receive, send_with_headers)

    def _refusal(self, connection: HTTPConnection) -> tuple[int, str] | None:
        headers = connection.headers
        if not self._is_own(host := headers.get("host", "")):
            return 403, "The studio does not answer to this name. Use the address that it printed."
        if headers.get("origin", f"http://{host}").partition("://")[2] != host:
            return 403, "Another site's page may not call the studio."
        if not self._is_allowed(connection):
            return 401, "This needs the studio's token. Open the whole address that the studio printed as it started."
        return None

    def _is_allowed(self, connection: HTTPConnection) -> bool:
        path, in_query = connection.scope["path"], connection.query_params.get("token")
        is_reading = connection.scope.get("method") in ("GET", "HEAD")
        if path.startswith(_LINKS):
            has_path = _same(path[: len(self._links)], self._links)
            return is_reading and has_path and _same(connection.cookies.get(_COOKIE), self._cookie)
        if is_reading and not path.startswith(_API) and in_query is None:  # the page would store a wrong one
            return True
        in_header = connection.headers.get("authorization", "").removeprefix("Bearer ")
        return _same(in_query, self._token) or _same(in_header, self._token)

    def _is_own(self, host: str) -> bool:
        """Whether a Host header names the studio. Any other name could be DNS rebinding, which an IP address cannot."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        with suppress(ValueError):
            return ipaddress.ip_address(name).is_loopback or len(self._names) > 1
        return name.lower() in self._names


def _same(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), secret.encode())
