"""Perturbed copies of a recording, which say the same words in another voice and room.

The decoder learns the original from a copy's content. That keeps it from taking the speaker from the content, and
shows it voices unlike its own.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat

from util.audio.core import RATE, SPEECH_LEVEL, Audio
from util.audio.features import Extractor
from util.audio.formants import shift_formants
from util.audio.rooms import add_noise, equalise, in_room, random_noise, random_room, reverberate
from util.config.settings import Settings
from util.seeds import derive_seed

_FFT = 512
_ENVELOPE_F0, _ENVELOPE_ROUNDS = 270.0, 10  # the F0 is not tracked, and this one lies above most speaking voices
_PLAIN_SNR_DB, _PLAIN_DECAY_SECONDS = (10.0, 35.0), (0.1, 0.7)
_VARIED_SNR_DB, _BABBLE_SHARE, _MICROPHONE_DB = (4.0, 25.0), 0.4, 4.0


class PerturbationSettings(Settings):
    """A config's `perturbation`."""

    copies: Annotated[int, Field(ge=0, le=16)] = 0
    pitch: Annotated[float, Field(ge=0, le=24)] = 9.0  # the largest shift in semitones, up or down
    formants: Annotated[float, Field(ge=1, le=2)] = 1.25  # the largest ratio, up or down
    room: Annotated[float, Field(ge=0, le=1)] = 0.5  # the share of copies with noise and reverberation
    varied: bool = False  # each copy gets its own kind of noise, distance and microphone, and not pink noise alone
    splice: PositiveFloat | None = None  # seconds after which an item goes on with another copy


def copy_name(number: int) -> str:
    """Return the feature name of a copy's content. It ends in a letter, since the cache's folders take no digits."""
    return f"content{chr(ord('a') + number)}"


@dataclass(frozen=True)
class PerturbedContent:
    """Extracts the content of one perturbed copy, whose random draws follow from the audio and `number`."""

    encoder: Extractor
    settings: PerturbationSettings
    number: int

    @property
    def identity(self) -> Mapping[str, Any]:
        return {"version": 1, "of": self.encoder.identity, **self.settings.model_dump(exclude={"copies", "splice"})}

    def __call__(self, audio: Audio) -> np.ndarray:
        settings, wave = self.settings, audio.at_rate(RATE)
        random = np.random.default_rng(derive_seed(zlib.crc32(wave.tobytes()), self.number))
        # Pitch and formants mostly go together, as between men and women.
        size = random.uniform(-1, 1)
        semitones, ratio = (np.clip(size + random.uniform(-0.4, 0.4), -1, 1) for _ in range(2))
        copy = Audio(shifted(wave, settings.pitch * semitones, settings.formants**ratio), RATE)
        is_in_room = random.random() < settings.room
        if is_in_room and settings.varied:
            copy = reverberate(copy, random_room(RATE, random))
            copy = add_noise(copy, random_noise(copy, _BABBLE_SHARE, random), random.uniform(*_VARIED_SNR_DB))
        elif is_in_room:
            copy = in_room(copy, random.uniform(*_PLAIN_DECAY_SECONDS), random.uniform(*_PLAIN_SNR_DB), random)
        if settings.varied:
            copy = Audio(equalise(copy.samples, RATE, _MICROPHONE_DB, random), RATE)
        return self.encoder(copy.at_level(SPEECH_LEVEL))


def shifted(wave: np.ndarray, semitones: float, formant_ratio: float) -> np.ndarray:
    """Shift the pitch and the formants of samples (N,) at 16 kHz, each by its own amount, and keep the timing."""
    import librosa

    padded = np.pad(wave, (0, max(0, 4 * _FFT - len(wave))))
    moved = librosa.effects.pitch_shift(padded, sr=RATE, n_steps=semitones, n_fft=_FFT) if semitones else padded
    return shift_formants(moved, RATE, formant_ratio, np.array([_ENVELOPE_F0]), padded, _ENVELOPE_ROUNDS)[: len(wave)]
