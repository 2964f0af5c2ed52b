"""Running a stream between a microphone and a loudspeaker, or between two pipes."""

import math
import queue
import re
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any, BinaryIO

import numpy as np

from timbrel.conversion.live.stream import Stream
from util.errors import TimbrelError

_BLOCK_SECONDS = 0.01
_STATUS_SECONDS, _DEAD_SECONDS = 0.5, 3.0
_SILENT_SECONDS = 5.0  # from the start
_MOST_INPUTS = 2  # later ones may loop the output back
_RECENT, _IN_USE = 0.99, 0.1  # of the inputs' powers from block to block; a share of the loudest input's power
_PCM_SCALE = 32768
_CHOOSE = "Choose a number from: timbrel live --list-devices"
Info = Mapping[str, Any]  # of a device or a host API, as sounddevice gives it


class DeviceLostError(TimbrelError):
    """A device has gone. The process must end at once, since PortAudio would wait for ever to close it."""


@dataclass(frozen=True)
class Status:
    """The figures of the status line, over the last half second."""

    input_peak: float  # in dBFS
    output_peak: float
    delay: float  # seconds from the microphone to the loudspeaker, as far as the drivers tell
    load: float  # the share of the time that converting takes
    dropouts: int  # blocks so far
    is_dropping: bool
    is_silent: bool  # nothing has passed the threshold yet

    def __str__(self) -> str:
        advice = "close other programs" if self.load > 0.8 else "raise --buffer"
        behind = f"  Dropping audio: {advice}." if self.is_dropping else ""
        if self.is_silent:
            return f"in {self.input_peak:4.0f} dB  The input is silent: unmute it, or change --input or --threshold."
        return (
            f"in {self.input_peak:4.0f} dB  out {self.output_peak:4.0f} dB  delay {1000 * self.delay:3.0f} ms  "
            f"load {self.load:4.0%}  dropouts {self.dropouts}{behind}"
        )


def sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:  # its wheels bring PortAudio along on Windows and macOS only
        raise TimbrelError(
            "Live audio needs PortAudio.", "On Debian, run: sudo apt install libportaudio2. --stdio does without."
        ) from error
    return sounddevice


class Relay:
    """Passes blocks between the sound card's callback and the converting thread, with a fixed delay.

    Each block is played `spare` blocks after it was recorded, which must cover its conversion and a burst of callbacks.
    A block that is not ready by then is dropped, so the delay cannot grow.
    """

    def __init__(self, spare: int) -> None:
        self.spare = spare
        self._inputs: queue.SimpleQueue[tuple[int, np.ndarray]] = queue.SimpleQueue()
        self._outputs: deque[tuple[int, np.ndarray]] = deque()
        self._count = self.dropouts = 0

    def exchange(self, block: np.ndarray, output: np.ndarray, _frames: int, _time: object, xrun: object) -> None:
        """Take the input `block` and fill `output`, both (N, channels), as PortAudio's callback."""
        self._inputs.put((self._count, block.copy()))
        due = self._count - self.spare
        while self._outputs and self._outputs[0][0] < due:
            self._outputs.popleft()
        is_ready = bool(self._outputs) and self._outputs[0][0] == due
        output[:] = self._outputs.popleft()[1][:, None] if is_ready else 0
        self.dropouts += due >= 0 and (bool(xrun) or not is_ready)
        self._count += 1

    def convert_next(self, process: Callable[[np.ndarray], np.ndarray], timeout: float) -> None:
        """Convert the next block, or raise queue.Empty if none comes within `timeout` seconds."""
        number, block = self._inputs.get(timeout=timeout)
        if number >= self._count - self.spare:  # else it is too late already
            self._outputs.append((number, process(block)))


class InputMixer:
    """Mixes a sound card's inputs to mono. It leaves out the faint ones, as a microphone may be on any."""

    def __init__(self) -> None:
        self._powers: np.ndarray | float = 0.0
        self._gains: np.ndarray | None = None

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """Map samples (N, channels) to (N,)."""
        self._powers = powers = _RECENT * self._powers + np.nan_to_num(block.var(axis=0), posinf=0)
        is_used = powers >= _IN_USE * powers.max()
        gains = is_used / is_used.sum()
        fade, self._gains = np.linspace(gains if self._gains is None else self._gains, gains, len(block)), gains
        return (block * fade).sum(axis=1, dtype=np.float32)


