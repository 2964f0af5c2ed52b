"""Channels-last convolution, with a quicker gradient of the weights where the processor has no AVX-512."""

from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# With AVX2 alone, torch's own gradient of channels-last weights runs at a tenth to a half of the matrix rate.
_LIBRARY_IS_SLOW = torch.backends.cpu.get_cpu_capability() == "AVX2"


class Geometry(NamedTuple):
    """The last arguments of `torch.convolution`. Each pair is for the height and the width."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool = False
    output_padding: tuple[int, ...] = (0, 0)
    groups: int = 1

    @classmethod
    def of(cls, conv: nn.Conv2d | nn.ConvTranspose2d) -> "Geometry":
        padding = tuple(map(int, conv.padding))
        return cls(conv.stride, padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups)


def as_image_weight(weight: Tensor) -> Tensor:
    """Copy a weight into the layout and precision of the convolution, so that its two passes need not each do so."""
    kind = weight.device.type
    precision = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
    return weight.to(precision, memory_format=torch.channels_last)


def convolve_image(image: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """Convolve `image` (B, inputs, H, W), which is best channels-last, with a weight from `as_image_weight`."""
    image, bias = image.to(weight.dtype), None if bias is None else bias.to(weight.dtype)
    is_plain = weight.is_cpu and weight.dtype == torch.float32 and geometry.groups == 1
    if _LIBRARY_IS_SLOW and is_plain and weight.requires_grad and torch.backends.mkldnn.enabled:
        return _Convolution.apply(image, weight, bias, geometry)
    return torch.convolution(image, weight, bias, *geometry)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, image: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        context.save_for_backward(image, weight)
        context.geometry = geometry
        return torch.convolution(image, weight, bias, *geometry)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None, None]:
        (image, weight), geometry = context.saved_tensors, context.geometry
        needs_image, _, needs_bias, _ = context.needs_input_grad
        library = torch.ops.aten.convolution_backward
        to_image = library(gradient, image, weight, None, *geometry, (True, False, False))[0] if needs_image else None
        if geometry.stride == (1, 1) and not geometry.transposed:
            to_weight = _weight_gradient(gradient, image, weight, geometry)
        else:  # torch's kernel for channels first is quick
            channels_first = gradient.contiguous(), image.contiguous(), weight.contiguous()
            to_weight = library(*channels_first, None, *geometry, (False, True, False))[1]
        return to_image, to_weight, gradient.sum(dim=(0, 2, 3)) if needs_bias else None, None


def _weight_gradient(gradient: Tensor, image: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """Compute the gradient as one matrix product for each tap, which is a shift along the flattened images."""
    (above, beside), (down, across) = geometry.padding, geometry.dilation
    inputs = nn.functional.pad(image.permute(0, 2, 3, 1), (0, 0, beside, beside, above, above))
    _, height, width, _ = inputs.shape
    missing = (0, 0, 0, width - gradient.size(3), 0, height - gradient.size(2))
    inputs, outputs = inputs.flatten(0, 2), nn.functional.pad(gradient.permute(0, 2, 3, 1), missing).flatten(0, 2)
    shifts = [row * down * width + column * across for row, column in product(*map(range, weight.shape[2:]))]
    rows = len(inputs) - shifts[-1]
    taps = [outputs[:rows].T @ inputs[shift : shift + rows] for shift in shifts]
    return torch.stack(taps, dim=1).unflatten(1, weight.shape[2:]).permute(0, 3, 1, 2)
