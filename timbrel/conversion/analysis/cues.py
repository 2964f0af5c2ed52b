"""Cues that tell a voice from music in each frame: Silero's speech probability, and how the partials behave."""

from functools import cache
from typing import Any

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from util.audio.core import RATE, SPEECH_LEVEL, Audio
from util.audio.features import PITCH, VOICED, FrameClock
from util.audio.vad import widened
from util.pretrained import packaged_weights

CUES = np.dtype(
    [
        ("speech", np.float32),  # Silero's probability
        ("tones", np.float32),  # the power of held tones that are no harmonics of the tracked F0
        ("wavers", bool),  # the harmonics move together, as they do in even the steadiest sung note
        ("is_vowel", bool),  # one harmonic series sounds alone, and it has formants
        ("is_chord", bool),  # several partials stand still, and are no harmonics of the tracked F0
    ]
)

_FRAME, _CONTEXT = 512, 64  # Silero's, in samples
_LEVEL_SECONDS, _GAIN_FRAMES, _MOST_GAIN = 0.5, 9, 100.0
_TONE_FFT, _TONE_HOP, _TONE_BINS = 2048, 512, 384  # up to 3 kHz
_HELD_FRAMES, _TONE_FLOOR_BINS, _TONE_PEAK = 13, 25, 8.0
_FFT, _HOP, _BINS, _HARMONICS = 1024, 320, 256, 12  # up to 4 kHz
_FLOOR_BINS, _PEAK, _RANGE = 15, 1.1, 4.5  # a partial is 10 dB over its neighbours, and within 39 dB of the strongest
_LAG, _LEAST_CENTS, _MOST_CENTS, _DISAGREEMENT = 2, 3.0, 300.0, 0.6
_HUM_PERCENTILE = 20  # a hum is always there, so a note must rise above it
_CHORD_LAG, _CHORD_PARTIALS = 3, 2
_ALONE, _FORMANT = 0.9, 1.25  # a share of the partials' amplitude; a harmonic's amplitude over that of a lower one


def measure_cues(audio: Audio, prosody: np.ndarray, clock: FrameClock) -> np.ndarray:
    """Measure the CUES (T,) of `audio` at the frames of its `prosody` (T, 3)."""
    wave, times = audio.at_rate(RATE), clock.times(0, len(prosody))
    cues = np.empty(len(times), CUES)
    cues["speech"], cues["tones"] = _speech_probabilities(_levelled(wave), times), _held_tones(wave, prosody, times)
    cues["wavers"], cues["is_vowel"], cues["is_chord"] = _harmonic_cues(wave, prosody, times)
    return cues


