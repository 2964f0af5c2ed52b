"""Batch norm over the batches of all processes. torch's own works on GPUs only."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def synchronise_batch_norm(model: nn.Module, device: torch.device) -> int:
    """Replace each batch norm in place, keeping its tensors and their names. Returns how many there were."""
    count = 0
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, _BatchNorm):
                on_gpu = device.type == "cuda"
                setattr(parent, name, nn.SyncBatchNorm.convert_sync_batchnorm(layer) if on_gpu else _SharedNorm(layer))
                count += 1
    return count


class _Summed(torch.autograd.Function):
    """The sum over all processes, whose gradient is such a sum too."""

    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _Summed.forward(None, gradient)


class _SharedNorm(_BatchNorm):
    """Batch norm of (B, C, ...) on the CPU, with the mean and variance of all processes' batches."""

    def __init__(self, layer: _BatchNorm) -> None:
        super().__init__(layer.num_features, layer.eps, layer.momentum, layer.affine, layer.track_running_stats)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(self, name, getattr(layer, name))

    def _check_input_dim(self, inputs: Tensor) -> None:
        """Any number of axes may follow the channels."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return super().forward(inputs)
        rows = inputs.movedim(1, -1).double()  # the mean of squares less the squared mean needs the precision
        flat = rows.reshape(-1, self.num_features)
        own = torch.stack([flat.sum(0), flat.square().sum(0), flat.new_full((self.num_features,), len(flat))])
        total, squares, count = _Summed.apply(own)
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0)
        self._track(mean, variance * count / (count - 1).clamp_min(1))
        rows = (rows - mean) * (variance + self.eps).rsqrt()
        if self.weight is not None:
            rows = rows * self.weight
        if self.bias is not None:
            rows = rows + self.bias
        return rows.movedim(-1, 1).to(inputs.dtype)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
            share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
            self.running_mean.lerp_(mean.to(self.running_mean), share)
            self.running_var.lerp_(variance.to(self.running_var), share)
