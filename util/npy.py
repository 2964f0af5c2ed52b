"""Opening .npy files quickly. numpy's own reader spends longer on the header than a batch spends on the data."""

import math
import mmap
import os
import re

import numpy as np

_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '(<[fi][248])', 'fortran_order': False, 'shape': \(([\d, ]*)\), \} *\n", re.DOTALL
)


def map_array(path: str) -> np.ndarray:
    """Read-only and memory-mapped. A damaged file raises ValueError or EOFError."""
    file = os.open(path, os.O_RDONLY)
    try:
        mapped = mmap.mmap(file, 0, access=mmap.ACCESS_READ)
    finally:
        os.close(file)
    if (header := _HEADER.match(mapped)) is None:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    shape = [int(size) for size in header[2].replace(b",", b" ").split()]
    return np.frombuffer(mapped, header[1].decode(), math.prod(shape), header.end()).reshape(shape)
