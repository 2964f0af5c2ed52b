"""Telling a voice from music and machines, with Silero's voice activity model and the F0 contour."""

from functools import cache
from typing import Any

import numpy as np
from scipy.ndimage import find_objects, label, median_filter, minimum_filter1d, uniform_filter1d

from util.audio.core import RATE, active_power
from util.audio.features import PITCH, VOICED
from util.audio.vad import widened, window_frames
from util.pretrained import packaged_weights

_FRAME, _CONTEXT = 512, 64  # Silero's, in samples
_FFT, _HOP, _TOP_BIN = 2048, 512, 384  # up to 3 kHz
_HELD_FRAMES, _PEAK_BINS, _PEAK = 13, 25, 8.0
_SURE, _LIKELY, _SURE_SECONDS = 0.5, 0.15, 0.1  # music gets short bursts of a high probability
_MOVE_SECONDS, _SUNG_SECONDS, _LEAST_CENTS = 0.05, 0.5, 18.0  # most instruments and all machines hold a pitch stiller
_STILL_CENTS, _AUDIBLE = 5.0, 0.03  # the second is a share of the recording's power
_MARGIN_SECONDS = 0.3
_LONGEST_LAUGH_SECONDS = 2.5  # the model may miss a laugh or a sigh, which are shorter than music and machines


@cache
def _silero() -> Any:
    import onnxruntime

    path, _ = packaged_weights("silero_vad", "data/silero_vad_16k_sequence.onnx", "silero-vad")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def speech_chances(wave: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The probability of speech at each of `times`, in seconds into the samples (N,) at 16 kHz."""
    padded = np.pad(wave, (_CONTEXT, -len(wave) % _FRAME))
    frames = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT + _FRAME)[::_FRAME].copy()
    state = np.zeros((1, 1, 128), np.float32)
    chances = _silero().run(None, {"input": frames, "h": state, "c": state})[0].ravel()
    return np.interp(times, (np.arange(len(chances)) + 0.5) * _FRAME / RATE, chances)


def without_background(
    sound: np.ndarray, power: np.ndarray, chances: np.ndarray, prosody: np.ndarray, period: float
) -> np.ndarray:
    """The frames of `sound` (T,), but for long stretches in which nobody speaks or sings."""
    cents, later = 1200 * np.log2(prosody[:, PITCH]), round(_MOVE_SECONDS / period)
    moves = np.abs(np.roll(cents, later) - cents) * prosody[:, VOICED]
    is_sure = minimum_filter1d(chances, window_frames(_SURE_SECONDS, period), mode="nearest") > _SURE
    is_still, is_spoken = (prosody[:, VOICED] > 0) & (moves < _STILL_CENTS), np.zeros(len(sound), bool)
    for (run,) in find_objects(label(chances > _LIKELY)[0]):
        # The model takes the onset of a steady tone for a vowel.
        is_spoken[run] = is_sure[run].any() and is_still[run].mean() < 0.6
    is_sung = median_filter(moves, window_frames(_SUNG_SECONDS, period)) > _LEAST_CENTS
    is_sung &= uniform_filter1d(prosody[:, VOICED], window_frames(_SUNG_SECONDS, period)) > 0.9
    is_voice = widened(is_spoken | is_sung, _MARGIN_SECONDS, period)
    kept, audible = sound.copy(), sound | (power > _AUDIBLE * active_power(power))
    # A drum or a keyboard leaves gaps, and is one stretch all the same.
    for (stretch,) in find_objects(label(widened(audible, _MARGIN_SECONDS, period) & ~is_voice)[0]):
        if np.ptp(np.flatnonzero(audible[stretch]) if audible[stretch].any() else 0) * period > _LONGEST_LAUGH_SECONDS:
            kept[stretch] = False
    return kept


def held_tones(wave: np.ndarray, prosody: np.ndarray, period: float) -> np.ndarray:
    """The power in each frame (T,) of tones that last, come and go, and are no harmonics of the tracked F0."""
    times = np.arange(len(prosody)) * period
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, _FFT // 2), _FFT)[::_HOP]
    window, own_times = np.hanning(_FFT).astype(np.float32), np.arange(len(frames)) * _HOP / RATE
    power = np.abs(np.fft.rfft(frames * window)[:, :_TOP_BIN]) ** 2 * (2 / _FFT / np.square(window).sum())
    hz, f0 = np.arange(_TOP_BIN) * RATE / _FFT, np.interp(own_times, times, prosody[:, PITCH])[:, None]
    is_own = np.abs((hz + f0 / 2) % f0 - f0 / 2) < 16 + 0.015 * hz
    is_own &= np.interp(own_times, times, widened(prosody[:, VOICED], 0.06, period))[:, None] > 0
    held = minimum_filter1d(power, _HELD_FRAMES, axis=0)
    floor = uniform_filter1d(np.log(held + 1e-20), _PEAK_BINS, axis=1)
    # A hum is always there.
    is_tone = (held > _PEAK * np.exp(floor)) & (held > _PEAK * np.percentile(power, 20, axis=0)) & ~is_own
    return np.interp(times, own_times, (held * is_tone).sum(axis=1))
