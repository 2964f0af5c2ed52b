"""The studio's application, and serving it."""

import errno
import gc
import ipaddress
import mimetypes
import os
import socket
import threading
import webbrowser
from collections.abc import Collection
from pathlib import Path

import torch
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from timbrel.version import __version__
from timbrel.web.erasing import clear_leftovers
from timbrel.web.guard import Guard
from timbrel.web.live import socket_api
from timbrel.web.routes import api
from timbrel.web.workspace import ConflictError, NotFoundError, Workspace
from util.errors import Problem, TimbrelError
from util.log import activity, log

_LARGEST_MESSAGE = 2**20  # bytes on the WebSocket


def create_app(workspace: Workspace, names: Collection[str]) -> Guard:
    """Build the application, which answers to the host `names`. With more than localhost, any IP address works too."""
    # FastAPI's own pages of documentation load from a CDN.
    app = FastAPI(
        title="Timbrel Studio", version=__version__, openapi_url="/api/v1/openapi.json", docs_url=None, redoc_url=None
    )
    app.state.workspace = workspace

    def explain(_request: Request, error: Exception) -> JSONResponse:
        status, problem = _explained(error)
        return JSONResponse({"error": workspace.describe(problem)}, status)

    for kind in (TimbrelError, OSError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, explain)
    app.include_router(api)
    app.include_router(socket_api)
    mimetypes.add_type("text/javascript", ".js")  # Windows may say otherwise, and browsers then refuse a module
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return Guard(app, workspace.token(), names)


def _explained(error: Exception) -> tuple[int, Problem]:
    """Return the HTTP status for an error, and what to tell the caller."""
    if isinstance(error, TimbrelError):
        return {NotFoundError: 404, ConflictError: 409}.get(type(error), 400), error.problem
    if isinstance(error, HTTPException):
        return error.status_code, Problem(error.detail)
    if isinstance(error, RequestValidationError):
        return 422, Problem(" ".join(f"{str(one['loc'][-1]).capitalize()}: {one['msg']}." for one in error.errors()))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return 507, Problem("The disk is full, so nothing was saved.", "Make room, and try again.")
    if isinstance(error, OSError):
        return 500, Problem(f"Cannot use {error.filename or 'the folder'}: {error.strerror}.")
    return 400, Problem("The connection was closed.")


def serve(folder: Path, host: str, port: int, opens_browser: bool) -> None:
    """Serve the studio in `folder` until Ctrl-C."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        workspace = Workspace(folder.resolve())
        token = workspace.token()
    except OSError as error:
        raise TimbrelError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise TimbrelError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or live blocks would wait for one another
    bound, names = ipaddress.ip_address(listener.getsockname()[0]), ["localhost"]
    if not bound.is_loopback:
        names += [host, socket.gethostname(), f"{socket.gethostname()}.local"]
        log.warning(
            "The studio is open to the network, without encryption. Whoever has or overhears its address can use, "
            "take and delete its voices. Browsers give the microphone only to localhost, so prefer an SSH tunnel."
        )
    shown = socket.gethostname() if bound.is_unspecified else f"[{bound}]" if bound.version == 6 else bound
    address = f"http://{shown}:{listener.getsockname()[1]}/?token={token}"
    try:
        opener = workspace.redirect_file(address).as_uri()
        clear_leftovers(workspace)
    except OSError as error:
        raise TimbrelError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    os.chdir(workspace.root)  # which relative paths in overrides start from
    torch.set_num_threads(1)  # the cores are for the jobs
    app = create_app(workspace, names)
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_level="warning",
        ws_max_size=_LARGEST_MESSAGE,
        ws_per_message_deflate=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    log.info(f"Timbrel Studio, in {workspace.root}. Ctrl-C ends it; jobs go on.")
    log.info(f"Open {opener}\nor paste this into the browser: {address}")
    if opens_browser:
        threading.Thread(target=webbrowser.open, args=[opener], daemon=True).start()
    gc.freeze()  # a full collection would take several live blocks' time
    with activity(None):
        uvicorn.Server(config).run([listener])
