"""The one description of the mel spectrogram, shared by features, losses and the vocoder."""

import warnings
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from util.audio.features import FrameClock
from util.config.settings import Settings

# Slaney's mel scale is linear up to the knee and logarithmic above it.
_KNEE_HZ, _KNEE_MEL, _MELS_PER_LOG_HZ = 1000.0, 15.0, 27 / np.log(6.4)


@dataclass(frozen=True)
class _Convention:
    """The ways in which toolkits differ in computing a spectrogram of the same sizes."""

    reflects: bool = False  # the audio is mirrored at its ends, where otherwise there is silence
    is_shifted: bool = False  # frame t is centred half a hop after sample t * hop_length
    peak: float | None = None  # to which the whole recording is scaled first
    added_power: float = 1e-12  # under the root; it keeps the gradient finite in silence
    log_ceiling: float | None = None
    is_htk: bool = False  # the filters are on HTK's mel scale and peak at 1, where Slaney's have equal areas


_CONVENTIONS = {
    "timbrel": _Convention(),
    # These are EasyVC's, named after its feature folders.
    "mel": _Convention(reflects=True, added_power=0.0),
    "ppgvc_mel": _Convention(reflects=True, is_shifted=True, peak=0.95, added_power=1e-9, log_ceiling=2.5),
    "bigvgan_mel": _Convention(reflects=True, is_shifted=True, peak=0.95, added_power=1e-9),
    "vits_spec": _Convention(reflects=True, is_shifted=True, added_power=1e-6),
    # These belong to published vocoders. BigVGAN has HiFi-GAN's.
    "hifigan": _Convention(reflects=True, is_shifted=True, added_power=1e-9),
    "speecht5": _Convention(reflects=True, added_power=0.0),
    "vocos": _Convention(reflects=True, added_power=0.0, is_htk=True),
    "vocos_same": _Convention(reflects=True, is_shifted=True, added_power=0.0, is_htk=True),
}
# The others scale by the whole recording, add a frame or have no gradient in silence, so they cannot describe a slice
# of a waveform to a loss.
WAVEFORM_CONVENTIONS = ("timbrel", "vits_spec", "hifigan")


