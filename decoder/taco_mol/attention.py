"""Attention whose weights are a mixture of logistic distributions that move only forward."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from decoder.layers.tacotron import LstmState
from decoder.taco_mol.settings import AttentionSettings
from decoder.taco_mol.unrolling import CellStep

# Advances add up over all steps, so the means are far more sensitive than the scales and shares are.
_ADVANCE_GAIN = 0.1
_MIN_SCALE = 0.05


class Mixture(NamedTuple):
    """K logistic distributions for each item, as tensors (B, K). Means and scales are in positions of the memory."""

    shares: Tensor
    means: Tensor
    scales: Tensor

    def weights(self, positions: int) -> Tensor:
        """Return the probability (B, positions) between j - 0.5 and j + 0.5, for each position j."""
        edges = torch.arange(positions + 1, device=self.means.device) - 0.5
        cdf = torch.sigmoid((edges - self.means[..., None]) / self.scales[..., None])
        return (self.shares[..., None] * cdf).sum(dim=1).diff(dim=1)


class AttentionState(NamedTuple):
    lstm: LstmState
    means: Tensor  # (B, K)
    weights: Tensor  # (B, U)
    context: Tensor  # (B, width)
    steps: int

    def output(self) -> Tensor:
        """Return the decoder's input (B, channels + width)."""
        return torch.cat([self.lstm[0], self.context], dim=1)


class MolAttention(nn.Module):
    """The attention's LSTM cell and mixture. `pace` is how many positions of the memory one step should advance."""

    def __init__(self, inputs: int, width: int, pace: float, settings: AttentionSettings) -> None:
        super().__init__()
        self.pace, self.mixtures = pace, settings.mixtures
        self.cell = nn.LSTMCell(inputs + width, settings.channels)
        self.hidden = nn.Linear(settings.channels, settings.channels // 2 + 1)
        self.to_mixture = nn.Linear(self.hidden.out_features, 3 * settings.mixtures)

    def start(self, memory: Tensor) -> AttentionState:
        def zeros(size: int) -> Tensor:
            return torch.zeros(len(memory), size, device=memory.device)

        lstm = (zeros(self.cell.hidden_size), zeros(self.cell.hidden_size))
        means = zeros(self.mixtures) + self._even_position(-1)
        return AttentionState(lstm, means, zeros(memory.size(1)), zeros(memory.size(2)), 0)

    def forward(
        self, cell: CellStep, memory: Tensor, state: AttentionState, max_drift: Tensor | None = None
    ) -> AttentionState:
        """Take one step over a memory (B, U, width) that is zero in padding. `cell` has the prenet's output bound.

        No mean gets further than `max_drift` (B, 1) positions from where an even pace would have taken it.
        """
        lstm = cell(state.context, state.lstm)
        shares, advances, scales = self.to_mixture(self.hidden(lstm[0]).relu()).float().chunk(3, dim=1)
        means = state.means + self.pace * (_ADVANCE_GAIN * advances).exp()
        if max_drift is not None:
            means = means.clamp(
                self._even_position(state.steps) - max_drift, self._even_position(state.steps) + max_drift
            )
        mixture = Mixture(shares.softmax(dim=1), means, nn.functional.softplus(scales - 1) + _MIN_SCALE)
        weights = mixture.weights(memory.size(1))
        return AttentionState(lstm, means, weights, (weights[:, None] @ memory)[:, 0], state.steps + 1)

    def _even_position(self, step: int) -> float:
        """Return the position in the memory that an even pace reaches in the middle of this step."""
        return (step + 0.5) * self.pace - 0.5
