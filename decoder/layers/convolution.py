"""Convolution over time."""

from typing import Annotated

from pydantic import AfterValidator, PositiveInt
from torch import Tensor, nn

from decoder.layers.masking import masked


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError(f"a kernel must be odd to keep its output centred, but it is {size}.")
    return size


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]


class MaskedConv(nn.Module):
    """(B, T, inputs) to (B, T, outputs). It reads padding as zeros; what it writes there is unspecified."""

    def __init__(self, inputs: int, outputs: int, kernel: int, groups: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2 * dilation, dilation=dilation, groups=groups)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        conv = self.conv
        frames = masked(frames, mask)
        if conv.kernel_size == (1,) and conv.groups == 1:
            return nn.functional.linear(frames, conv.weight[..., 0], conv.bias)
        # Seen as an image of height one, (B, T, C) is already channels-last, which spares two transposing copies.
        image = frames[:, None].permute(0, 3, 1, 2)
        padding, dilation = (0, int(conv.padding[0])), (1, conv.dilation[0])
        image = nn.functional.conv2d(image, conv.weight[:, :, None], conv.bias, 1, padding, dilation, conv.groups)
        return image[:, :, 0].transpose(1, 2)
