"""The WebSocket onto `Converter.stream`. docs/studio.md describes its messages."""

from contextlib import suppress

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.concurrency import run_in_threadpool

from timbrel.conversion.controls import Pitch
from timbrel.conversion.live.stream import Stream
from timbrel.web.library import Library
from timbrel.web.wording import in_words
from util.errors import TimbrelError

socket_api = APIRouter(prefix="/api/v1")


class _Target(BaseModel):
    model_config = ConfigDict(extra="forbid")
    voice: str
    speaker: str | None = None
    pitch: str | float = "target"
    rate: int = 48000


class _Talk:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._current: tuple[_Target, Stream] | None = None

    def aim(self, text: str) -> float:
        """Returns the latency. A refused change leaves everything as it was."""
        try:
            target = _Target.model_validate_json(text)
        except ValidationError as error:
            raise TimbrelError("Send JSON with a voice, and perhaps speaker, pitch and rate.") from error
        if self._current and (self._current[0].voice, self._current[0].rate) == (target.voice, target.rate):
            stream = self._current[1]
            Pitch.parse(target.pitch)
            stream.speaker, stream.pitch = target.speaker, target.pitch
        else:
            stream = self._library.converter(target.voice).stream(
                target.rate, speaker=target.speaker, pitch=target.pitch
            )
        self._current = target, stream
        return stream.latency

    def convert(self, data: bytes) -> bytes:
        if self._current is None or len(data) % 4:
            raise TimbrelError("Name a voice first, and then send whole 32-bit floats.")
        return self._current[1].process(np.frombuffer(data, "<f4")).astype("<f4").tobytes()


@socket_api.websocket("/live")
async def live(socket: WebSocket) -> None:
    workspace = socket.app.state.workspace
    talk = _Talk(Library(workspace))
    await socket.accept()
    with suppress(WebSocketDisconnect):
        while (message := await socket.receive())["type"] == "websocket.receive":
            try:
                if message.get("bytes") is not None:
                    await socket.send_bytes(await run_in_threadpool(talk.convert, message["bytes"]))
                else:
                    await socket.send_json({"latency": await run_in_threadpool(talk.aim, message["text"])})
            except TimbrelError as error:
                await socket.send_json({"error": in_words(str(error), workspace.root)})
