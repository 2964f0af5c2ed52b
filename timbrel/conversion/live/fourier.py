"""Fourier transforms as matrix products. onnxruntime's own are slow unless their length is a power of two."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class FourierAsProducts(TorchFunctionMode):
    """Within this context, `torch.fft.rfft` and `irfft` over the last axis are computed by matrix products."""

    def __torch_function__(
        self, call: Callable[..., Any], _types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return {torch.fft.rfft: _rfft, torch.fft.irfft: _irfft}.get(call, call)(*args, **(kwargs or {}))


def _rfft(samples: Tensor, n: int | None = None) -> Tensor:
    n = n or samples.size(-1)
    padded = nn.functional.pad(samples[..., None], (0, 1, 0, n - samples.size(-1)))
    return torch.view_as_complex(_dft(padded, -1)[..., : n // 2 + 1, :])


def _irfft(bins: Tensor, n: int) -> Tensor:
    copies = np.where(2 * np.arange(bins.size(-1)) % n, 2, 1)  # most bins also stand for their mirror images
    scaled = torch.view_as_real(bins) * torch.tensor(copies[:, None] / n, dtype=torch.float32)
    return _dft(nn.functional.pad(scaled, (0, 0, 0, n - bins.size(-1))), 1)[..., 0]


def _dft(values: Tensor, sign: int) -> Tensor:
    """Transform real and imaginary parts (..., N, 2) in two stages, as Cooley and Tukey do, for small matrices."""
    n = values.size(-2)
    columns = max(size for size in range(1, math.isqrt(n) + 1) if n % size == 0)
    rows = n // columns
    row, column = np.arange(rows), np.arange(columns)
    by_column = values.reshape(-1, rows, columns, 2).transpose(1, 2).flatten(2)
    by_row = (by_column @ _rotations(sign * np.outer(row, row) / rows)).unflatten(2, (rows, 2)).permute(2, 0, 1, 3)
    result = by_row.flatten(2) @ _rotations(sign * column[:, None] * (row[:, None, None] + rows * column) / n)
    return result.unflatten(2, (columns, 2)).permute(1, 2, 0, 3).reshape(values.shape)


def _rotations(turns: np.ndarray) -> Tensor:
    """Return the complex matrices exp(2 pi i turns), shaped (..., M, M), as real ones (..., 2 M, 2 M)."""
    real = np.kron(np.cos(2 * np.pi * turns), np.eye(2)) + np.kron(np.sin(2 * np.pi * turns), [[0, 1], [-1, 0]])
    return torch.from_numpy(real.astype(np.float32))