class Spectrum(Settings):
    """The settings of a mel spectrogram: Hann-windowed magnitudes through mel filters, as natural logarithms.

    Unless `convention` says otherwise, the filters are Slaney's, and frame t is centred on sample t * hop_length, with
    silence beyond both ends.
    """

    # The limits keep an untrusted file from asking for filters of any size.
    sample_rate: Annotated[PositiveInt, Field(le=384_000)] = 16000
    hop_length: PositiveInt = 160
    win_length: PositiveInt = 640
    n_fft: Annotated[PositiveInt, Field(le=16384)] = 1024
    n_mels: Annotated[PositiveInt, Field(le=1024)] = 80
    fmin: NonNegativeFloat = 0.0
    fmax: PositiveFloat | None = None  # None is half the sample rate
    log_floor: PositiveFloat = 1e-5
    convention: Literal[
        "timbrel", "mel", "ppgvc_mel", "bigvgan_mel", "vits_spec", "hifigan", "speecht5", "vocos", "vocos_same"
    ] = "timbrel"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 2 * self.hop_length <= self.win_length <= self.n_fft or self.n_fft % 2:
            raise ValueError("it needs 2 * hop_length <= win_length <= n_fft, and an even n_fft.")
        if not self.fmin < self.top_hz <= self.sample_rate / 2:
            raise ValueError("it needs fmin < fmax <= sample_rate / 2.")
        if not self.mel_filters().any(dim=0).all():
            raise ValueError("some mel bands would be empty. Lower n_mels or raise n_fft.")
        return self

    @property
    def top_hz(self) -> float:
        return self.fmax or self.sample_rate / 2

    @property
    def bins(self) -> int:
        return self.n_fft // 2 + 1

    @property
    def clock(self) -> FrameClock:
        return FrameClock(self.hop_length / self.sample_rate, self.first_centre / self.sample_rate)

    @property
    def first_centre(self) -> int:
        """The sample on which frame 0 is centred."""
        return self.hop_length // 2 if _CONVENTIONS[self.convention].is_shifted else 0

    @property
    def framing(self) -> list[int | str]:
        """The settings that decide the frames' times and number, for the cache key of a feature on those frames."""
        grid: list[int | str] = [self.sample_rate, self.hop_length]
        return grid if self.convention == "timbrel" else [*grid, self.convention]

    def frame_count(self, samples: int) -> int:
        convention = _CONVENTIONS[self.convention]
        if convention.is_shifted:
            return max(1, samples // self.hop_length)
        return samples // self.hop_length + 1 if convention.reflects else -(-samples // self.hop_length)

    def mel_filters(self) -> Tensor:
        """Return the filterbank (bins, n_mels)."""
        norm, scale = (None, "htk") if _CONVENTIONS[self.convention].is_htk else ("slaney", "slaney")
        with warnings.catch_warnings(action="ignore"):  # empty bands are refused above, in our own words
            return melscale_fbanks(self.bins, self.fmin, self.top_hz, self.n_mels, self.sample_rate, norm, scale)

    def mel_of_noise(self) -> Tensor:
        """Return the mean mel magnitudes (n_mels,) of white noise with an RMS of 1."""
        return self.mel_filters().sum(dim=0) * float(np.sqrt(np.pi / 4 * 3 / 8 * self.win_length))

    def band_at(self, hz: np.ndarray) -> np.ndarray:
        """Return each frequency's fractional band index, which is linear on the mel scale."""
        mel = _htk_mel if _CONVENTIONS[self.convention].is_htk else _slaney_mel
        low, high = mel(np.array([self.fmin, self.top_hz]))
        return (mel(hz) - low) / (high - low) * (self.n_mels + 1) - 1

    def centroid_at(self, hz: np.ndarray) -> np.ndarray:
        """Return each frequency's fractional band index, interpolated in Hz between the mel filters' centroids."""
        filters = self.mel_filters().numpy()
        centroids = np.fft.rfftfreq(self.n_fft, 1 / self.sample_rate) @ filters / filters.sum(axis=0)
        return np.interp(hz, centroids, np.arange(self.n_mels))

    def band_hz(self) -> Tensor:
        """Return the centre frequencies (n_mels,) of the mel bands."""
        hz = np.linspace(0, self.top_hz, 4096)
        return torch.tensor(np.interp(np.arange(self.n_mels), self.band_at(hz), hz), dtype=torch.float32)

    def differences(self, vocoders: "Spectrum") -> list[str]:
        """Describe each setting in which these differ from a vocoder's, in one line each."""
        ours, theirs = ({**one.model_dump(), "fmax": one.top_hz} for one in (self, vocoders))
        # Scaling a recording first gives the spectrogram of a louder recording, which a vocoder can take.
        if replace(_CONVENTIONS[self.convention], peak=None) == replace(_CONVENTIONS[vocoders.convention], peak=None):
            del ours["convention"]
        return [f"{key}: {own}, where the vocoder has {theirs[key]}" for key, own in ours.items() if own != theirs[key]]


def _htk_mel(hz: np.ndarray) -> np.ndarray:
    return 2595 * np.log10(1 + hz / 700)


def _slaney_mel(hz: np.ndarray) -> np.ndarray:
    above_knee = _KNEE_MEL + _MELS_PER_LOG_HZ * np.log(np.maximum(hz, _KNEE_HZ) / _KNEE_HZ)
    return np.where(hz < _KNEE_HZ, hz * _KNEE_MEL / _KNEE_HZ, above_knee)


class Spectrogram(nn.Module):
    """Computes what a Spectrum describes, differentiably and always in float32.

    In a padded batch, `mask` (B, T, 1) marks each item's frames, so that a reflection starts at the item's own end.
    """

    window: Tensor
    filters: Tensor

    def __init__(self, spectrum: Spectrum) -> None:
        super().__init__()
        self.spectrum, self._convention = spectrum, _CONVENTIONS[spectrum.convention]
        self.register_buffer("window", torch.hann_window(spectrum.win_length), persistent=False)
        self.register_buffer("filters", spectrum.mel_filters(), persistent=False)

    def stft(self, wave: Tensor, mask: Tensor | None = None) -> Tensor:
        """Transform samples (B, N) into complex frames (B, T, bins), where T is `frame_count(N)`."""
        spectrum, reflects = self.spectrum, self._convention.reflects
        frames = torch.stft(
            (self._reflected(wave, mask) if reflects else wave).float(),
            spectrum.n_fft,
            spectrum.hop_length,
            spectrum.win_length,
            self.window,
            center=not reflects,
            pad_mode="constant",
            return_complex=True,
        )
        return frames.transpose(1, 2)[:, : spectrum.frame_count(wave.size(1))]

    def magnitude(self, wave: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the STFT magnitudes (B, T, bins) of samples (B, N)."""
        if (peak := self._convention.peak) is not None:
            wave = wave * (peak / wave.abs().amax(dim=1, keepdim=True).clamp_min(1e-9))
        frames = self.stft(wave, mask)
        return (frames.real.square() + frames.imag.square() + self._convention.added_power).sqrt()

    def log(self, magnitude: Tensor) -> Tensor:
        logarithm, ceiling = magnitude.clamp_min(self.spectrum.log_floor).log(), self._convention.log_ceiling
        return logarithm if ceiling is None else logarithm.clamp_max(ceiling)

    def log_mel(self, wave: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the log-mel spectrogram (B, T, n_mels) of samples (B, N)."""
        with torch.autocast(wave.device.type, enabled=False):
            return self.log(self.magnitude(wave, mask) @ self.filters)

    def _reflected(self, wave: Tensor, mask: Tensor | None) -> Tensor:
        """Pad the samples by reflection. Unlike torch's padding, this takes audio that is shorter than a window."""
        spectrum, (rows, samples) = self.spectrum, wave.shape
        lengths = (
            torch.full((rows, 1), samples, device=wave.device)
            if mask is None
            else mask.sum(dim=1) * spectrum.hop_length
        )
        period = (2 * lengths - 2).clamp_min(1)
        covered = (spectrum.frame_count(samples) - 1) * spectrum.hop_length + spectrum.n_fft
        places = (torch.arange(covered, device=wave.device) + spectrum.first_centre - spectrum.n_fft // 2) % period
        return wave.gather(1, torch.minimum(places, period - places))


def overlap_add(frames: Tensor, hop: int) -> Tensor:
    """Sum frames (B, T, size) that start `hop` samples apart into samples (B, (T - 1) * hop + size)."""
    (_, count, size), spare = frames.shape, -frames.size(2) % hop
    parts = (nn.functional.pad(frames, (0, spare)) if spare else frames).unflatten(2, (-1, hop)).unbind(2)
    # Shifted sums are much quicker than `fold` on a CPU.
    first, *others = (nn.functional.pad(part, (0, 0, late, len(parts) - 1 - late)) for late, part in enumerate(parts))
    return sum(others, first).flatten(1)[:, : (count - 1) * hop + size]
