import os
import subprocess
import sys
import time

import pytest
from filelock import FileLock

from tests.helpers import CONFIGS, ROOT, load, metrics_in, names_in, write_lines
from timbrel.cli import main
from timbrel.comparison.entries import Budget, gather_entries
from timbrel.comparison.run import train_entry
from timbrel.evaluation.report import files
from timbrel.training.progress import Limits
from timbrel.training.setup.run_folder import RunFolder

pytestmark = pytest.mark.slow

QUICK = ["--count", "1", "--asr", "none", "--speaker-model", "none", "--naturalness", "none"]


@pytest.fixture
def command(small_corpus, dump_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "learning_curves", lambda *_: {})  # they are slow to draw, and test_sweep.py checks them
    split = f"split.test_list={write_lines(tmp_path / 'test', 'demo_006')}"
    shared = ["--data", small_corpus, f"dump_dir={dump_dir}", split, "-o", tmp_path / "out", *QUICK]
    return lambda *words: ["compare", *map(str, (*words, *shared))]


def test_configs_and_a_finished_run_are_ranked_together_past_entries_that_fail(
    command, finished_runs, tmp_path, capsys
):
    typo = write_lines(tmp_path / "typo.yaml", f"extends: {CONFIGS / 'flow.yaml'}", "batch_sise: 3")
    wild = write_lines(
        tmp_path / "wild.yaml", f"extends: {CONFIGS / 'flow.yaml'}", "optimizer: {lr: 1.0e+30}", "max_skipped_steps: 2"
    )
    before = {path: path.stat().st_mtime_ns for path in finished_runs["vits"].rglob("*")}
    words = command(CONFIGS / "flow.yaml", typo, wild, finished_runs["vits"], "--steps", 4)
    assert main(words) == 2 and "The report lacks typo, wild" in capsys.readouterr().err

    metrics = metrics_in(tmp_path / "out")
    assert "batch_size" in metrics["failures"]["typo"] and "diverged" in metrics["failures"]["wild"]
    group = metrics["groups"]["seen"]
    assert list(group["diagnoses"]) == ["flow", "vits-default"] and "too few sentences" in group["verdict"]
    pairs = {frozenset((one["first"], one["second"])) for one in group["differences"]}
    assert len(pairs) == 3 and load(tmp_path / "out/runs/flow/ckpt/epoch_2.pth")["iters"] == 4
    assert [warning.split()[0] for warning in metrics["warnings"] if "trained on" in warning] == ["vits-default"]
    assert before == {path: path.stat().st_mtime_ns for path in finished_runs["vits"].rglob("*")}

    assert main(command(CONFIGS / "flow.yaml", "--steps", 4)) == 0
    assert "Scoring" not in capsys.readouterr().out and "vits-default" not in names_in(tmp_path / "out" / "audio")
    assert main(command(CONFIGS / "flow.yaml", "--steps", 4, "optimizer.lr=0.1")) == 2
    assert "other settings (optimizer.lr: 0.005 -> 0.1)" in capsys.readouterr().out
    assert main(command(CONFIGS / "flow.yaml", "--steps", 3)) == 2
    assert "gone past this budget" in capsys.readouterr().out

    assert main(command(CONFIGS / "flow.yaml", "--steps", 4, "decoder_params.sampling.steps=1")) == 0
    assert metrics_in(tmp_path / "out")["systems"]["flow"]["sampling"]["steps"] == 1
    write_lines(tmp_path / "test", "demo_001")
    assert main(command(CONFIGS / "flow.yaml", "--steps", 4)) == 2
    assert "with another split" in capsys.readouterr().out and metrics_in(tmp_path / "out")


def test_a_killed_comparison_leaves_nothing_running_and_goes_on_where_it_was(command, tmp_path):
    words, run = command(CONFIGS / "fastspeech2.yaml", "--steps"), tmp_path / "out" / "runs" / "fastspeech2"
    place = words.index("--steps") + 1
    endless = [sys.executable, "-m", "timbrel", *words[:place], "1000000", *words[place:]]
    with subprocess.Popen(endless, env={**os.environ, "PYTHONPATH": str(ROOT)}, cwd=tmp_path) as process:
        while not any(run.glob("ckpt/epoch_*.pth")):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    with FileLock(run / ".lock", timeout=60):  # the training process holds it for as long as it lives
        reached = max(load(path)["iters"] for path in run.glob("ckpt/*.pth"))
    assert main([*words[:place], str(reached + 2), *words[place:]]) == 0
    log = (run / "train.log").read_text()
    assert f"at step {reached}, after" in log and f"Finished at step {reached + 2}," in log
    assert metrics_in(tmp_path / "out")["failures"] == {}
    assert [entry.name for entry in gather_entries([str(run)], Budget(None, None), [], None, None)] == ["fastspeech2"]


def test_an_entry_uses_up_its_minutes_and_then_trains_no_more(small_corpus, dump_dir, tmp_path):
    place, folder = str(CONFIGS / "fastspeech2.yaml"), RunFolder(tmp_path)
    (entry,) = gather_entries([place], Budget(0.05, None), [f"dump_dir={dump_dir}"], str(small_corpus), None)
    train_entry(entry.config, folder, "digest")
    reached = {path: load(path)["training"]["position"]["seconds"] for path in folder.checkpoints.glob("*.pth")}
    assert max(reached.values()) >= 3
    train_entry(entry.config, folder, "digest")
    assert set(folder.checkpoints.glob("*.pth")) == reached.keys()


def test_every_config_gets_the_same_budget(tmp_path):
    other = write_lines(tmp_path / "source.yaml", "extends: paper/vits", "max_steps: 5")
    entries = gather_entries(["flow", "paper/flow", str(other)], Budget(10, None), [], None, None)
    assert [entry.name for entry in entries] == ["flow", "paper-flow", "source-2"]
    for settings in (entry.config.settings for entry in entries):
        assert (settings.limits, settings.valid_freq) == (Limits(None, None, 10), "2.0000 minutes")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["flow"], "--minutes 5"),
        (["flow", "--steps", 1, "max_minutes=3"], "Leave out max_minutes=3"),
        (["flow", "--steps", 1, "ema_decay=0", "--vary", "ema_decay=0,0.9"], "both set and varied"),
        (["--steps", 1], "Name the configs"),
        (["flow", "--steps", 1, "--pairs", "nowhere"], "Cannot read"),
        (["last.pth"], "it is for configs"),
        (["flwo", "--steps", 1], "No entry is left"),
    ],
)
def test_a_mistake_is_refused_before_any_training(command, tmp_path, capsys, words, message):
    assert main(command(*words)) == 2 and message in capsys.readouterr().err
    assert not (tmp_path / "out" / "runs").exists()
