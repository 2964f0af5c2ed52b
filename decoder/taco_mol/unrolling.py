"""An LSTM cell that is stepped through a sequence whose inputs are partly known beforehand."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from decoder.layers.tacotron import LstmState

CellStep = Callable[[Tensor, LstmState], LstmState]  # from the rest of the step's input (B, width), and the state


def cell_step(cell: nn.LSTMCell, known: Tensor) -> CellStep:
    """Bind the part (B, inputs) of one step's input that is known beforehand to the cell."""
    return lambda rest, state: cell(torch.cat([known, rest], dim=1), state)


def cell_steps(cell: nn.LSTMCell, known: Tensor) -> Iterator[CellStep]:
    """Bind the known inputs (B, S, inputs) of all steps. Each step must be called once, in order."""
    if known.device.type != "cpu":  # a GPU waits for launches, and its fused cell has the fewest
        return (cell_step(cell, one) for one in known.unbind(1))
    # A product over so few rows takes as long as reading the weights, so the steps do only those that they must.
    ahead = nn.functional.linear(known, cell.weight_ih[:, : known.size(2)], cell.bias_ih + cell.bias_hh)
    weight = torch.cat([cell.weight_ih[:, known.size(2) :], cell.weight_hh], dim=1).to(ahead.dtype)
    inputs: list[Tensor] = []
    fixed = weight.detach().T

    def step(gates: Tensor, rest: Tensor, state: LstmState) -> LstmState:
        both = torch.cat([rest, state[0]], dim=1)
        inputs.append(both.detach())
        enter, forget, new, leave = gates.addmm(both, fixed).float().chunk(4, dim=1)
        memory = (forget.sigmoid() * state[1]).addcmul(enter.sigmoid(), new.tanh())
        return leave.sigmoid() * memory.tanh(), memory

    return (partial(step, gates) for gates in _DeferredWeightGradient.apply(ahead, weight, inputs).unbind(1))


class _DeferredWeightGradient(torch.autograd.Function):
    """Passes `gates` (B, S, G) on, and takes the weight's gradient for all steps' `inputs` in one product."""

    @staticmethod
    def forward(context: Any, gates: Tensor, weight: Tensor, inputs: list[Tensor]) -> Tensor:
        context.inputs = inputs
        return gates.view_as(gates)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs = torch.stack(context.inputs, dim=1).to(gradient.dtype)
        return gradient, gradient.flatten(0, 1).T @ inputs.flatten(0, 1), None
