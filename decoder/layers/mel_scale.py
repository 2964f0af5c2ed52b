"""Between log-mel and the standardised values that a network reads and writes."""

from torch import Tensor, nn

from decoder.base import Setup


class MelScale(nn.Module):
    """Both directions take and give (B, T, n_mels)."""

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