def run_devices(
    stream: Stream,
    microphone: str | None,
    loudspeaker: str | None,
    buffer: float,
    threshold: float,
    show: Callable[[Status], None],
) -> None:
    """Convert until interrupted. A device is given by its number or a part of its name, and `buffer` in seconds.

    `threshold` is the stream's, in dBFS.
    """
    portaudio, relay = sounddevice(), Relay(max(1, round(buffer / _BLOCK_SECONDS)))
    devices = choose_devices(portaudio.query_devices(), portaudio.query_hostapis(), microphone, loudspeaker)
    names = " and ".join(dict.fromkeys(f"'{device['name']}'" for device in devices))
    busy, peaks, dropped, mixed, was_heard = 0.0, np.zeros(2), 0, InputMixer(), False

    def process(block: np.ndarray) -> np.ndarray:
        nonlocal busy, peaks, was_heard
        began, converted = time.perf_counter(), stream.process(block := mixed(block))
        was_heard |= bool(block.var() > 10 ** (threshold / 10))
        busy += time.perf_counter() - began
        peaks = np.fmax(peaks, [np.abs(block).max(), np.abs(converted).max()])
        return converted

    try:
        channels = min(_MOST_INPUTS, devices[0]["max_input_channels"]), min(2, devices[1]["max_output_channels"])
        indices, block = [device["index"] for device in devices], round(_BLOCK_SECONDS * stream.rate)
        card = portaudio.Stream(stream.rate, block, indices, channels, "float32", "low", callback=relay.exchange)
        card.start()
    except portaudio.PortAudioError as error:
        raise TimbrelError(
            f"Cannot use {names} at {stream.rate} Hz: {error.args[0]}. Try --rate 44100, or others of --list-devices."
        ) from error
    delay, shown = stream.latency + relay.spare * _BLOCK_SECONDS + sum(card.latency), time.perf_counter()
    started = shown
    try:
        while True:
            relay.convert_next(process, _DEAD_SECONDS)
            if (passed := time.perf_counter() - shown) >= _STATUS_SECONDS:
                input_db, output_db = (20 * math.log10(max(peak, 1e-5)) for peak in peaks)
                problems = relay.dropouts > dropped, not was_heard and shown - started > _SILENT_SECONDS
                show(Status(input_db, output_db, delay, busy / passed, relay.dropouts, *problems))
                dropped = relay.dropouts
                busy, peaks, shown = 0.0, np.zeros(2), shown + passed
    except queue.Empty:
        raise DeviceLostError(
            f"No more sound comes through {names}. If it was unplugged, plug it in and start again."
        ) from None
    except KeyboardInterrupt:
        card.close()


def choose_devices(
    devices: Sequence[Info], apis: Sequence[Info], microphone: str | None, loudspeaker: str | None
) -> list[Info]:
    """Return an input and an output of the same host API, which PortAudio requires of a stream.

    Windows lists each device once for each API. The first API that has both is taken, unless a later one has them by
    their whole names. An end that is not named is that API's default.
    """
    ends = {"input": microphone, "output": loudspeaker}
    found = {kind: _matches(devices, apis, kind, given) for kind, given in ends.items()}
    pairs = [[[one for one in found[kind] if one["hostapi"] == api] for kind in ends] for api in range(len(apis))]
    if not (pairs := [pair for pair in pairs if all(pair)]):
        first, second = (f"'{one[0]['name']}' ({apis[one[0]['hostapi']]['name']})" for one in found.values())
        raise TimbrelError(f"The input and the output must be of one host API, unlike {first} and {second}. {_CHOOSE}")

    def exact(some: list[Info], given: str | None) -> list[Info]:
        names = ((one["name"], f"{one['name']}, {apis[one['hostapi']]['name']}") for one in some)
        return [one for one, own in zip(some, names, strict=True) if given and given.lower() in map(str.lower, own)]

    best = max(pairs, key=lambda pair: sum(map(bool, map(exact, pair, ends.values()))))
    chosen = []
    for some, (kind, given) in zip(best, ends.items(), strict=True):
        if len(some := exact(some, given) or some) > 1:
            listing = ", ".join(f"{one['index']} '{one['name']}'" for one in some)
            raise TimbrelError(f"--{kind} {given} fits several devices: {listing}. Give one's number.")
        chosen += some
    return chosen


def _matches(devices: Sequence[Info], apis: Sequence[Info], kind: str, given: str | None) -> list[Info]:
    """List the devices that `given` names. As in sounddevice, its words must occur in order in the name and API."""
    able = [one for one in devices if one[f"max_{kind}_channels"] > 0]
    if given is None:
        found = [one for one in able if one["index"] == apis[one["hostapi"]][f"default_{kind}_device"]]
    elif given.isdecimal():
        found = [one for one in able if one["index"] == int(given)]
    else:
        words = re.compile(".*".join(map(re.escape, given.split())), re.IGNORECASE | re.DOTALL)
        found = [one for one in able if words.search(f"{one['name']}, {apis[one['hostapi']]['name']}")]
    if not found:
        problem = f"There is no default {kind} device." if given is None else f"No {kind} device fits --{kind} {given}."
        raise TimbrelError(f"{problem} {_CHOOSE}")
    return found


def run_pipes(stream: Stream, source: BufferedIOBase, sink: BinaryIO) -> None:
    """Convert mono 16-bit little-endian PCM as it arrives, and write as many samples as were read."""
    odd = b""
    while data := source.read1():
        data = odd + data
        samples, odd = np.frombuffer(data, "<i2", len(data) // 2), data[len(data) // 2 * 2 :]
        converted = stream.process(samples / np.float32(_PCM_SCALE))
        sink.write(np.rint(converted * _PCM_SCALE).astype("<i2").tobytes())
        sink.flush()
