"""What a user sets about the pitch and the formants of a conversion."""

import re
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from scipy.ndimage import median_filter, uniform_filter1d

from util.audio.vad import window_frames
from util.errors import TimbrelError

_MOST_SEMITONES, _MOST_FORMANT_SEMITONES = 48, 12
_NOTES = {"c": 0, "d": 2, "e": 4, "f": 5, "g": 7, "a": 9, "b": 11}
_ACCIDENTALS = {"": 0, "#": 1, "\u266f": 1, "sharp": 1, "b": -1, "\u266d": -1, "flat": -1}
_MODES = {"major": (0, 2, 4, 5, 7, 9, 11), "minor": (0, 2, 3, 5, 7, 8, 10)}
_NOTE = r"([a-g])[ -]?(#|\u266f|sharp|b|\u266d|flat|)"
_NOTE_SECONDS, _GLIDE_SECONDS = 0.08, 0.01  # on both sides: vibrato must not change the note
_ENVELOPE_SECONDS, _ENVELOPE_ROUNDS, _MOST_GAIN = 0.032, 6, 3.0  # the last is a logarithm
_DETAIL_HZ = 200.0  # the envelope follows nothing finer than the harmonics of this F0, or of a higher one


@dataclass(frozen=True)
class Pitch:
    to_target: bool = True  # whether it is first moved into the target's range
    semitones: float = 0.0

    @classmethod
    def parse(cls, given: object) -> "Pitch":
        text = given.lower().replace(" ", "") if isinstance(given, str) else ""
        named = re.fullmatch(r"(target|keep)([-+].+)?", text)
        with suppress(ValueError):
            given = float(named[2] or 0) if named else float(text) if text else given
        if not isinstance(given, Real) or not abs(float(given)) <= _MOST_SEMITONES:
            raise TimbrelError(
                f"pitch is target, keep, or up to {_MOST_SEMITONES} semitones such as -5 or target+2, "
                f"and not {given!r}."
            )
        return cls(named is not None and named[1] == "target", float(given))


@dataclass(frozen=True)
class Scale:
    notes: tuple[int, ...]  # semitones above C
    strength: float

    @classmethod
    def parse(cls, name: object, strength: object) -> "Scale | None":
        if strength is not None and not (isinstance(strength, Real) and 0 <= float(strength) <= 1):
            raise TimbrelError(f"snap is a strength from 0 to 1, such as 0.7, and not {strength!r}.")
        if name is None and strength is None:
            return None
        text, share = str(name or "chromatic").lower().strip(), 1.0 if strength is None else float(strength)
        listed = [re.fullmatch(_NOTE, word) for word in re.split(r"[\s,]+", text)]
        if text == "chromatic":
            return cls(tuple(range(12)), share)
        if key := re.fullmatch(rf"{_NOTE}[ _:-]*(maj|major|m|min|minor|)", text):
            mode = _MODES["minor" if key[3] in ("m", "min", "minor") else "major"]
            return cls(tuple((_note(key) + step) % 12 for step in mode), share)
        if all(listed):
            return cls(tuple(_note(one) for one in listed if one), share)
        raise TimbrelError(
            f"scale is a key such as 'F# minor', notes such as 'C,D,E,G,A', or chromatic, and not {name!r}."
        )

    def snapped(self, hz: np.ndarray, period: float) -> np.ndarray:
        """A contour (T,) of frames `period` seconds apart, with A at 440 Hz."""
        pitch = 12 * np.log2(hz / 440) + 9
        held = median_filter(pitch, window_frames(_NOTE_SECONDS, period), mode="nearest")
        ways = (np.array(self.notes) - held[:, None] + 6) % 12 - 6
        notes = held + np.take_along_axis(ways, np.abs(ways).argmin(axis=1)[:, None], axis=1)[:, 0]
        glided = uniform_filter1d(notes, window_frames(_GLIDE_SECONDS, period))
        return hz * 2 ** (self.strength * (glided - pitch) / 12)


def _note(match: re.Match[str]) -> int:
    return (_NOTES[match[1]] + _ACCIDENTALS[match[2]]) % 12


def checked_formant(semitones: object) -> float:
    if not isinstance(semitones, Real) or not abs(float(semitones)) <= _MOST_FORMANT_SEMITONES:
        raise TimbrelError(
            f"formant is up to {_MOST_FORMANT_SEMITONES} semitones, such as -1.5, and not {semitones!r}."
        )
    return float(semitones)


def with_formants_moved(wave: np.ndarray, rate: int, hz: np.ndarray, semitones: float) -> np.ndarray:
    """Samples (N,), whose F0 contour `hz` (T,) stays. It works on the waveform, and so with every decoder."""
    size = 2 ** round(np.log2(_ENVELOPE_SECONDS * rate) + 0.4)
    window = torch.hann_window(size)
    spectrum = torch.stft(torch.from_numpy(wave), size, window=window, pad_mode="constant", return_complex=True).T
    f0 = torch.tensor(np.interp(np.linspace(0, len(hz) - 1, len(spectrum)), np.arange(len(hz)), hz))
    quefrency = torch.minimum(torch.arange(size), size - torch.arange(size))
    is_envelope = quefrency < rate / 2 / f0.clamp_min(_DETAIL_HZ)[:, None]
    envelope = magnitude = (spectrum.abs() + 1e-5).log()
    for _ in range(_ENVELOPE_ROUNDS):  # until it rests on the harmonics
        envelope = torch.fft.rfft(torch.fft.irfft(magnitude.maximum(envelope)) * is_envelope).real
    places = (torch.arange(spectrum.size(1)) / 2 ** (semitones / 12)).clamp_max(spectrum.size(1) - 1.001)
    wanted = envelope[:, places.long()].lerp(envelope[:, places.long() + 1], places.frac())
    moved = spectrum * (wanted - envelope).clamp_max(_MOST_GAIN).exp()
    return torch.istft(moved.T, size, window=window, length=len(wave)).numpy()
