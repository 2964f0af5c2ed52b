"""Dropout that is quick on a CPU too."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Module):
    """Dropout that cuts four draws from each random number, where torch's draws a double for each value on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        if values.device.type != "cpu" or torch.compiler.is_compiling():
            return nn.functional.dropout(values, self.rate)
        numbers = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: values.numel()].view(values.shape)
        dropped = min(round(self.rate * _LEVELS), _LEVELS - 1)
        return (values * (draws >= dropped - _LEVELS // 2)).mul_(_LEVELS / (_LEVELS - dropped))