def _speech_probabilities(wave: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Run Silero VAD on samples (N,) at 16 kHz, and return its output at `times` in seconds."""
    padded = np.pad(wave, (_CONTEXT, -len(wave) % _FRAME))
    frames = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT + _FRAME)[::_FRAME].copy()
    state = np.zeros((1, 1, 128), np.float32)
    probabilities = _silero().run(None, {"input": frames, "h": state, "c": state})[0].ravel()
    return np.interp(times, (np.arange(len(probabilities)) + 0.5) * _FRAME / RATE, probabilities)


def _levelled(wave: np.ndarray) -> np.ndarray:
    """Bring each phrase to the same level, since Silero misses a talker who is much fainter than the others."""
    power = np.square(np.pad(wave, (0, -len(wave) % _FRAME))).reshape(-1, _FRAME).mean(axis=1)
    peaks = widened(power, _LEVEL_SECONDS, _FRAME / RATE) + _MOST_GAIN**-2 * power.max() + 1e-20
    gain = np.exp(uniform_filter1d(np.log(2 * SPEECH_LEVEL / np.sqrt(peaks)), _GAIN_FRAMES))
    return wave * np.repeat(gain, _FRAME)[: len(wave)].astype(np.float32)


@cache
def _silero() -> Any:
    import onnxruntime

    path, _ = packaged_weights("silero_vad", "data/silero_vad_16k_sequence.onnx", "silero-vad")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _spectrogram(wave: np.ndarray, size: int, hop: int, bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the power (F, bins) of the lowest bins, the seconds of its frames and the Hz of its bins."""
    window_power = np.square(np.hanning(size).astype(np.float32)).sum()
    power = np.abs(stft(np.pad(wave, size // 2), size, hop)[:, :bins]) ** 2 * (2 / size / window_power)
    return power, np.arange(len(power)) * hop / RATE, np.arange(bins) * RATE / size


def _held_tones(wave: np.ndarray, prosody: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Measure the power (T,) of steady tones that are neither a constant hum nor harmonics of the tracked F0."""
    power, own_times, hz = _spectrogram(wave, _TONE_FFT, _TONE_HOP, _TONE_BINS)
    f0, period = np.interp(own_times, times, prosody[:, PITCH])[:, None], _TONE_HOP / RATE
    is_own = np.abs((hz + f0 / 2) % f0 - f0 / 2) < 16 + 0.015 * hz
    is_own &= widened(np.interp(own_times, times, prosody[:, VOICED]), 0.06, period)[:, None] > 0
    held = minimum_filter1d(power, _HELD_FRAMES, axis=0)
    floor = uniform_filter1d(np.log(held + 1e-20), _TONE_FLOOR_BINS, axis=1)
    is_tone = (
        (held > _TONE_PEAK * np.exp(floor))
        & (held > _TONE_PEAK * np.percentile(power, _HUM_PERCENTILE, axis=0))
        & ~is_own
    )
    return np.interp(times, own_times, (held * is_tone).sum(axis=1))


def _harmonic_cues(wave: np.ndarray, prosody: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    """Find the cues `wavers`, `is_vowel` and `is_chord`, each (T,), from the partials.

    The F0 contour cannot show a waver, since a tracker also wavers between the notes of a chord.
    """
    power, own_times, _ = _spectrogram(wave, _FFT, _HOP, _BINS)
    frame, hz, amplitude = _partials(np.log(power + 1e-24) / 2)
    f0, voiced = (np.interp(own_times, times, prosody[:, column])[frame] for column in (PITCH, VOICED))
    number = np.round(hz / f0).astype(int)
    is_own = (voiced > 0.5) & (number > 0) & (np.abs(hz - number * f0) < np.minimum(4 + 0.025 * hz, f0 / 5))
    own, total = (np.bincount(frame, one, len(power)) for one in (amplitude * is_own, amplitude))

    low = is_own & (number <= _HARMONICS)
    cents, levels = np.full((2, len(power), _HARMONICS), np.nan)
    cents[frame[low], number[low] - 1], levels[frame[low], number[low] - 1] = 1200 * np.log2(hz[low]), amplitude[low]
    moves = cents - np.roll(cents, _LAG, axis=0)
    moves = np.ma.masked_where(~(np.abs(moves) < _MOST_CENTS), moves)
    odd, even = (np.ma.median(moves[:, first::2], axis=1).filled(np.nan) for first in (0, 1))
    move = np.abs(odd + even) / 2
    wavers = (move > _LEAST_CENTS) & (np.abs(odd - even) < _DISAGREEMENT * move) & (moves.count(axis=1) >= 3)
    # The harmonics of a buzzer or a motor only fall, and the F0 that is tracked in a chord is often missing.
    has_formants = (levels > _FORMANT * np.fmin.accumulate(levels, axis=1)).any(axis=1) & (levels[:, 0] > 0)
    others = np.zeros((len(power), _BINS), bool)
    others[frame[~is_own], np.round(hz[~is_own] * _FFT / RATE).astype(int)] = True
    others &= power > _TONE_PEAK * np.percentile(power, _HUM_PERCENTILE, axis=0)
    is_chord = (others & np.roll(others, _CHORD_LAG, axis=0)).sum(axis=1) >= _CHORD_PARTIALS
    nearest = np.round(times * RATE / _HOP).astype(int).clip(0, len(power) - 1)
    return [one[nearest] for one in (wavers, has_formants & (own > _ALONE * total), is_chord)]


def _partials(level: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the frame, Hz and amplitude of each clear peak in a spectrogram (F, bins) of ln amplitude."""
    below, above = np.roll(level, 1, axis=1), np.roll(level, -1, axis=1)
    floor = np.maximum(uniform_filter1d(level, _FLOOR_BINS, axis=1) + _PEAK, level.max(axis=1, keepdims=True) - _RANGE)
    is_peak = (level > below) & (level >= above) & (level > floor)
    is_peak[:, :3] = is_peak[:, -1] = False
    (frame, place), below, peak, above = np.nonzero(is_peak), below[is_peak], level[is_peak], above[is_peak]
    between = (below - above) / np.minimum(below - 2 * peak + above, -1e-6) / 2  # the top of a parabola
    return frame, (place + between) * RATE / _FFT, np.exp(peak)


def stft(waves: np.ndarray, size: int, hop: int) -> np.ndarray:
    """Transform samples (..., N) to spectra (..., frames, size // 2 + 1), under a Hann window and without padding."""
    frames = np.lib.stride_tricks.sliding_window_view(waves, size, axis=-1)[..., ::hop, :]
    return np.fft.rfft(frames * np.hanning(size).astype(np.float32))
