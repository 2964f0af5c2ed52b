"""Who may call the studio: whoever has its token, from its own page or from no page at all."""

import ipaddress
import secrets
from collections.abc import Collection
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Guard:
    """It stands before every route, the page's own files and the WebSocket too."""

    def __init__(self, app: ASGIApp, token: str, names: Collection[str]) -> None:
        self._app, self._token, self._names = app, token, {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        added = dict(_HEADERS)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in added.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        connection = HTTPConnection(scope)
        # A browser sends its cookies to every port of a host, so two studios need two names.
        cookie, reply = f"timbrel_{scope['server'][1]}", self._app
        if (refusal := self._refusal(connection, cookie)) and scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        if refusal:
            reply = JSONResponse({"error": refusal[1]}, refusal[0])
        elif scope["path"] == "/" and self._is_token(connection.query_params.get("token")):
            added["Set-Cookie"] = f"{cookie}={self._token}; HttpOnly; SameSite=Strict; Path=/"
        return await reply(scope, receive, send_with_headers)

    def _refusal(self, connection: HTTPConnection, cookie: str) -> tuple[int, str] | None:
        headers = connection.headers
        if not self._is_own(host := headers.get("host", "")):
            return 403, "The studio does not answer to this name. Use the address that it printed."
        if headers.get("origin", f"http://{host}").partition("://")[2] != host:
            return 403, "Another site's page may not call the studio."
        given = [connection.query_params.get("token"), headers.get("authorization", "").removeprefix("Bearer ")]
        if headers.get("sec-fetch-site") != "same-site":  # as is a page on another port, which sends the cookie too
            given.append(connection.cookies.get(cookie))
        if not any(map(self._is_token, given)):
            return 401, "This needs the studio's token. Open the whole address that the studio printed as it started."
        return None

    def _is_own(self, host: str) -> bool:
        """Another name could be a site that has pointed itself at this machine. A bare address cannot."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        with suppress(ValueError):
            return ipaddress.ip_address(name).is_loopback or len(self._names) > 1
        return name.lower() in self._names

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self._token.encode())
