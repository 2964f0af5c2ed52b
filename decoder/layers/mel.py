"""Standardising a mel spectrogram, and the smooth prior around which a diffusion or flow model works."""

from torch import Tensor, nn

from decoder.base import Setup
from decoder.layers.masking import frame_l2
from decoder.layers.transformer import Transformer, TransformerSettings

# About how far real log-mel lies from a trained prior's mean. Only the scaling of the networks depends on it.
PRIOR_SPREAD = 0.5


class MelScale(nn.Module):
    """Standardises log-mel frames (B, T, n_mels) by the training set's statistics, and restores them."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.register_buffer("mean", setup.mel_mean.clone())
        self.register_buffer("deviation", setup.mel_deviation.clone())

    def standardise(self, log_mel: Tensor) -> Tensor:
        return (log_mel - self.mean) / self.deviation

    def restore(self, standardised: Tensor) -> Tensor:
        return self.mean + self.deviation * standardised


class MelPrior(nn.Module):
    """Predicts the mean log-mel. Without an `encoder`, that is a linear function of the frames."""

    def __init__(self, width: int, encoder: TransformerSettings | None, setup: Setup) -> None:
        super().__init__()
        self.encoder = None if encoder is None else Transformer(width, encoder, setup.speaker_dim)
        self.to_mel = nn.Linear(width, setup.spectrum.n_mels)
        self.scale = MelScale(setup)

    def forward(self, frames: Tensor, mask: Tensor, speaker: Tensor) -> tuple[Tensor, Tensor]:
        """Encode the conditioning, and return those frames (B, T, width) and the mean log-mel (B, T, n_mels)."""
        if self.encoder is not None:
            frames = self.encoder(frames, mask, speaker)
        return frames, self.scale.restore(self.to_mel(frames))


def prior_loss(mean: Tensor, log_mel: Tensor, mask: Tensor) -> Tensor:
    """Return the negative log-likelihood under N(mean, 1) less its constant, as a mean over bands and a sum over T."""
    return frame_l2(mean, log_mel, mask) / 2
