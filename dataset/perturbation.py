"""The same words in another voice and room, as the content encoder's input while the decoder learns the original.

It is meant to keep a decoder from taking the speaker from the content, and to show it voices unlike its own.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from util.audio.core import RATE, SPEECH_LEVEL, Audio
from util.audio.features import Extractor
from util.config.settings import Settings
from util.seeds import derive_seed

_FFT, _HOP = 512, 128
_ENVELOPE_SAMPLES = 30  # of the cepstrum: below the period of any speaking voice
_ENVELOPE_ROUNDS = 10
_MOST_GAIN = 3.0  # as a logarithm; where a band is empty, more would only raise its noise
_SNR_DB, _DECAY_SECONDS = (10.0, 35.0), (0.1, 0.7)

_DECAY = np.log(1000)  # 60 dB
_DIRECT_TO_REVERBERANT = 2.0  # as amplitudes: a microphone at arm's length
_CORNER_HZ = 100.0
_MICROPHONE_DB, _NOISE_DB = 4.0, 8.0  # deviations of a random frequency response


class PerturbationSettings(Settings):
    copies: Annotated[int, Field(ge=0, le=16)] = 0
    pitch: Annotated[float, Field(ge=0, le=24)] = 9.0  # the most semitones, up or down
    formants: Annotated[float, Field(ge=1, le=2)] = 1.25  # the greatest ratio, up or down
    room: Annotated[float, Field(ge=0, le=1)] = 0.5  # the share of copies with noise and reverberation
    varied: bool = False  # each of those gets its own kind of noise, distance and microphone, and not pink noise alone


def copy_name(number: int) -> str:
    """Of the feature. The cache's folders take letters only."""
    return f"content{chr(ord('a') + number)}"


@dataclass(frozen=True)
class PerturbedContent:
    """The encoder's frames for one copy, which the audio and `number` decide."""

    encoder: Extractor
    settings: PerturbationSettings
    number: int

    @property
    def identity(self) -> Mapping[str, Any]:
        return {"version": 1, "of": self.encoder.identity, **self.settings.model_dump(exclude={"copies"})}

    def __call__(self, audio: Audio) -> np.ndarray:
        settings, wave = self.settings, audio.at_rate(RATE)
        random = np.random.default_rng(derive_seed(zlib.crc32(wave.tobytes()), self.number))
        # Pitch and formants mostly go together, as between men and women.
        size = random.uniform(-1, 1)
        semitones, ratio = (np.clip(size + random.uniform(-0.4, 0.4), -1, 1) for _ in range(2))
        wave = shifted(wave, settings.pitch * semitones, settings.formants**ratio)
        is_in_room = random.random() < settings.room
        if settings.varied:
            wave = _coloured(_in_any_room(wave, random) if is_in_room else wave, _MICROPHONE_DB, random)
        elif is_in_room:
            wave = in_room(Audio(wave, RATE), random.uniform(*_DECAY_SECONDS), random.uniform(*_SNR_DB), random).samples
        return self.encoder(Audio(wave, RATE).at_level(SPEECH_LEVEL))


def shifted(wave: np.ndarray, semitones: float, formant_ratio: float) -> np.ndarray:
    """Samples (N,) at 16 kHz, with the same timing."""
    import librosa

    padded = np.pad(wave, (0, max(0, 4 * _FFT - len(wave))))
    moved = librosa.effects.pitch_shift(padded, sr=RATE, n_steps=semitones, n_fft=_FFT) if semitones else padded
    original, spectrum = (librosa.stft(one, n_fft=_FFT, hop_length=_HOP) for one in (padded, moved))
    # The shift has taken the formants along, so their envelope gives way to the original's, warped.
    places = np.minimum(np.arange(len(original)) / formant_ratio, len(original) - 1.001)
    envelope, below, share = _envelope(original), places.astype(int), (places % 1)[:, None]
    wanted = (1 - share) * envelope[below] + share * envelope[below + 1]
    gain = np.exp(np.minimum(wanted - _envelope(spectrum), _MOST_GAIN))
    return librosa.istft(spectrum * gain, hop_length=_HOP, length=len(padded))[: len(wave)].astype(np.float32)


