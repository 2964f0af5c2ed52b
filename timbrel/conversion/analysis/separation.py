"""Finding music under the voice, and separating the two where there is some."""

import tempfile
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import binary_propagation

from model.separator.demucs import DemucsSeparator
from model.separator.masking import MaskingSeparator
from timbrel.conversion.analysis.features import interpolate
from timbrel.conversion.analysis.recording import SourceAnalysis
from timbrel.conversion.analysis.sources import Source
from util.audio.core import SILENT_LEVEL, Audio, active_power, mix_down
from util.audio.features import FrameClock
from util.audio.streams import BlockReader, resampled
from util.audio.vad import smoothed, widened
from util.audio.writer import UnwritableAudioError
from util.errors import Problem
from util.log import log, with_progress

SHIPPED, DEMUCS = "separator", "demucs"
_STRETCH_SECONDS, _PROBE_SECONDS = 6.0, 2.5  # one probe decides for each stretch
_QUIET_PERCENTILE, _QUIET_SECONDS, _FAINTEST_MUSIC = 3, 0.05, 1e-3  # the last is a share of the power
SURE, _LIKELY = 0.9, 0.6  # probabilities of music: anywhere, and beside a stretch that has it
_BLOCK_SECONDS, _CONTEXT_SECONDS, _OVERLAP_SECONDS = 15.0, 1.5, 0.02
_SUNG_MARGIN_SECONDS, _FADE_SECONDS = 0.3, 0.05

Gain = Callable[[np.ndarray], np.ndarray]  # at times in seconds


@dataclass(frozen=True)
class Stems:
    """A recording's voice, and the music of its channels."""

    voice: Source
    music: Callable[[int], Iterator[np.ndarray]]  # starts a pass over blocks (N, channels) at this rate


