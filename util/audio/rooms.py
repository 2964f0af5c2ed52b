"""Reverberation, noise and microphones for speech: simulated at random, or mixed in from recordings.

Every function keeps the timing. Stored features depend on the order of the random draws, so a change to that order
needs a new version in the identity of `dataset.perturbation.PerturbedContent`.
"""

import numpy as np

from util.audio.core import Audio

_DECAY = np.log(1000)  # 60 dB
_CORNER_HZ, _OCTAVES = 100.0, 8  # noise spectra and random filters are flat below the corner
_WALL_DB, _NOISE_DB = 4.0, 8.0  # the deviations of their random frequency responses
_BABBLE_VOICES = 6


def reverberate(audio: Audio, response: np.ndarray) -> Audio:
    """Convolve with an impulse response at the same rate, whose strongest tap is taken for the direct sound."""
    from scipy.signal import fftconvolve  # it takes a second to import

    wet = fftconvolve(audio.samples, response)[np.abs(response).argmax() :][: len(audio.samples)]
    return Audio(wet.astype(np.float32), audio.rate)


def add_noise(audio: Audio, noise: np.ndarray, snr_db: float, level: float | None = None) -> Audio:
    """Mix in `noise`, looped if need be, at `snr_db` below the RMS `level`, which is by default that of the speech."""
    gain = (audio.level() if level is None else level) * 10 ** (-snr_db / 20)
    return Audio((audio.samples + gain * _unit(np.resize(noise, len(audio.samples)))).astype(np.float32), audio.rate)


def equalise(wave: np.ndarray, rate: int, deviation_db: float, random: np.random.Generator) -> np.ndarray:
    """Apply a zero-phase filter with a random gain in each octave, as of an unknown microphone."""
    octaves = np.log2(_floored_hz(len(wave), rate) / _CORNER_HZ)
    gain_db = np.interp(octaves, np.arange(_OCTAVES), random.normal(0, deviation_db, _OCTAVES))
    return apply_gains(wave, 10 ** (gain_db / 20))


def apply_gains(wave: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Multiply the spectrum of the whole of `wave` (N,) by `gains` (N // 2 + 1,)."""
    return np.fft.irfft(np.fft.rfft(wave) * gains, len(wave)).astype(np.float32)


def in_room(audio: Audio, decay_seconds: float, snr_db: float, random: np.random.Generator) -> Audio:
    """Add the reverberation of a plain room at arm's length, which falls by 60 dB in that time, and pink noise."""
    response = impulse_response(random.normal(size=round(decay_seconds * audio.rate)), reverb_db=-6.02)
    return add_noise(reverberate(audio, response), _coloured_noise(len(audio.samples), audio.rate, 0.5, random), snr_db)


def random_room(rate: int, random: np.random.Generator) -> np.ndarray:
    """Draw the impulse response of a room of any size and colour, heard from near or far."""
    reflections = random.normal(size=round(random.uniform(0.15, 0.9) * rate))
    return impulse_response(equalise(reflections, rate, _WALL_DB, random), reverb_db=random.uniform(-15, 6))


def random_noise(speech: Audio, babble_share: float, random: np.random.Generator) -> np.ndarray:
    """Draw steady or swelling noise of unit power, as long as `speech`. A share of the draws has babble over it."""
    length, rate = len(speech.samples), speech.rate
    noise = equalise(_coloured_noise(length, rate, random.uniform(0, 1), random), rate, _NOISE_DB, random)
    swell = random.normal(size=2 + int(speech.seconds * random.uniform(1, 12))) * random.uniform(0, 0.8)
    noise = _unit(noise * np.exp(np.interp(np.linspace(0, len(swell) - 1, length), np.arange(len(swell)), swell)))
    if random.random() >= babble_share:
        return noise
    # The babble is the speech itself at several speeds, and backwards so that it has no words.
    times = np.arange(length)
    places = [(times * random.uniform(0.6, 1.4) + random.integers(length)) % length for _ in range(_BABBLE_VOICES)]
    return _unit(0.5 * noise + _unit(np.interp(places, times, speech.samples[::-1]).sum(axis=0)))


def random_clatter(length: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """Draw noise of unit power that comes in decaying bursts, as of keys or dishes."""
    envelope, ring = np.full(length, 1e-4), rate * 0.002 * 10 ** random.uniform(0, 1.5)
    decay = np.exp(-np.arange(length) / ring)
    for start in random.integers(length, size=random.poisson(length / rate * random.uniform(1, 12))):
        envelope[start:] += random.random() * decay[: length - start]
    return _unit(equalise(random.normal(size=length), rate, 10, random) * envelope)


def random_whine(length: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """Draw the wavering tone of a machine, with four harmonics and unit power."""
    radians = 2 * np.pi / rate * np.arange(length)
    phase = 50 * 2 ** random.uniform(0, 6) * radians + random.uniform(0, 2) * np.sin(random.uniform(0, 2) * radians)
    return _unit(np.sum([random.random() ** number * np.sin(number * phase) for number in range(1, 5)], axis=0))


def impulse_response(reflections: np.ndarray, reverb_db: float) -> np.ndarray:
    """Fade noise by 60 dB over its length, and put it after a direct sound. The whole has unit energy."""
    response = reflections * np.exp(-_DECAY * np.arange(len(reflections)) / len(reflections))
    response *= 10 ** (reverb_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return response / np.linalg.norm(response)


def _coloured_noise(length: int, rate: int, slope: float, random: np.random.Generator) -> np.ndarray:
    """Draw noise whose amplitude falls as Hz ** -slope: 0 is white, 0.5 pink and 1 brown."""
    return apply_gains(random.normal(size=length), _floored_hz(length, rate) ** -slope)


def _floored_hz(length: int, rate: int) -> np.ndarray:
    return np.maximum(np.fft.rfftfreq(length, 1 / rate), _CORNER_HZ)


def _unit(wave: np.ndarray) -> np.ndarray:
    return wave / (np.sqrt(np.square(wave).mean()) + 1e-12)
