"""The student's input in training: the same words at another speed, in another voice, with parts masked."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor, nn

from decoder.conditioning import align
from decoder.layers.masking import masked, sample_mask
from model.recognizer.settings import AugmentationSettings
from util.audio.core import SPEECH_LEVEL
from util.audio.formants import shift_spectrogram
from util.audio.spectrum import Spectrogram, Spectrum
from util.batch import Batch

_ENVELOPE_SECONDS = 0.0016  # of the cepstrum: below the period of any speaking voice
_NEPERS_PER_DB = math.log(10) / 20
_COLOURING_TERMS = 4
_SNR_DB = (10.0, 40.0)
_TIME_MASK_FRAMES = 7


@dataclass(frozen=True)
class Augmented:
    """A batch's log-mel spectrograms after augmentation, whose lengths the change of speed has altered."""

    log_mel: Tensor  # (B, T', n_mels)
    mask: Tensor
    lengths: list[int]
    speeds: Tensor  # (B, 1): frame t is the batch's frame t * speed

    @classmethod
    def unchanged(cls, batch: Batch) -> "Augmented":
        return cls(batch.mel, batch.mask, list(batch.lengths), batch.mel.new_ones(len(batch.mel), 1))


class Augmentation(nn.Module):
    """Augments spectrograms, on which a shift of pitch keeps the timing and costs little beside the network."""

    mel_mean: Tensor

    def __init__(self, settings: AugmentationSettings, spectrum: Spectrum, mel_mean: Tensor) -> None:
        super().__init__()
        self.settings, self.spectrum, self.spectrogram = settings, spectrum, Spectrogram(spectrum)
        self.register_buffer("mel_mean", mel_mean.clone(), persistent=False)
        self._white = SPEECH_LEVEL * spectrum.mel_of_noise()

    @torch.no_grad()
    def forward(self, batch: Batch) -> Augmented:
        settings, device = self.settings, batch.mask.device
        with torch.autocast(device.type, enabled=False):
            wave = masked(batch.wave, sample_mask(batch.mask, self.spectrum.hop_length))
            speeds = settings.speed ** _signed(batch, "speed")
            # Pitch and formants mostly go together, as between men and women. A change of speed shifts both.
            size = _signed(batch, "size")
            pitch, formants = ((0.7 * size + 0.5 * _signed(batch, name)).clamp(-1, 1) for name in ("pitch", "formants"))
            ratios = speeds * 2 ** (settings.pitch / 12 * pitch), speeds * settings.formants**formants
            log_magnitude = self.spectrogram.log(self.spectrogram.magnitude(wave))
            order = round(_ENVELOPE_SECONDS * self.spectrum.sample_rate)
            mel = shift_spectrogram(log_magnitude, *ratios, order).exp_() @ self.spectrogram.filters
            log_mel = self.spectrogram.log(self._with_noise_and_filter(mel, batch))
            log_mel = torch.where(self._spec_augment_masks(batch), self.mel_mean, log_mel)

            lengths = [int((n - 1) / speed) + 1 for n, speed in zip(batch.lengths, speeds[:, 0].tolist(), strict=True)]
            frames = torch.arange(max(lengths), device=device)
            mask = (frames < torch.tensor(lengths, device=device)[:, None])[..., None]
            positions = (frames * speeds).minimum(batch.mask.sum(dim=1) - 1)
            return Augmented(align(log_mel, positions, mask), mask, lengths, speeds)

    def _with_noise_and_filter(self, mel: Tensor, batch: Batch) -> Tensor:
        settings = self.settings
        is_noisy = batch.uniform("noisy") < settings.noisy_share
        snr = _SNR_DB[0] + (_SNR_DB[1] - _SNR_DB[0]) * batch.uniform("snr")
        level = (is_noisy * (-_NEPERS_PER_DB * snr).exp())[:, None, None] * self._white.to(mel.device)
        noise = level * (self._random_response(batch, "noise", 12.0) + 0.3 * batch.noise(mel.size(2), "noise")).exp()
        return torch.hypot(mel, noise) * self._random_response(batch, "colouring", settings.colouring).exp()

    def _random_response(self, batch: Batch, purpose: str, db: float) -> Tensor:
        """Draw log gains (B, 1, n_mels) that are smooth over the bands and seldom go beyond `db`."""
        angles = torch.linspace(0, math.pi, self.spectrum.n_mels, device=batch.mask.device)
        terms = [_signed(batch, f"{purpose} {term}") * (term * angles).cos() for term in range(_COLOURING_TERMS)]
        return (db * _NEPERS_PER_DB / 2 * torch.stack(terms).sum(dim=0))[:, None]

    def _spec_augment_masks(self, batch: Batch) -> Tensor:
        """Draw SpecAugment's time and frequency masks (B, T, n_mels), which are True where a value is masked."""
        settings, n_mels = self.settings, self.spectrum.n_mels
        rate = settings.time_masks / _TIME_MASK_FRAMES
        centres = (batch.noise(1, "time masks") < (NormalDist().inv_cdf(rate) if rate else -math.inf)).float()
        is_masked = nn.functional.max_pool1d(centres.mT, _TIME_MASK_FRAMES, 1, _TIME_MASK_FRAMES // 2).mT > 0
        bands = torch.arange(n_mels, device=is_masked.device)
        for number in range(settings.band_masks):
            width = (batch.uniform(f"band width {number}") * (settings.band_mask_width + 1)).floor()[:, None, None]
            first = (batch.uniform(f"band {number}")[:, None, None] * (n_mels - width + 1)).floor()
            is_masked = is_masked | ((first <= bands) & (bands < first + width))
        return is_masked


def _signed(batch: Batch, purpose: str) -> Tensor:
    """Draw one uniform number in [-1, 1) for each item, as (B, 1)."""
    return 2 * batch.uniform(purpose)[:, None] - 1
