"""WaveNet's stack of gated residual convolutions."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn

from decoder.layers.convolution import MaskedConv


class GatedStack(nn.Module):
    """A non-causal WaveNet stack, which maps (B, T, channels) to the sum of its layers' skip outputs.

    The dilation doubles with each layer, and returns to 1 after `dilation_cycle` of them.
    """

    def __init__(
        self, channels: int, layers: int, kernel: int, dilation_cycle: int = 1, residual_scale: float = 1.0
    ) -> None:
        super().__init__()
        self.residual_scale = residual_scale
        self.gates = nn.ModuleList(
            MaskedConv(channels, 2 * channels, kernel, dilation=2 ** (layer % dilation_cycle))
            for layer in range(layers)
        )
        self.skips = nn.ModuleList(nn.Linear(channels, channels) for _ in range(layers))
        self.residuals = nn.ModuleList(nn.Linear(channels, channels) for _ in range(layers - 1))

    def forward(self, hidden: Tensor, mask: Tensor, shifts: Iterable[Tensor]) -> Tensor:
        """Run the stack. `shifts` holds one tensor (B, T or 1, 2 * channels) for each layer, which its gate adds."""
        skips, residuals = (cast(list[nn.Linear], list(layers)) for layers in (self.skips, self.residuals))
        # At the sample rate a pass over memory costs as much as a product, so the sums are left to the products.
        # The biases are added one by one: summed as a stack, their gradients would share memory.
        biases: list[Tensor] = [skip.bias for skip in skips]
        total, scale = reduce(torch.add, biases), self.residual_scale
        for layer, (gate, skip, shift) in enumerate(zip(self.gates, skips, shifts, strict=True)):
            gated = _Gate.apply(gate(hidden, mask) + shift).flatten(0, 1)
            total = total.addmm(gated, skip.weight.T)
            if layer < len(residuals):
                residual = residuals[layer]
                summed = hidden.flatten(0, 1).addmm(gated, residual.weight.T, beta=scale, alpha=scale)
                hidden = summed.add_(residual.bias.to(summed.dtype), alpha=scale).view(hidden.shape)
        return total.view(hidden.shape)


class _Gate(torch.autograd.Function):
    """Multiplies the tanh of half the channels by the sigmoid of the rest, and writes both gradients to one tensor."""

    @staticmethod
    def forward(context: Any, both: Tensor) -> Tensor:
        signal, opening = both.chunk(2, dim=-1)
        signal, opening = signal.tanh(), opening.sigmoid()
        context.save_for_backward(signal, opening)
        return signal * opening

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        signal, opening = context.saved_tensors
        both = signal.new_empty(*signal.shape[:-1], 2 * signal.size(-1))
        to_signal, to_opening = both.chunk(2, dim=-1)
        torch.ops.aten.tanh_backward(gradient * opening, signal, grad_input=to_signal)
        torch.ops.aten.sigmoid_backward(gradient * signal, opening, grad_input=to_opening)
        return both
