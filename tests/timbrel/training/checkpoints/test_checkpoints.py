import json
import os
import shutil

import pytest
import torch

import timbrel
from model.files.checkpoints import Checkpoint, find_checkpoint
from model.stored import StoredModel
from tests.helpers import ROOT, TRIAL, assert_same_state, load, made_up_batch, names_in
from tests.timbrel.training.helpers import Trap
from timbrel import Converter
from timbrel.training.setup.run_folder import RunFolder
from util.errors import TimbrelError

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("model", ["fastspeech2", "vits"])
@pytest.mark.parametrize(("stop", "name"), [(1, "step_1.pth"), (3, "epoch_1.pth"), (4, "step_4.pth")])
@pytest.mark.slow
def test_resuming_elsewhere_gives_the_very_weights_of_an_unbroken_run(train, finished_runs, model, stop, name):
    first = train(model, f"max_steps={stop}", exp_name="first")
    second = train(model, "max_steps=null", exp_name="second", pretrained_model=first / "ckpt" / name)
    assert_same_state(load(second / "ckpt" / "epoch_2.pth"), load(finished_runs[model] / "ckpt" / "epoch_2.pth"))
    assert f"Resumed from {first / 'ckpt' / name} at step {stop}" in (second / "train.log").read_text()


def flip_a_weight(path):
    """One bit, in a file that torch still loads."""
    data = bytearray(path.read_bytes())
    data[data.index(max(load(path)["model"].values(), key=torch.numel).numpy().tobytes())] ^= 1
    path.write_bytes(data)
    assert load(path)


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"damaged"), flip_a_weight])
@pytest.mark.slow
def test_the_same_command_goes_on_from_the_newest_sound_checkpoint(train, finished_runs, caplog, damage):
    run = train("fastspeech2", "max_steps=4")
    (run / "ckpt" / "best.pth").unlink()
    damage(run / "ckpt" / "step_4.pth")
    train("fastspeech2", "max_steps=null")
    assert "step_4.pth alone" in caplog.text and "epoch_1.pth at step 3" in caplog.text
    assert_same_state(load(run / "ckpt" / "epoch_2.pth"), load(finished_runs["fastspeech2"] / "ckpt" / "epoch_2.pth"))
    train("fastspeech2")
    assert "already reached epochs=2" in caplog.text


@pytest.mark.slow
def test_resuming_takes_todays_learning_rate_and_batch_size(train, caplog):
    train("fastspeech2", "max_steps=4")
    run = train("fastspeech2", "optimizer.lr=1e-5", "batch_size=2", "scheduler.type=constant", "max_steps=null")
    assert "batch_size: 4 -> 2" in caplog.text
    assert load(run / "ckpt" / "epoch_2.pth")["training"]["optimizer.generator"]["param_groups"][0]["lr"] == 1e-5


@pytest.mark.parametrize("weights_only", [False, True])
@pytest.mark.parametrize(
    ("override", "difference"),
    [("decoder_params.width=32", "decoder_params.width: 16 -> 32"), ("spectrum.fmin=50", "spectrum.fmin: 0.0 -> 50.0")],
)
def test_another_model_is_refused_with_the_difference(train, finished_runs, weights_only, override, difference):
    source = finished_runs["fastspeech2"] / "ckpt" / "epoch_1.pth"
    with pytest.raises(TimbrelError, match=difference):
        train("fastspeech2", override, f"load_only_params={weights_only}", pretrained_model=source)


@pytest.mark.slow
def test_the_newest_by_number_are_kept_and_only_the_runs_own_are_removed(train, finished_runs):
    run = train("fastspeech2", "epochs=9", "keep_checkpoints=3", "batch_size=16", "valid_freq=100")
    folder = run / "ckpt"
    os.utime(folder / "epoch_7.pth", (4e9, 4e9))
    shutil.copy(folder / "epoch_7.pth", folder / "epoch_2.pth")  # the user's own copy
    shutil.copy(finished_runs["fastspeech2"] / "ckpt" / "epoch_1.pth", folder)  # another run's
    (folder / "epoch_10.pth").write_text("in the way")
    (folder / "notes.txt").write_text("mine")
    train("fastspeech2", "epochs=11", "keep_checkpoints=3", "batch_size=16", "valid_freq=100")
    numbered = [f"epoch_{number}.pth" for number in (1, 10, 11, 2, 9)]
    assert names_in(folder) == ["best.pth", *numbered, "notes.txt", "superseded_1"]
    assert (folder / "superseded_1" / "epoch_10.pth").read_text() == "in the way"
    assert all(f"Removed {folder / f'epoch_{n}.pth'}" in (run / "train.log").read_text() for n in range(1, 9))
    (folder / "best.pth").unlink()
    (folder / "epoch_12.pth").write_text("damaged")
    assert find_checkpoint(run).name == "epoch_11.pth"


