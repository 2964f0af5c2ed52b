"""A first, smooth guess at the spectrum, around which a diffusion or a flow supplies the detail."""

from torch import Tensor, nn

from decoder.base import Setup
from decoder.layers.masking import frame_l2
from decoder.layers.mel_scale import MelScale
from decoder.layers.transformer import Transformer, TransformerSettings

# About how far real log-mel lies from a trained prior's mean. Only the scaling of the networks depends on it.
PRIOR_SPREAD = 0.5


class MelPrior(nn.Module):
    """Without an `encoder`, the mean is a linear function of the frames."""

    def __init__(self, width: int, encoder: TransformerSettings | None, setup: Setup) -> None:
        super().__init__()
        self.encoder = None if encoder is None else Transformer(width, encoder, setup.speaker_dim)
        self.to_mel = nn.Linear(width, setup.spectrum.n_mels)
        self.scale = MelScale(setup)

    def forward(self, frames: Tensor, mask: Tensor, speaker: Tensor) -> tuple[Tensor, Tensor]:
        """From the conditioning's frames: encoded frames (B, T, width) and the mean log-mel (B, T, n_mels)."""
        if self.encoder is not None:
            frames = self.encoder(frames, mask, speaker)
        return frames, self.scale.restore(self.to_mel(frames))


def prior_loss(mean: Tensor, log_mel: Tensor, mask: Tensor) -> Tensor:
    """The negative log-likelihood under N(mean, 1) less its constant, averaged over bands and summed over frames."""
    return frame_l2(mean, log_mel, mask) / 2
