import pytest

from tests.helpers import names_in, python
from util.files import atomic_write


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(OSError, match="full"), atomic_write(tmp_path / "file") as file:
        file.write(b"half")
        raise OSError("full")
    assert (tmp_path / "file").read_bytes() == b"old"
    assert names_in(tmp_path) == ["file"]


def test_a_process_that_dies_while_writing_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    program = """
import os, pathlib
from util.files import atomic_write
with atomic_write(pathlib.Path("file")) as file:
    file.write(b"half")
    file.flush()
    os._exit(9)
"""
    assert python("-c", program, cwd=tmp_path).returncode == 9
    assert (tmp_path / "file").read_bytes() == b"old"