def test_saves_come_every_save_freq_epochs_and_at_the_end(train):
    run = train("fastspeech2", "epochs=5", "save_freq=2", "batch_size=16")
    assert names_in(run / "ckpt") == ["best.pth", "epoch_2.pth", "epoch_4.pth", "epoch_5.pth"]


@pytest.mark.slow
def test_going_back_moves_later_checkpoints_aside_whole(train):
    folder = train("fastspeech2", "epochs=3") / "ckpt"
    later = {name: (folder / name).read_bytes() for name in ("epoch_2.pth", "epoch_3.pth", "best.pth")}
    for seed in (7, 8):
        train("fastspeech2", "epochs=2", f"seed={seed}", pretrained_model=folder / "epoch_1.pth")
    assert {path.name: path.read_bytes() for path in (folder / "superseded_1").iterdir()} == later
    assert names_in(folder) == ["best.pth", "epoch_1.pth", "epoch_2.pth", "superseded_1", "superseded_2"]


@pytest.mark.slow
def test_a_command_that_has_gone_back_once_goes_on_from_then(train, caplog):
    folder = train("fastspeech2", "epochs=2") / "ckpt"
    back = {"pretrained_model": folder / "epoch_1.pth"}
    train("fastspeech2", "max_steps=4", "seed=7", **back)
    train("fastspeech2", "max_steps=5", "seed=7")
    train("fastspeech2", "seed=7", **back)
    assert "step_5.pth at step 5" in caplog.text and not (folder / "superseded_2").exists()


@pytest.mark.slow
def test_a_checkpoint_from_a_superseded_history_costs_todays_history_nothing(train):
    folder = train("fastspeech2", "epochs=3") / "ckpt"
    train("fastspeech2", "epochs=1", "load_only_params=true", pretrained_model=folder / "epoch_3.pth")
    train("fastspeech2", "epochs=4", "keep_checkpoints=1", pretrained_model=folder / "superseded_1" / "epoch_3.pth")
    assert names_in(folder / "superseded_2") == ["best.pth", "epoch_1.pth"]


@pytest.mark.slow
def test_a_diverged_run_stops_and_keeps_its_good_checkpoints(train):
    folder = train("fastspeech2", "keep_checkpoints=2") / "ckpt"
    with pytest.raises(TimbrelError, match=r"diverged.*-p .*epoch_2.pth"):
        train("fastspeech2", "keep_checkpoints=2", "epochs=20", "optimizer.lr=1e30", "valid_previews=1")
    assert {"epoch_1.pth", "epoch_2.pth"} <= set(names_in(folder))
    assert load(folder / "best.pth")["iters"] == 6


@pytest.mark.slow
def test_a_best_score_from_other_validation_items_does_not_stand(train):
    folder = train("fastspeech2") / "ckpt"
    torch.save({**load(folder / "best.pth"), "score": 0.0}, folder / "best.pth")
    train("fastspeech2", "epochs=3")
    assert load(folder / "best.pth")["iters"] == 6
    train("fastspeech2", "epochs=4", "valid_items=1")
    assert (load(folder / "best.pth")["iters"], load(folder / "superseded_1" / "best.pth")["iters"]) == (12, 6)


def test_checkpoints_brought_from_elsewhere_are_not_passed_over_for_a_fresh_start(train, finished_runs, tmp_path):
    shutil.copytree(finished_runs["vits"] / "ckpt", tmp_path / "exp" / "vits" / "default" / "ckpt")
    with pytest.raises(TimbrelError, match=r"Add -p .*epoch_2.pth"):
        train("vits")


def test_a_run_whose_checkpoints_are_all_damaged_does_not_start_afresh_unasked(train, finished_runs):
    for path in (train("fastspeech2", "epochs=1") / "ckpt").iterdir():
        flip_a_weight(path)
    for base in (None, finished_runs["fastspeech2"] / "ckpt" / "best.pth"):
        with pytest.raises(TimbrelError, match=r"can be read: best.pth, epoch_1.pth.*--reset"):
            train("fastspeech2", "load_only_params=true", pretrained_model=base)