def _envelope(spectrum: np.ndarray) -> np.ndarray:
    """Smooth log magnitudes (bins, frames) that rest on the harmonics, however deep the valleys between them."""
    envelope = magnitude = np.log(np.abs(spectrum) + 1e-5)
    for _ in range(_ENVELOPE_ROUNDS):
        cepstrum = np.fft.irfft(np.maximum(magnitude, envelope), axis=0)
        cepstrum[_ENVELOPE_SAMPLES : 1 - _ENVELOPE_SAMPLES] = 0
        envelope = np.fft.rfft(cepstrum, axis=0).real
    return envelope


def in_room(audio: Audio, decay_seconds: float, snr_db: float, random: np.random.Generator) -> Audio:
    """With an echo that falls by 60 dB in `decay_seconds`, and pink noise `snr_db` below the speech. Timing is kept."""
    from scipy.signal import fftconvolve  # late: every run would wait a second for it

    length, taps = len(audio.samples), round(decay_seconds * audio.rate)
    response = random.normal(size=taps) * np.exp(-_DECAY * np.arange(taps) / taps)
    response /= _DIRECT_TO_REVERBERANT * np.linalg.norm(response)
    response[0] = 1
    wet = Audio(fftconvolve(audio.samples, response)[:length].astype(np.float32), audio.rate)
    slope = np.maximum(np.fft.rfftfreq(length, 1 / audio.rate), _CORNER_HZ) ** -0.5
    noise = np.fft.irfft(np.fft.rfft(random.normal(size=length)) * slope, length)
    noise *= wet.level() * 10 ** (-snr_db / 20) / np.sqrt(np.square(noise).mean())
    return Audio((wet.samples + noise).astype(np.float32), audio.rate)


def _in_any_room(wave: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Samples (N,) at 16 kHz, from near to far, under noise from steady to clattering, or under other voices."""
    from scipy.signal import fftconvolve

    length, taps = len(wave), round(random.uniform(0.15, 0.9) * RATE)
    response = _coloured(random.normal(size=taps), _MICROPHONE_DB, random) * np.exp(-_DECAY * np.arange(taps) / taps)
    response *= 10 ** (random.uniform(-15, 6) / 20) / np.linalg.norm(response)  # against the direct sound
    response[0] = 1
    wet = fftconvolve(wave, response)[:length]

    slope = np.maximum(np.fft.rfftfreq(length, 1 / RATE), _CORNER_HZ) ** -random.uniform(0, 1)
    noise = _coloured(np.fft.irfft(np.fft.rfft(random.normal(size=length)) * slope, length), _NOISE_DB, random)
    swell = random.normal(size=2 + int(length / RATE * random.uniform(1, 12))) * random.uniform(0, 0.8)
    noise = noise * np.exp(np.interp(np.linspace(0, len(swell) - 1, length), np.arange(len(swell)), swell))
    noise /= noise.std() + 1e-12
    if random.random() < 0.4:  # babble: the recording itself, backwards and at several speeds
        times = np.arange(length)
        places = ((times * random.uniform(0.6, 1.4) + random.integers(length)) % length for _ in range(6))
        babble = sum(np.interp(one, times, wet[::-1]) for one in places)
        noise = 0.5 * noise + babble / (np.std(babble) + 1e-12)
    level = Audio(wet.astype(np.float32), RATE).level() * 10 ** (-random.uniform(4, 25) / 20)
    return wet + noise * level / (noise.std() + 1e-12)


def _coloured(wave: np.ndarray, decibels: float, random: np.random.Generator) -> np.ndarray:
    """Through a smooth random filter without delay, whose gain has this deviation."""
    octaves = np.log2(np.maximum(np.fft.rfftfreq(len(wave), 1 / RATE), _CORNER_HZ) / _CORNER_HZ)
    gain = np.interp(octaves, np.arange(8), random.normal(0, decibels, 8))
    return np.fft.irfft(np.fft.rfft(wave) * 10 ** (gain / 20), len(wave)).astype(np.float32)