class Separation:
    """Separates with Demucs or with the base of this name, and by default with the shipped one."""

    def __init__(self, name: str | None, device: torch.device) -> None:
        self._device = device
        self._separator: MaskingSeparator | DemucsSeparator | None = None
        if name is not None:
            self._separator = DemucsSeparator(device) if name.lower() == DEMUCS else MaskingSeparator(name, device)

    @cached_property
    def _shipped(self) -> MaskingSeparator:
        return MaskingSeparator(SHIPPED, self._device)

    def _find_music(self, analysis: SourceAnalysis) -> np.ndarray:
        """Mark the frames (T,) that have music under or beside the voice. Where pauses are quiet, no network runs."""
        source, period, power = analysis.source, analysis.period, analysis.power
        stretches = np.array_split(np.arange(len(power)), max(1, round(source.seconds / _STRETCH_SECONDS)))
        steady, probes = smoothed(power, _QUIET_SECONDS, period), {}
        is_heard = ~widened(power <= SILENT_LEVEL**2, _QUIET_SECONDS, period)
        for number, frames in enumerate(stretches):
            own, level = frames[is_heard[frames]], active_power(power[frames])
            if len(own) * period > 0.5 and np.percentile(steady[own], _QUIET_PERCENTILE) > _FAINTEST_MUSIC * level:
                middle = (frames[0] + frames[-1]) / 2 * period
                start, end = (round((middle + side * _PROBE_SECONDS / 2) * source.rate) for side in (-1, 1))
                probes[number] = max(0, start), min(source.length, end)
        found = np.zeros(len(stretches))
        for number, audio in zip(probes, source.read(list(probes.values())), strict=True):
            found[number] = self._shipped.music_probability(audio)
        has_music = widened(binary_propagation(found > SURE, mask=found > _LIKELY), 1, 1)
        return np.repeat(has_music, list(map(len, stretches)))

    def stems(self, analysis: SourceAnalysis, channels: Callable[[], Source], tick: Callable[[], None]) -> Stems | None:
        """Separate the `channels` that the analysed dialogue was mixed from, or return None if it has no music.

        `tick` is called for each block, so that it can cancel.
        """
        period, dialogue = analysis.period, analysis.source
        if isinstance(self._separator, DemucsSeparator):
            has_music = np.full(len(analysis.power), dialogue.power.any())
        else:  # the network would take a held note for music, and leak it
            found, sung = self._find_music(analysis), widened(analysis.singing, _SUNG_MARGIN_SECONDS, period)
            has_music = found & ~sung
            if (found & sung).sum() * period > _PROBE_SECONDS:
                cause = f"{dialogue.path} seems to have music under singing, which is lost there and may roughen it."
                log.warning(Problem(cause, "To keep it, add --separator demucs.", "separator"))
        if not has_music.any():
            return None
        weights, source = smoothed(has_music, _FADE_SECONDS, period), channels()
        spool, scale = _Spool(dialogue.path, 1 + source.channels), np.float32(np.sqrt(dialogue.power.max()))
        for block in self._separated(dialogue, source, partial(interpolate, weights, FrameClock(period, 0.0))):
            spool.write(block / scale)
            tick()
        log.info(f"Separated the voice from the music in {has_music.sum() * period:.0f} seconds of {dialogue.path}.")
        return Stems(
            Source.measured(dialogue.path, source.rate, lambda: (scale * one[:, :1] for one in spool.blocks())),
            lambda rate: resampled((scale * one[:, 1:] for one in spool.blocks()), source.rate, rate, source.channels),
        )

    def _separated(self, dialogue: Source, channels: Source, weight: Gain) -> Iterator[np.ndarray]:
        """Yield blocks (N, 1 + channels) of the voice and the music. Where `weight` is 0, all is voice."""
        rate, length, separator = dialogue.rate, dialogue.length, self._separator or self._shipped
        size, context, overlap = (round(one * rate) for one in (_BLOCK_SECONDS, _CONTEXT_SECONDS, _OVERLAP_SECONDS))
        readers = (
            BlockReader(mix_down(one, dialogue.channel) for one in dialogue.blocks()),
            BlockReader(channels.blocks()),
        )
        held, taken, tail = np.zeros((0, 1 + channels.channels), np.float32), 0, np.zeros((0, 1 + channels.channels))
        for start in with_progress(range(0, length, size), "Separating the music", "chunk"):
            first, last = max(0, start - context), min(length, start + size + context)
            more = [np.column_stack([one.take(last - taken) for one in readers])] if last > taken else []
            held, taken = np.concatenate([held, *more])[first - last :], last
            gain = weight(np.arange(first, last) / rate).astype(np.float32)[:, None]
            stems = held * (np.arange(held.shape[1]) == 0)
            if gain.any():
                stems += gain * (np.column_stack(separator(Audio(held[:, 0].copy(), rate), held[:, 1:])) - stems)
            own = stems[start - first :]
            own[: len(tail)] += (tail - own[: len(tail)]) * np.linspace(1, 0, len(tail))[:, None]
            tail = own[size : size + overlap]
            yield own[:size]


class _Spool:
    """Blocks in a temporary file without a name, so that memory does not grow with the recording's length."""

    def __init__(self, path: Path, columns: int) -> None:
        self._path, self._columns, self._sizes = path, columns, list[int]()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the blocks are read)
        weakref.finalize(self, self._file.close)

    def write(self, block: np.ndarray) -> None:
        try:
            self._sizes.append(self._file.write(block.astype(np.float16).tobytes()))
            self._file.flush()
        except OSError as error:
            raise UnwritableAudioError(
                f"Cannot hold the music of {self._path} in {tempfile.gettempdir()}: {error.strerror}.",
                "Free some space, or set TMPDIR.",
            ) from error

    def blocks(self) -> Generator[np.ndarray, None, None]:
        place = 0
        for size in self._sizes:
            self._file.seek(place)
            place += size
            yield np.frombuffer(self._file.read(size), np.float16).astype(np.float32).reshape(-1, self._columns)
