"""The WebSocket onto `Converter.stream`. docs/studio.md describes its messages."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.concurrency import run_in_threadpool

from timbrel.conversion.live.stream import Stream
from timbrel.conversion.options import Pitch
from timbrel.web.library import Library
from util.errors import TimbrelError

socket_api = APIRouter(prefix="/api/v1")
_ADJUSTABLE = {"speaker", "pitch"}  # in a stream that goes on


class _Target(BaseModel):
    model_config = ConfigDict(extra="forbid")
    voice: str
    speaker: str | None = None
    pitch: str | float = "target"
    rate: int = 48000
    whole_steps: bool = False


class _Session:
    """One connection's stream, and the target that it converts to."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._current: tuple[_Target, Stream] | None = None

    @property
    def has_voice(self) -> bool:
        return self._current is not None

    def set_target(self, text: str) -> dict[str, float]:
        """Apply a JSON message that names the target. A refused one leaves everything as it was."""
        try:
            target = _Target.model_validate_json(text)
        except ValidationError as error:
            raise TimbrelError("Send JSON with a voice, and perhaps speaker, pitch, rate and whole_steps.") from error
        if self._current and self._current[0].model_dump(exclude=_ADJUSTABLE) == target.model_dump(exclude=_ADJUSTABLE):
            stream = self._current[1]
            Pitch.parse(target.pitch)
            stream.speaker, stream.pitch = target.speaker, target.pitch
        else:
            stream = self._library.stream(target.voice, target.rate, target.speaker, target.pitch)
            if target.whole_steps:
                stream.expect_whole_steps()
        self._current = target, stream
        return {"latency": stream.latency}

    def convert(self, data: bytes) -> bytes:
        if self._current is None or len(data) % 4:
            raise TimbrelError("Name a voice first, and then send whole 32-bit floats.")
        return self._current[1].process(np.frombuffer(data, "<f4")).astype("<f4").tobytes()


@socket_api.websocket("/live")
async def live(socket: WebSocket) -> None:
    workspace = socket.app.state.workspace
    session = _Session(Library(workspace))
    loading: asyncio.Task[None] | None = None

    async def answer(work: Callable[[Any], Any], given: Any, after: asyncio.Task[None] | None = None) -> None:
        if after is not None:
            await after
        try:
            result = await run_in_threadpool(work, given)
        except TimbrelError as error:
            result = {"error": workspace.describe(error.problem)}
        with suppress(WebSocketDisconnect, RuntimeError):  # the other end has gone
            await (socket.send_bytes(result) if isinstance(result, bytes) else socket.send_json(result))

    await socket.accept()
    while (message := await socket.receive())["type"] == "websocket.receive":
        if message.get("bytes") is not None:
            await answer(session.convert, message["bytes"], None if session.has_voice else loading)
        else:  # the old voice goes on while a new one loads
            loading = asyncio.create_task(answer(session.set_target, message["text"], loading))
