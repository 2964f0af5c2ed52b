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
    """(B, K) each. Means and scales are in positions of the memory; the shares sum to one."""

    shares: Tensor
    means: Tensor
    scales: Tensor

    def weights(self, positions: int) -> Tensor:
        """(B, positions): the probability between j - 0.5 and j + 0.5, for each position j."""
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
        """What the decoder reads, (B, channels + width)."""
        return torch.cat([self.lstm[0], self.context], dim=1)


class MolAttention(nn.Module):
    """The one part of the decoder that has to loop over time. `pace` is the memory's positions in one step."""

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
        means = zeros(self.mixtures) + self._on_time(-1)
        return AttentionState(lstm, means, zeros(memory.size(1)), zeros(memory.size(2)), 0)

    def forward(
        self, cell: CellStep, memory: Tensor, state: AttentionState, max_drift: Tensor | None = None
    ) -> AttentionState:
        """One step, from `self.cell` with the prenet's output, and a memory (B, U, width) that is zero in padding.

        No mean gets further than `max_drift` (B, 1) positions from where an even pace would have taken it.
        """
        lstm = cell(state.context, state.lstm)
        shares, advances, scales = self.to_mixture(self.hidden(lstm[0]).relu()).float().chunk(3, dim=1)
        means = state.means + self.pace * (_ADVANCE_GAIN * advances).exp()
        if max_drift is not None:
            means = means.clamp(self._on_time(state.steps) - max_drift, self._on_time(state.steps) + max_drift)
        mixture = Mixture(shares.softmax(dim=1), means, nn.functional.softplus(scales - 1) + _MIN_SCALE)
        weights = mixture.weights(memory.size(1))
        return AttentionState(lstm, means, weights, (weights[:, None] @ memory)[:, 0], state.steps + 1)

    def _on_time(self, step: int) -> float:
        """The position whose middle lies at the middle of the step's frames."""
        return (step + 0.5) * self.pace - 0.5
