"""Converting audio as it arrives."""

import math
from numbers import Real
from operator import length_hint
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from model.live.voice import STEP_SECONDS, controls_for
from timbrel.conversion.models.trained import Speakers, blend_of
from timbrel.conversion.options import Pitch
from util.audio.core import PEAK_LIMIT, RATE
from util.audio.pitch import SEMITONES, PitchRange
from util.audio.writer import HIGHEST_RATE, LOWEST_RATE
from util.errors import TimbrelError

if TYPE_CHECKING:
    from timbrel.conversion.live.step import LiveStep

_STEPS_A_SECOND = round(1 / STEP_SECONDS)
_FILTER_PERIODS = 16  # the resampling filter's length on each side, in samples of the lower rate
_PASSBAND, _KAISER_BETA = 0.92, 7.0  # the first is a share of the lower rate's band
_LOUDEST, _LOWEST_THRESHOLD = 1e3, -100
_MOST_SAMPLES = 10**8  # of a block, which is in memory several times over


def check_stream(rate: object, threshold: object) -> None:
    if not isinstance(threshold, Real) or not _LOWEST_THRESHOLD <= float(threshold) < 0:
        raise TimbrelError(
            f"The threshold cannot be {threshold!r}.",
            f"Give it in dBFS, from {_LOWEST_THRESHOLD} to below 0, such as -45.",
        )
    if not isinstance(rate, int | np.integer) or not LOWEST_RATE <= rate <= HIGHEST_RATE or rate % _STEPS_A_SECOND:
        raise TimbrelError(
            f"A stream's rate is a multiple of {_STEPS_A_SECOND} Hz from {LOWEST_RATE} to {HIGHEST_RATE}, "
            f"such as 48000 or 44100, and not {rate!r}."
        )


class Stream:
    """Converts blocks of audio as they arrive. `speaker` and `pitch` may be set between blocks.

    The same input gives the same samples, however it is cut into blocks. `latency` is how far they lag, in seconds.
    """

    def __init__(
        self,
        step: "LiveStep",
        rate: int,
        speaker: Speakers | None,
        pitch: str | float,
        talker: PitchRange | None,
        threshold: float,
    ) -> None:
        self._live, self.rate, self._talker, self._threshold = step, int(rate), talker, threshold
        self._state, self._noise = self._live.initial_state, np.random.default_rng(0)
        self._inward, self._outward = _Resampler(self.rate, RATE), _Resampler(self._live.rate, self.rate)
        self._step, self._multiple = self.rate // _STEPS_A_SECOND, 1
        self._input, self._output = np.zeros(0, np.float32), np.zeros(self._step - 1, np.float32)
        self.latency = (
            self._live.lag_seconds + len(self._output) / self.rate + self._inward.seconds + self._outward.seconds
        )
        self._set(speaker, pitch)

    def expect_whole_steps(self) -> None:
        """Before the first block, drop the buffer that blocks need unless each is a multiple of 20 ms."""
        self.latency -= len(self._output) / self.rate
        self._output, self._multiple = self._output[:0], self._step

    @property
    def speaker(self) -> Speakers | None:
        return self._speaker

    @speaker.setter
    def speaker(self, speaker: Speakers | None) -> None:
        self._set(speaker, self._pitch)

    @property
    def pitch(self) -> str | float:
        return self._pitch

    @pitch.setter
    def pitch(self, pitch: str | float) -> None:
        self._set(self._speaker, pitch)

    def process(self, block: ArrayLike) -> np.ndarray:
        """Convert mono floats (N,), with full scale at 1, to as many float32 samples."""
        # Its length comes first, since making an array of a long sequence would already fill the memory.
        if length_hint(block) > _MOST_SAMPLES:
            raise TimbrelError(
                f"A block may have {_MOST_SAMPLES:,} samples, and this one has {length_hint(block):,}. "
                "Pass it in parts, which gives the same samples."
            )
        samples = np.asarray(block)
        if samples.dtype.kind != "f" or samples.shape not in ((samples.size,), (samples.size, 1)):
            raise TimbrelError(
                f"A block is mono floats, shaped (N,), and not {samples.dtype} shaped {samples.shape}. "
                "Mix channels down, and divide 16-bit integers by 32768."
            )
        if samples.size % self._multiple:
            raise TimbrelError(f"A block must have a multiple of {self._multiple} samples, and not {samples.size}.")
        finite = np.nan_to_num(samples.ravel(), posinf=0, neginf=0).clip(-_LOUDEST, _LOUDEST)
        pending = np.concatenate([self._input, finite], dtype=np.float32)
        steps, self._input = np.split(pending, [len(pending) // self._step * self._step])
        ready = np.concatenate([self._output, *map(self._converted, steps.reshape(-1, self._step))])
        self._output = ready[samples.size :].copy()
        return ready[: samples.size].reshape(samples.shape)

    def _set(self, speaker: Speakers | None, pitch: str | float) -> None:
        (shares, target), wanted = blend_of(self._live.voice, speaker), Pitch.parse(pitch)
        embedding = self._live.voice.blended(shares)[None].astype(np.float32)
        if wanted.to_target and target and self._talker:
            wanted = Pitch(False, wanted.semitones + SEMITONES * (target.centre - self._talker.centre))
        # One assignment, since another thread may be converting.
        self._target = embedding, controls_for(wanted.semitones, wanted.to_target, target, self._threshold).numpy()
        self._speaker, self._pitch = speaker, pitch

    def _converted(self, samples: np.ndarray) -> np.ndarray:
        noise = self._noise.standard_normal((1, 2, self._live.hop), np.float32)
        output, self._state = self._live(self._inward(samples)[None], *self._target, noise, self._state)
        return self._outward(output[0]).clip(-PEAK_LIMIT, PEAK_LIMIT)


class _Resampler:
    """Resamples one step at a time, with a short and constant delay of `seconds`. soxr's is longer, and varies."""

    def __init__(self, rate: int, new_rate: int) -> None:
        reach = 0 if rate == new_rate else math.ceil(_FILTER_PERIODS * max(1, rate / new_rate))
        self.seconds, self._history = reach / rate, np.zeros(2 * reach, np.float32)
        centres = reach + np.arange(new_rate // _STEPS_A_SECOND) * rate / new_rate
        self._taps = centres.astype(int)[:, None] + np.arange(-reach, reach + 1)
        offsets = self._taps - centres[:, None]
        window = np.i0(_KAISER_BETA * np.sqrt(np.maximum(0, 1 - np.square(offsets / (reach + 1)))))
        weights = np.sinc(_PASSBAND * min(1, new_rate / rate) * offsets) * window
        self._weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        seen = np.concatenate([self._history, samples])
        self._history = seen[len(samples) :]
        return np.einsum("ij,ij->i", seen[self._taps], self._weights)
