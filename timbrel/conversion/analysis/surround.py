"""Finding the voice among more than two channels, so that the others keep their music and effects."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from dataset.extractors import extract
from timbrel.conversion.analysis.background import heard_voice
from timbrel.conversion.analysis.cues import measure_cues
from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.analysis.sources import Source
from util.audio.core import RATE, Audio
from util.audio.features import FrameClock
from util.audio.streams import BlockReader
from util.audio.vad import smoothed, widened, window_frames

_BLOCK_SECONDS, _SHORTEST_SECONDS = 15, 0.1
_INAUDIBLE = 1e-6  # a share of the power of the loudest channel
_MARGIN_SECONDS, _FADE_SECONDS = 0.3, 0.03
_FFT, _STRONGEST_PERCENTILE, _PHASE_SECONDS = 512, 90, 0.5
_IN_PHASE, _FEWEST_BINS = 0.15, 10  # a mean cosine, and the bins in a frame below which it counts for less


@dataclass(frozen=True, eq=False)
class Routing:
    """Gains (T, channels) at the frames of `clock`."""

    clock: FrameClock
    carries: np.ndarray  # the voice is taken from these channels, and its conversion goes back to them
    holds: np.ndarray  # these have some of the voice, and so are muted while it sounds

    @classmethod
    def of(cls, source: Source, extractor: FeatureExtractor) -> "Routing":
        """The dialogue is in the centre, or else in the channel that has most of it, unless it is heard elsewhere."""
        clock, reader = extractor.spectrum.clock, BlockReader(source.blocks())
        frames = extractor.spectrum.frame_count(source.length_at(extractor.spectrum.sample_rate))
        times, size = clock.times(0, frames), _BLOCK_SECONDS * source.rate
        heard = np.zeros((frames, source.channels), bool)
        in_phase = np.zeros((frames, source.channels, source.channels), bool)
        for start in range(0, source.length, size):
            block, since = reader.take(min(size, source.length - start)), times - start / source.rate
            if len(own := np.flatnonzero((since >= 0) & (since < _BLOCK_SECONDS))) * clock.period > _SHORTEST_SECONDS:
                channels, power = [Audio(one - one.mean(), source.rate) for one in block.T], block.var(axis=0)
                for number in np.flatnonzero(power > _INAUDIBLE * power.max()):
                    heard[own, number] = _heard_in(channels[number], since[own], extractor)
                in_phase[own] = _in_phase(np.stack([one.at_rate(RATE) for one in channels]), since[own])
        centre = source.centre
        if centre is None or (heard.any() and not heard[:, centre].any()):
            centre = int(heard.sum(axis=0).argmax())
        near = np.stack([widened(one, _MARGIN_SECONDS, clock.period) for one in heard.T], axis=1)
        carries = near & ~near[:, [centre]]
        carries[:, centre] = ~carries.any(axis=1)
        holds = near | (in_phase & carries[:, :, None]).any(axis=1)
        holds[:, centre] = True
        holds = np.stack([widened(one, _MARGIN_SECONDS, clock.period) for one in holds.T], axis=1)
        gains = carries / np.sqrt(carries.sum(axis=1, keepdims=True)), holds
        return cls(clock, *(_faded(one, clock.period) for one in gains))

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`carries` and `holds` (N, channels) at these seconds."""
        places = self.clock.positions(times).clip(0, len(self.carries) - 1)
        before, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
        after = np.minimum(before + 1, len(self.carries) - 1)
        carries, holds = (one[before] + share * (one[after] - one[before]) for one in (self.carries, self.holds))
        return carries, holds

    def dialogue(self, source: Source) -> Source:
        """The one channel that is to be converted."""

        def blocks() -> Generator[np.ndarray, None, None]:
            done = 0
            for block in source.blocks():
                carries, _ = self.at((done + np.arange(len(block))) / source.rate)
                done += len(block)
                yield (block * carries).sum(axis=1, keepdims=True)

        return Source.measured(source.path, source.rate, blocks)


def _heard_in(audio: Audio, times: np.ndarray, extractor: FeatureExtractor) -> np.ndarray:
    prosody, clock = extract(audio, {"prosody": extractor.tracker})["prosody"], extractor.spectrum.clock
    heard = heard_voice(measure_cues(audio, prosody, clock), prosody, clock.period)
    return heard[clock.positions(times).round().astype(int).clip(0, len(heard) - 1)]


def _in_phase(waves: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(T, C, C): whether the strongest parts of one of `waves` (C, N) are in another too, even under louder music."""
    frames = np.lib.stride_tricks.sliding_window_view(waves, _FFT, axis=1)[:, :: _FFT // 2]
    spectra, period = np.fft.rfft(frames * np.hanning(_FFT).astype(np.float32)), _FFT / 2 / RATE
    size = np.abs(spectra)
    phases, is_strong = (
        spectra / (size + 1e-20),
        size > np.percentile(size, _STRONGEST_PERCENTILE, (1, 2), keepdims=True),
    )
    cosines = np.einsum("atf,btf->tab", phases * is_strong, phases.conj(), optimize=True).real
    width = window_frames(_PHASE_SECONDS, period)
    cosines, counts = (uniform_filter1d(one, width, axis=0) for one in (cosines, is_strong.sum(axis=2).T.astype(float)))
    found = np.abs(cosines) > _IN_PHASE * (counts[:, :, None] + _FEWEST_BINS)
    return found[(times / period).astype(int).clip(0, len(found) - 1)]


def _faded(gains: np.ndarray, period: float) -> np.ndarray:
    """Rounded, so that a channel that is left alone keeps its very samples."""
    return np.stack([smoothed(one, _FADE_SECONDS, period).round(6) for one in gains.T], axis=1).astype(np.float32)
