"""Products with a matrix that is zero but for a band, as mel filters are."""

import torch
from torch import Tensor

_BLOCKS = 4


class Banded:
    def __init__(self, matrix: Tensor) -> None:
        """(N, M). It is cut into blocks of rows, and each keeps only the columns that it reaches."""
        self._shape, self._blocks, step = matrix.shape, [], -(-len(matrix) // _BLOCKS)
        for rows in (slice(first, first + step) for first in range(0, len(matrix), step)):
            if reached := matrix[rows].any(dim=0).nonzero()[:, 0].tolist():
                columns = slice(reached[0], reached[-1] + 1)
                self._blocks.append((rows, columns, matrix[rows, columns].contiguous()))

    def after(self, values: Tensor) -> Tensor:
        """`values @ matrix`, from (T, N) to (T, M)."""
        product = torch.zeros(len(values), self._shape[1])
        for rows, columns, block in self._blocks:
            product[:, columns].addmm_(values[:, rows], block)
        return product

    def transposed_after(self, values: Tensor) -> Tensor:
        """`values @ matrix.T`, from (T, M) to (T, N)."""
        product = torch.zeros(len(values), self._shape[0])
        for rows, columns, block in self._blocks:
            product[:, rows].addmm_(values[:, columns], block.T)
        return product