@pytest.mark.slow
def test_reset_moves_the_old_run_aside_whole_but_not_for_a_mistaken_command(train, tmp_path):
    run = train("fastspeech2")
    (run / "notes.txt").write_text("mine")
    old = {path.relative_to(run): path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(TimbrelError, match="does not exist"):
        train("fastspeech2", data=tmp_path / "typo", reset=True)
    train("fastspeech2", "epochs=1", "decoder_params.width=32", reset=True)
    assert names_in(run / "ckpt") == ["best.pth", "epoch_1.pth"] and len(names_in(run / "tb")) == 1
    assert "fresh weights" in (run / "train.log").read_text() and (run / "notes.txt").exists()
    moved = {name: data for name, data in old.items() if name.name not in ("notes.txt", ".lock")}
    assert {name: (run.with_name("default.old_1") / name).read_bytes() for name in moved} == moved

    own = {"pretrained_model": run / "ckpt" / "best.pth", "reset": True}
    train("fastspeech2", "epochs=1", "decoder_params.width=32", "load_only_params=true", **own)
    assert f"weights only from {run.with_name('default.old_2')}" in (run / "train.log").read_text()


def test_a_requeued_job_resets_once_even_if_its_first_try_never_came_so_far(train, monkeypatch, caplog):
    run = train(TRIAL, "max_steps=1")
    for job, restarts, resets in [("7", "1", 1), ("7", "2", 1), ("8", "0", 2), ("8", "0", 3)]:
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        train(TRIAL, "max_steps=1", reset=True)
        assert len(names_in(run.parent)) == 1 + resets
    assert caplog.text.count("Ignoring --reset") == 1


@pytest.mark.slow
def test_a_checkpoint_of_the_first_format_converts_as_it_did_and_resumes(small_corpus, tmp_path):
    path = FIXTURES / "checkpoint_v1.pth"
    assert load(path)["format_version"] == 1
    voice = StoredModel.of_checkpoint(path).voice()
    expected = torch.tensor(json.loads(path.with_suffix(".json").read_text()))
    spoken = voice.synthesize(made_up_batch(voice.settings, [5], content_dim=voice.statistics.content_dim))
    torch.testing.assert_close(spoken[0, :, ::16], expected, rtol=0, atol=1e-3)
    Converter(path, device="cpu").convert(small_corpus / "john" / "demo_001.opus", tmp_path / "a.wav", speaker="john")

    config = tmp_path / "config.yaml"
    config.write_text(json.dumps(load(path)["config"]))
    overrides = ["max_steps=5", f"dump_dir={tmp_path}"]
    run = timbrel.train(config, data=small_corpus, log_dir=tmp_path, pretrained_model=path, overrides=overrides)
    assert load(run / "ckpt" / "step_5.pth")["training"]["optimizer.generator"]["state"][0]["step"] == 5


def test_two_live_runs_cannot_share_a_folder(train, tmp_path):
    with RunFolder.named(tmp_path / "exp", "vits", None).claimed(), pytest.raises(TimbrelError, match="Another run"):
        train("vits")


@pytest.mark.slow
def test_a_file_that_is_no_sound_checkpoint_is_refused_and_runs_no_code(train, finished_runs, tmp_path):
    source = finished_runs["vits"] / "ckpt" / "best.pth"
    (tmp_path / "cut").write_bytes(source.read_bytes()[:-100])
    torch.save({"model": {}, "epochs": 1, "iters": 1}, tmp_path / "foreign")
    torch.save({**load(source), "format_version": 99}, tmp_path / "newer")
    torch.save({**load(source), "score": Trap(tmp_path / "sprung")}, tmp_path / "trap")
    flip_a_weight(shutil.copy(source, tmp_path / "flipped"))
    causes = {
        "flipped": "damaged",
        "absent": "not exist",
        "cut": "cut short",
        "foreign": "not written by",
        "newer": "Upgrade",
        "trap": "damaged",
    }
    for name, cause in causes.items():
        with pytest.raises(TimbrelError, match=cause):
            train("vits", pretrained_model=tmp_path / name)
        with pytest.raises(TimbrelError, match=cause):
            Checkpoint.load(tmp_path / name)
    assert not (tmp_path / "sprung").exists() and not (tmp_path / "exp").exists()
