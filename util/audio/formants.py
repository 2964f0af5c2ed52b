"""Estimating the spectral envelope, and shifting the formants apart from the pitch."""

import math

import numpy as np
import torch
from torch import Tensor

_WINDOW_SECONDS = 0.032  # it is rounded to a power of two, mostly upward
_LEAST_F0 = 200.0  # the envelope follows nothing finer than the harmonics of this F0
_MAX_LOG_GAIN = 3.0  # where a band is empty, more would only raise its noise


class SpectralEnvelope:
    """The smooth part of log magnitudes (..., T, bins), as the cepstral coefficients below `order`.

    `order` is one number, or one for each frame (T, 1). With several `rounds` this is the "true envelope", which
    rests on the harmonics however deep the valleys between them are.
    """

    def __init__(self, log_magnitude: Tensor, order: Tensor | int, rounds: int = 1) -> None:
        self._top, device = log_magnitude.size(-1) - 1, log_magnitude.device
        self._orders = torch.arange(math.ceil(torch.as_tensor(order).max()), device=device)
        self.bins = torch.arange(self._top + 1, device=device)
        cosines = self._cosines(self.bins)
        # This is the inverse FFT of a real, even spectrum, in which all but the outermost terms occur twice.
        to_cepstrum = cosines.T * (2 - (self.bins[:, None] % self._top == 0).float()) / (2 * self._top)
        lifter = (self._orders < order) * (2 - (self._orders == 0).float())
        self._cepstrum = log_magnitude @ to_cepstrum * lifter
        for _ in range(rounds - 1):
            self._cepstrum = log_magnitude.maximum(self._cepstrum @ cosines) @ to_cepstrum * lifter

    def at(self, places: Tensor) -> Tensor:
        """Return the log magnitudes (..., T, N) at the fractional bins `places` (..., N)."""
        return self._cepstrum @ self._cosines(places)

    def stretched(self, ratio: Tensor | float = 1.0) -> Tensor:
        """Return the log magnitudes (..., T, bins) with every formant moved to `ratio` times its frequency."""
        return self.at((self.bins / ratio).clamp_max(self._top))

    def _cosines(self, places: Tensor) -> Tensor:
        return (math.pi / self._top * self._orders[:, None] * places[..., None, :]).cos()


def shift_formants(
    wave: np.ndarray, rate: int, ratio: float, f0: np.ndarray, original: np.ndarray | None = None, rounds: int = 6
) -> np.ndarray:
    """Multiply the formant frequencies of `wave` (N,) by `ratio`, and keep its pitch and timing.

    `f0` is a contour in Hz, of any frame rate, that keeps the envelope from following the harmonics. If `wave` has
    been pitch-shifted, give the `original` (N,) too, whose formants are then the ones that are shifted.
    """
    size = 2 ** round(np.log2(_WINDOW_SECONDS * rate) + 0.4)
    window = torch.hann_window(size)

    def analysed(samples: np.ndarray) -> tuple[Tensor, SpectralEnvelope]:
        frames = torch.stft(torch.from_numpy(samples), size, window=window, pad_mode="constant", return_complex=True).T
        hz = torch.tensor(np.interp(np.linspace(0, len(f0) - 1, len(frames)), np.arange(len(f0)), f0))
        order = rate / 2 / hz.clamp_min(_LEAST_F0)[:, None]
        return frames, SpectralEnvelope((frames.abs() + 1e-5).log(), order, rounds)

    spectrum, present = analysed(wave)
    wanted = present if original is None else analysed(original)[1]
    gain = (wanted.stretched(ratio) - present.stretched()).clamp_max(_MAX_LOG_GAIN).exp()
    return torch.istft((spectrum * gain).T, size, window=window, length=len(wave)).numpy()


def shift_spectrogram(log_magnitude: Tensor, pitch: Tensor, formants: Tensor, order: int) -> Tensor:
    """Stretch the harmonics and the envelope of log magnitudes (B, T, bins), each by its own ratio (B, 1)."""
    envelope, top = SpectralEnvelope(log_magnitude, order), log_magnitude.size(2) - 1
    places = top - (top - envelope.bins / pitch % (2 * top)).abs()  # past the top, the spectrum is mirrored
    below = places.long().clamp_max(top - 1)
    lower, upper = (log_magnitude.gather(2, index[:, None].expand_as(log_magnitude)) for index in (below, below + 1))
    stretched = lower.lerp_(upper, (places - below)[:, None])
    return stretched.sub_(envelope.at(places)).add_(envelope.stretched(formants))
