"""Giving a converted voice the bandwidth, the reverberation and the noise floor of the speech that it replaces.

The conversion says the same sounds at the same times, so the room is whatever makes it decay as the source does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import scipy  # whose submodules load when they are first used

from timbrel.conversion.analysis.cues import stft
from timbrel.conversion.analysis.sources import Source
from util.audio.core import LEVEL_WINDOW_SECONDS, RATE, SILENT_LEVEL, Audio
from util.audio.rooms import impulse_response
from util.audio.streams import BlockReader

_MEASURED_SECONDS, _LEAST_SECONDS, _WINDOW_SECONDS = 40.0, 1.5, 0.064
_QUIET_PERCENTILE = 5
_MIDDLE_HZ, _TELEPHONE_HZ, _SMOOTHING_HZ = (400, 2500), 4600, 80
_MOST_EXCESS = 16.0  # of power at any frequency over the source's, which two voices may differ by

_FFT, _HOP, _BAND_EDGES = 512, 128, (8, 24, 56, 120)  # 250 Hz to 3.75 kHz
_LAGS, _STEEPEST = (6, 12, 24, 48), (2, 5, 12)  # frames, and percentiles of the falls in level over them
_DECAYS, _REVERB_DB = (0.2, 0.3, 0.38, 0.48, 0.6, 0.75, 0.95, 1.2, 1.5, 2.0), np.arange(-16.0, 8.0, 3.0)
_DRY_DB = 4.0  # by which the falls of a dry source and of its conversion may differ
_DULL_HZ = 5000  # walls and air absorb what is higher


@dataclass(frozen=True, eq=False)
class Room:
    """The filters of the voice and of white noise."""

    response: np.ndarray
    delay: int  # of the response, in samples
    noise: np.ndarray

    @classmethod
    def measure(cls, source: Audio, converted: Audio, most_noise: float) -> "Room":
        """Measure the room at the conversion's rate. Its noise has at most the power `most_noise`."""
        rate, size = converted.rate, 2 * round(_WINDOW_SECONDS * converted.rate / 2)
        own, new = (_power(one.at_rate(rate), size) for one in (source, converted))
        heard = own[scipy.ndimage.minimum_filter1d(own.sum(axis=1), 5) > size * SILENT_LEVEL**2 / 100]
        if not len(heard) or not new.any():
            return cls(np.ones(1), 0, np.zeros(1))
        noise = heard[heard.sum(axis=1) <= np.percentile(heard.sum(axis=1), _QUIET_PERCENTILE)].mean(axis=0)
        noise *= min(1.0, most_noise / noise.mean())
        speech = np.maximum(heard.mean(axis=0) - noise, heard.mean(axis=0) / 20)
        response = _zero_phase(_band_gains(speech, new.mean(axis=0), np.fft.rfftfreq(size, 1 / rate)))
        if (reverberation := _reverberation(source, converted)) is not None:
            seconds, reverb_db = reverberation
            room = impulse_response(np.random.default_rng(0).normal(size=round(seconds * rate)), reverb_db)
            room[1:] = scipy.signal.lfilter(*scipy.signal.butter(1, min(_DULL_HZ, 0.45 * rate), fs=rate), room[1:])
            response = scipy.signal.fftconvolve(response, room)
        return cls(response, size // 2, _zero_phase(np.sqrt(noise)))

    def applied(self, blocks: Iterator[np.ndarray], length: int) -> Iterator[np.ndarray]:
        """Filter blocks (N,) of `length` samples in all, and add the noise."""
        random, size = np.random.default_rng(0), max(65536, 2 * len(self.response))
        voice, held = BlockReader(blocks), np.zeros(len(self.response) - 1)
        white = random.normal(size=len(self.noise) - 1)
        for first in range(-self.delay, length, size):
            held = np.concatenate([held[len(held) - len(self.response) + 1 :], voice.take(size)])
            white = np.concatenate([white[len(white) - len(self.noise) + 1 :], random.normal(size=size)])
            wet, hiss = (scipy.signal.oaconvolve(*one, "valid") for one in ((held, self.response), (white, self.noise)))
            yield (wet + hiss)[max(0, -first) : length - first].astype(np.float32)


def in_room_of(source: Source, blocks: Iterator[np.ndarray], rate: int, most_noise: float) -> Iterator[np.ndarray]:
    """Put the conversion of a mono `source`, in blocks (N,) at `rate`, into the room of the source's opening."""
    own = next(source.read([(0, min(source.length, round(_MEASURED_SECONDS * source.rate)))]))
    reader, length = BlockReader(blocks), source.length_at(rate)
    opening = reader.take(own.length_at(rate))
    room = Room.measure(own, Audio(opening, rate), most_noise)
    yield from room.applied(chain([opening], reader.blocks(length - len(opening))), length)


def noise_around(source: Source, spans: Sequence[tuple[int, int]]) -> float:
    """Bound the power of the noise floor in and beside these spans of samples, which may have no pause themselves."""
    times = [np.arange(start / source.rate - 1, end / source.rate + 1, LEVEL_WINDOW_SECONDS) for start, end in spans]
    return 2 * float(np.percentile(source.power_at(np.concatenate(times).clip(0, source.seconds)), _QUIET_PERCENTILE))


def _power(wave: np.ndarray, size: int) -> np.ndarray:
    """Compute a spectrogram (T, size // 2 + 1) in which white noise has its own power."""
    padded = np.pad(wave, (0, max(0, size - len(wave))))
    return np.square(np.abs(stft(padded, size, size // 2)), dtype=np.float64) / np.square(np.hanning(size)).sum()


def _zero_phase(gains: np.ndarray) -> np.ndarray:
    taps = np.fft.fftshift(np.fft.irfft(gains))
    return taps * scipy.signal.get_window(("tukey", 0.5), len(taps))


def _band_gains(source: np.ndarray, converted: np.ndarray, hz: np.ndarray) -> np.ndarray:
    """Find the gains that remove from the `converted` spectrum what lies outside the band of the `source` one."""
    window = np.hanning(2 * round(_SMOOTHING_HZ / hz[1]) + 3)
    ratio = np.convolve(source, window, "same") / (np.convolve(converted, window, "same") + 1e-30)
    is_middle = (hz > _MIDDLE_HZ[0]) & (hz < _MIDDLE_HZ[1])
    gains = np.minimum(_MOST_EXCESS * ratio / np.median(ratio[is_middle]), 1)
    # In a wider band, a lack of bass may only mean a higher voice than the target's.
    is_telephone = np.median(np.r_[0, gains[(hz > _TELEPHONE_HZ) & (hz < 1.3 * _TELEPHONE_HZ)]]) < 0.1
    return np.where(is_middle | ((hz < _MIDDLE_HZ[1]) & ~is_telephone), 1, gains)


def _reverberation(source: Audio, converted: Audio) -> tuple[float, float] | None:
    """Estimate the reverberation time in seconds and its level in dB over the direct sound, or None if it is dry."""
    if source.seconds < _LEAST_SECONDS:
        return None
    length = min(source.length_at(RATE), converted.length_at(RATE))
    own, new = (_band_power(one.at_rate(RATE)[:length]) for one in (source, converted))
    # Where the source is cut or gated, it says nothing of its decay.
    is_heard = scipy.ndimage.minimum_filter1d(own.min(axis=1), 9) > 1e-9 * own.mean()
    cuts = np.cumsum(~is_heard)
    starts = [np.flatnonzero(cuts[lag:] == cuts[:-lag]) for lag in _LAGS]
    if len(starts[-1]) < _LAGS[-1]:
        return None
    floor = np.maximum(1.3 * np.percentile(own[is_heard], 2, axis=0), 1e-4 * own.mean(axis=0))
    new *= own.mean(axis=0) / new.mean(axis=0)

    def falls(power: np.ndarray) -> np.ndarray:
        found = []
        for level in 10 * np.log10(power.T):
            for lag, some in zip(_LAGS, starts, strict=True):
                loud = some[level[some] >= np.median(level[some])]
                found.append(np.percentile(level[loud + lag] - level[loud], _STEEPEST))
        return np.array(found)

    wanted, errors = falls(np.maximum(own, floor)), {}
    if np.sqrt(np.square((wanted - falls(new + floor)).clip(0)).mean()) < _DRY_DB:
        return None
    for seconds in _DECAYS:
        kept = 10 ** (-6 * _HOP / RATE / seconds)
        tail = scipy.signal.lfilter([0, 1 - kept], [1, -kept], new, axis=0)
        for db in _REVERB_DB:
            share = 1 / (1 + 10 ** (-db / 10))
            errors[seconds, float(db)] = np.square(falls((1 - share) * new + share * tail + floor) - wanted).mean()
    return min(errors, key=errors.__getitem__)


def _band_power(wave: np.ndarray) -> np.ndarray:
    power = np.add.reduceat(np.square(np.abs(stft(wave, _FFT, _HOP)), dtype=np.float64), _BAND_EDGES, axis=1)[:, :-1]
    return scipy.ndimage.uniform_filter1d(power, 3, axis=0).clip(1e-30)
