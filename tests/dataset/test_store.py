import os

import numpy as np
import pytest

from dataset.cache.store import map_array


@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<i2", ">f4", "bool"])
@pytest.mark.parametrize(("shape", "order"), [((7,), "C"), ((1234, 3), "C"), ((5, 3), "F"), ((0, 3), "C")])
def test_it_reads_what_numpy_wrote(tmp_path, dtype, shape, order):
    values = np.random.default_rng(0).normal(0, 9, shape).astype(dtype, order)
    np.save(tmp_path / "a.npy", values)
    np.testing.assert_array_equal(map_array(str(tmp_path / "a.npy")), values, strict=True)


@pytest.mark.parametrize("size", [0, 5, 60, 128, 527])
def test_a_file_that_is_cut_short_is_refused(tmp_path, size):
    np.save(tmp_path / "a.npy", np.ones(100, np.float32))
    os.truncate(tmp_path / "a.npy", size)
    with pytest.raises((ValueError, EOFError)):
        map_array(str(tmp_path / "a.npy"))
