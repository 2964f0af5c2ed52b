"""Real processes fill a cache, die and share it."""

import gc
import math
import os
import re
import shutil
import sys
from collections import namedtuple

import pytest

from dataset.cache.folders import bytes_in, cache_root
from dataset.prepare import extraction
from tests.dataset.preparing import prepare, read_report
from tests.helpers import CONFIGS, copy_demo
from tests.processes import wait_until
from timbrel.cli import main
from util.errors import TimbrelError

COUNT = 40  # twice the speech for which workers are started


@pytest.fixture
def data(tmp_path):
    return copy_demo(tmp_path / "data", ["john"], range(1, 4))


def timbrel_cache(*words):
    return main(["cache", *map(str, words)])


def features(dump):
    return {path.relative_to(dump): path.read_bytes() for path in dump.rglob("*.npy")}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_preparation_outlives_a_dead_worker_and_a_kill_and_two_can_share_the_cache(spawn, tmp_path, monkeypatch):
    data, dump = copy_demo(tmp_path / "data", ["john", "cori"], range(1, COUNT + 1)), tmp_path / "dump"
    words = ["-m", "timbrel", "prepare", "-c", CONFIGS / "vits.yaml", "--data", data, "dump_dir=dump"]

    def started_on_new_work(*more, threads):
        done, running = len(features(dump)), spawn(*words, *more, OMP_NUM_THREADS=threads)
        wait_until(lambda: len(list(dump.rglob("*.npy"))) > done, lambda: running.output)
        return running, [one for one in running.family() if "spawn_main" in " ".join(one.cmdline())]

    running, workers = started_on_new_work(threads=2)
    assert len(workers) == min(2, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2)
    workers[0].kill()
    assert running.finish() == 2 and re.search(r"worker died \(status -9\) on .*demo_\d+.opus", running.output)
    running, _ = started_on_new_work(threads=1)
    running.process.kill()
    running.finish()

    kept = features(dump)
    running, _ = started_on_new_work("-o", "a.csv", threads=1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(extraction, "_SECONDS_FOR_A_WORKER", math.inf)  # the second run needs no process of its own
    assert main([*map(str, words[2:]), "-o", "b.csv"]) == 0 and "0 skipped" in running.succeed()
    assert len(features(dump)) == 4 * 2 * COUNT and kept.items() <= features(dump).items()
    assert read_report(tmp_path / "a.csv") == read_report(tmp_path / "b.csv")


def test_the_disk_that_is_needed_is_told_first_and_is_about_right(data, caplog, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100_000))
        with pytest.raises(TimbrelError, match=r"need about .* MB.*0.1 MB are free.*dump_dir"):
            prepare(data)
    assert not features(data.parent / "dump")
    store = prepare(data).corpus.store
    assert float(re.search(r"minutes: about (\S+) MB", caplog.text)[1]) * 1e6 == pytest.approx(
        bytes_in(store.root), 0.1
    )


@pytest.mark.slow
def test_pruning_removes_only_unused_entries_and_none_under_a_live_run(data, tmp_path, capsys):
    dump, root = tmp_path / "dump", cache_root(tmp_path / "dump")
    prepare(data, coefficients=10)
    (folder,) = root.glob("mel-*")
    mine = [dump / "vctk" / f"{'a' * 32}.npy", root / "notes.txt", folder / "notes.npy"]
    for path in [*mine, folder / ".timbrel-1.partial"]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (folder / "link").symlink_to(dump / "vctk")
    for path in dump.rglob("*.*"):
        os.utime(path, (1e9, 1e9))
    live = prepare(data)
    assert timbrel_cache("--dump_dir", dump, "--prune", 0) == 2 and "A run is using" in capsys.readouterr().err
    del live
    gc.collect()

    assert timbrel_cache("--dump_dir", dump, "--prune") == 0
    assert capsys.readouterr().out.count("MB  content-") == 1 and not list(root.rglob("*.partial"))
    assert len(list(root.glob("*/??/*.*"))) == 3 * 5
    assert timbrel_cache("--dump_dir", dump, "--prune", 0) == 0
    assert not list(root.glob("*/??/*.*")) and all(path.exists() for path in mine)


def test_the_report_replaces_only_an_earlier_report(data, tmp_path, capsys):
    words = ["prepare", "-c", str(CONFIGS / "vits.yaml"), "--data", str(data), f"dump_dir={tmp_path}", "-o"]
    assert [main([*words, str(tmp_path / "report.csv")]) for _ in range(2)] == [0, 0]
    assert re.search(r"\njohn +3 +0 +0 +0 +0.2", capsys.readouterr().out)
    assert main([*words, str(data / "transcripts.tsv")]) == 2 and "no earlier report" in capsys.readouterr().err
