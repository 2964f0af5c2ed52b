import multiprocessing
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from util.errors import TimbrelError
from util.process import isolation
from util.process.isolation import in_own_process, peak_resident_bytes

MIB = 2**20


@pytest.fixture(autouse=True)
def as_users_start_them(monkeypatch):
    monkeypatch.setattr(isolation, "_CONTEXT", multiprocessing.get_context("spawn"))


def peak_after_holding(size):
    held = b"x" * size
    del held
    return peak_resident_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not report it")
@pytest.mark.slow
def test_the_peak_is_the_childs_own_and_outlasts_what_was_freed():
    peak_after_holding(600 * MIB)
    small, large = (in_own_process(partial(peak_after_holding, size)) for size in (0, 200 * MIB))
    assert small < 400 * MIB and 180 * MIB < large - small < 220 * MIB


@pytest.mark.parametrize(("work", "message"), [(partial(os._exit, 9), "status 9"), (partial(int, "x"), "ValueError")])
def test_any_failure_becomes_an_error_in_the_caller(work, message):
    with pytest.raises(TimbrelError, match=message):
        in_own_process(work)


def save_on_sigterm(path):
    signal.signal(signal.SIGTERM, lambda *_: (path.write_text("saved"), sys.exit()))
    os.kill(os.getppid(), signal.SIGTERM)
    for _ in range(2400):
        time.sleep(0.1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_an_interrupted_caller_asks_the_child_to_stop_and_waits_for_it(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        in_own_process(partial(save_on_sigterm, tmp_path / "state"))
    assert (tmp_path / "state").read_text() == "saved"


CALLER = """
import multiprocessing, os, sys
import joblib
from util.process.isolation import in_own_process

print("script ran")
os.chdir(sys.argv[1])
assert in_own_process(os.getppid) == os.getpid()
assert multiprocessing.get_start_method(allow_none=True) is None and "PYTHONSAFEPATH" not in os.environ
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(in_own_process, [os.getppid]) != os.getpid()
os.chdir("..")
assert joblib.Parallel(2)([joblib.delayed(in_own_process)(os.getppid)]) != [os.getpid()]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_child_starts_from_an_unguarded_script_or_a_pool_and_imports_nothing_from_the_current_folder(tmp_path):
    (tmp_path / "script.py").write_text(CALLER)
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "signal.py").write_text("raise SystemExit('imported')")
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    ran = subprocess.run(
        [sys.executable, "script.py", "work"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout.count("script ran"), ran.stderr) == (0, 1, "")
