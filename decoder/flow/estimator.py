"""The network behind the flow's velocity."""

import torch
from torch import Tensor, nn

from decoder.flow.settings import EstimatorSettings
from decoder.layers.denoising import TimeEmbedding
from decoder.layers.transformer import Transformer

_TIME_SCALE = 100.0


class Estimator(nn.Module):
    """A transformer whose norms are scaled and shifted by the time and the speaker."""

    def __init__(self, n_mels: int, encoded_width: int, settings: EstimatorSettings, speaker_dim: int) -> None:
        super().__init__()
        self.start = nn.Linear(n_mels + encoded_width, settings.width)
        self.time = TimeEmbedding(settings.width, settings.width)
        self.transformer = Transformer(settings.width, settings, settings.width + speaker_dim)
        self.out = nn.Linear(settings.width, n_mels)
        nn.init.zeros_(self.out.weight)

    def forward(self, noisy: Tensor, encoded: Tensor, mask: Tensor, time: Tensor, speaker: Tensor) -> Tensor:
        """A point on the path (B, T, n_mels), the prior's frames and times (B,) to (B, T, n_mels)."""
        embedding = self.time(_TIME_SCALE * time)
        frames = self.start(torch.cat([noisy, encoded], dim=2)) + embedding[:, None]
        return self.out(self.transformer(frames, mask, torch.cat([embedding, speaker], dim=1)))
