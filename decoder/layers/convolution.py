"""Convolutions over time, for frames whose channels come last."""

from typing import Annotated

import torch
from pydantic import AfterValidator, PositiveInt
from torch import Tensor, nn

from decoder.layers.image_convolution import Geometry, as_image_weight, convolve_image
from decoder.layers.masking import masked

_LIVE_FRAMES = 16  # up to this many, setting up torch's convolution would take longer than the sums


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError(f"a kernel must be odd to keep its output centred, but it is {size}.")
    return size


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]


class MaskedConv(nn.Module):
    """Convolves (B, T, inputs) to (B, T, outputs). It reads padding as zeros, and may write anything there."""

    def __init__(self, inputs: int, outputs: int, kernel: int, groups: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2 * dilation, dilation=dilation, groups=groups)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        conv = self.conv
        frames = masked(frames, mask)
        if conv.kernel_size == (1,) and conv.groups == 1:
            return nn.functional.linear(frames, conv.weight.squeeze(2), conv.bias)
        if torch.compiler.is_compiling() and conv.groups == 1:
            return _convolve_by_matmul(conv, frames)
        return convolve(conv, frames)


def _convolve_by_matmul(conv: nn.Conv1d, frames: Tensor) -> Tensor:
    """Convolve by one matrix product, which compiles for every length."""
    reach, length = int(conv.padding[0]), frames.size(1)
    padded = nn.functional.pad(frames, (0, 0, reach, reach))
    taps = torch.cat([padded.narrow(1, first, length) for first in range(0, 2 * reach + 1, conv.dilation[0])], dim=2)
    return nn.functional.linear(taps, conv.weight.mT.flatten(1), conv.bias)


def convolve(conv: nn.Module, frames: Tensor) -> Tensor:
    """Apply a `Conv1d` or `ConvTranspose1d` to frames (B, T, inputs), giving (B, T', outputs)."""
    assert isinstance(conv, nn.Conv1d | nn.ConvTranspose1d)
    # Seen as an image of height one, (B, T, C) is already channels-last, which spares two transposing copies.
    image, weight = frames.unsqueeze(1).permute(0, 3, 1, 2), as_image_weight(conv.weight.unsqueeze(2))
    shape = (1, conv.stride[0]), (0, int(conv.padding[0])), (1, conv.dilation[0])
    geometry = Geometry(*shape, conv.transposed, groups=conv.groups)
    return convolve_image(image, weight, conv.bias, geometry).permute(0, 2, 3, 1).squeeze(1)


def convolve_block(conv: nn.Conv1d, frames: Tensor) -> Tensor:
    """Convolve with a dense or depthwise kernel without padding, quickly even for the few frames of a live block."""
    if frames.size(1) > _LIVE_FRAMES:
        return convolve(conv, frames)
    taps = frames.unfold(1, conv.kernel_size[0], conv.stride[0])
    if conv.groups == 1:
        return nn.functional.linear(taps.flatten(2), conv.weight.flatten(1), conv.bias)
    summed = (taps * conv.weight[:, 0]).sum(dim=3)
    return summed if conv.bias is None else summed + conv.bias
