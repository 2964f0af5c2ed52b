"""Finding the voice among several channels, so that the others keep their music and effects."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from dataset.extractors import extract
from timbrel.conversion.analysis.classification import heard_voice
from timbrel.conversion.analysis.cues import measure_cues, stft
from timbrel.conversion.analysis.features import FeatureExtractor, interpolate
from timbrel.conversion.analysis.sources import Source
from util.audio.core import RATE, Audio
from util.audio.features import FrameClock
from util.audio.streams import BlockReader
from util.audio.vad import smoothed, widened, window_frames

_BLOCK_SECONDS, _SHORTEST_SECONDS = 15, 0.1
_INAUDIBLE = 1e-6  # a share of the power of the loudest channel
_MARGIN_SECONDS, _FADE_SECONDS = 0.3, 0.03
_FFT, _STRONGEST_PERCENTILE, _PHASE_SECONDS = 512, 90, 0.5
_TRACE, _SAME = 0.15, 0.6  # mean cosines of the phase difference: for a trace of the voice, and for the voice alone
_FEWEST_BINS = 5  # in a frame; fewer count for less
_OFTEN = 0.3  # of the frames with a voice in the channel that has most
_AS_LOUD, _MORE_THAN_HISS = 0.1, 1e-3  # shares of the power of the channels with the voice


@dataclass(frozen=True, eq=False)
class Routing:
    """Where the voice is among the channels of `source`, as gains (T, channels) at the frames of `clock`."""

    source: Source
    clock: FrameClock
    gains: np.ndarray  # the voice is the mean of these channels, and its conversion goes back to each; -1 inverts
    muting: np.ndarray  # 1 for the channels that have some of the voice, and so are muted while it sounds
    has_other_sound: bool  # whether it is surround sound, or a channel without the voice has a sound of its own

    @classmethod
    def of(cls, source: Source, extractor: FeatureExtractor) -> "Routing":
        clock, is_surround = extractor.spectrum.clock, source.channels > 2
        if source.is_mono:
            everywhere = np.ones((1, 1), np.float32)
            return cls(source, clock, everywhere, everywhere, is_surround)
        heard, power, cosines = _measure_channels(source, extractor)
        near, seconds = _widened(heard, clock.period), heard.sum(axis=0)
        has_centre = source.centre is not None and (heard[:, source.centre].any() or not heard.any())
        # A sound in doubt, such as a laugh, counts as a voice only in the channels where the voice usually is.
        usual = np.arange(source.channels) == source.centre if has_centre else seconds >= _OFTEN * seconds.max()

        def alike(channels: np.ndarray, least: float) -> np.ndarray:
            return ((np.abs(cosines) > least) & channels[:, :, None]).any(axis=1)

        carries = near | alike(near, _SAME)
        if has_centre:
            # The centre has the dialogue without the music, so beside it only another talker is needed.
            is_another = near & ~alike(usual[None], _TRACE) & (power > _AS_LOUD * power[:, usual])
            carries = np.where(near[:, usual], usual | is_another, carries)
        carries[~carries.any(axis=1)] = usual
        muting = _widened(usual | carries | near | alike(carries, _TRACE), clock.period)
        inverted = carries & (cosines[np.arange(len(carries)), carries.argmax(axis=1)] < -_SAME)
        total = power.sum(axis=0)
        has_other_sound = is_surround or bool((total[~usual] > _MORE_THAN_HISS * total[usual].max()).any())
        gains = _faded(carries, clock.period) - 2 * _faded(inverted, clock.period)
        return cls(source, clock, gains, _faded(muting, clock.period), has_other_sound)

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Interpolate `gains` and `muting` to (N, channels) at `times` in seconds."""
        return interpolate(self.gains, self.clock, times), interpolate(self.muting, self.clock, times)

    def dialogue(self) -> Source:
        """Mix the channels that carry the voice down to the mono source that is converted.

        Its F0 is tracked anew, since no single channel's contour holds for a mix whose gains change.
        """
        source = self.source
        if source.is_mono or source.dumped:
            return source

        def blocks() -> Generator[np.ndarray, None, None]:
            done = 0
            for block in source.blocks():
                gains = interpolate(self.gains, self.clock, (done + np.arange(len(block))) / source.rate)
                done += len(block)
                yield ((block * gains).sum(axis=1) / np.abs(gains).sum(axis=1).clip(1))[:, None]

        return Source.measured(source.path, source.rate, blocks)


def _measure_channels(source: Source, extractor: FeatureExtractor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find whether a voice is heard (T, C) in each frame and channel, and measure `_power_and_cosines`."""
    spectrum, reader, size = extractor.spectrum, BlockReader(source.blocks()), _BLOCK_SECONDS * source.rate
    times = spectrum.clock.times(0, spectrum.frame_count(source.length_at(spectrum.sample_rate)))
    shape = len(times), source.channels
    heard, power, cosines = np.zeros(shape, bool), np.zeros(shape, np.float32), np.zeros((*shape, shape[1]), np.float16)
    for start in range(0, source.length, size):
        block, since = reader.take(min(size, source.length - start)), times - start / source.rate
        if len(block) > _SHORTEST_SECONDS * source.rate:
            own = np.flatnonzero((since >= 0) & (since < _BLOCK_SECONDS))
            channels, levels = [Audio(one - one.mean(), source.rate) for one in block.T], block.var(axis=0)
            for number in np.flatnonzero(levels > _INAUDIBLE * levels.max()):
                heard[own, number] = _heard_in(channels[number], since[own], extractor)
            power[own], cosines[own] = _power_and_cosines(np.stack([one.at_rate(RATE) for one in channels]), since[own])
    return heard, power, cosines


def _heard_in(audio: Audio, times: np.ndarray, extractor: FeatureExtractor) -> np.ndarray:
    prosody, clock = extract(audio, {"prosody": extractor.tracker})["prosody"], extractor.spectrum.clock
    heard = heard_voice(measure_cues(audio, prosody, clock), prosody, clock.period)
    return heard[clock.positions(times).round().astype(int).clip(0, len(heard) - 1)]


def _power_and_cosines(waves: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Measure the power (T, C) of `waves` (C, N), and the mean cosine (T, C, C) of each pair's phase difference.

    The mean is over the strongest bins of the pair's first channel, so that it finds a voice even under louder music.
    """
    spectra, period = stft(waves, _FFT, _FFT // 2), _FFT / 2 / RATE
    size = np.abs(spectra)
    phases, is_strong = (
        spectra / (size + 1e-20),
        size > np.percentile(size, _STRONGEST_PERCENTILE, (1, 2), keepdims=True),
    )
    cosines = np.einsum("atf,btf->tab", phases * is_strong, phases.conj(), optimize=True).real
    nearest = (times / period).astype(int).clip(0, len(cosines) - 1)
    power, cosines, counts = (
        uniform_filter1d(one, window_frames(_PHASE_SECONDS, period), axis=0)[nearest]
        for one in (np.square(size).sum(axis=2).T, cosines, is_strong.sum(axis=2).T.astype(float))
    )
    return power, cosines / (counts[:, :, None] + _FEWEST_BINS)


def _widened(frames: np.ndarray, period: float) -> np.ndarray:
    return np.stack([widened(one, _MARGIN_SECONDS, period) for one in frames.T], axis=1)


def _faded(gains: np.ndarray, period: float) -> np.ndarray:
    """Smooth gains (T, C) in time. They are rounded, so that a channel that is left alone keeps its exact samples."""
    return np.stack([smoothed(one, _FADE_SECONDS, period).round(6) for one in gains.T], axis=1).astype(np.float32)
