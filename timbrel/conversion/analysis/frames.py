"""The STFT and the interpolation that the analyses share."""

import numpy as np

from util.audio.features import FrameClock


def stft(waves: np.ndarray, size: int, hop: int) -> np.ndarray:
    """Transform samples (..., N) to spectra (..., frames, size // 2 + 1), under a Hann window and without padding."""
    frames = np.lib.stride_tricks.sliding_window_view(waves, size, axis=-1)[..., ::hop, :]
    return np.fft.rfft(frames * np.hanning(size).astype(np.float32))


def interpolate(values: np.ndarray, clock: FrameClock, times: np.ndarray) -> np.ndarray:
    """Interpolate frames (T, ...) on `clock` linearly at `times` (N,) in seconds. The end frames hold beyond."""
    positions = clock.positions(times).clip(0, len(values) - 1)
    before = positions.astype(int)
    after, share = np.minimum(before + 1, len(values) - 1), (positions % 1).astype(np.float32)
    return values[before] + share.reshape(-1, *[1] * (values.ndim - 1)) * (values[after] - values[before])
