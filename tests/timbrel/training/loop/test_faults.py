import re
import shutil

import numpy as np
import pytest
import torch

from tests.helpers import TRIAL, assert_same_state, load, names_in
from tests.timbrel.training.helpers import fault
from timbrel import Callback
from util.errors import TimbrelError

BAD = "john/demo_003.opus"


@pytest.mark.parametrize("kind", ["nan_loss", "nan_gradient"])
def test_a_step_that_is_not_finite_changes_nothing_and_names_its_recordings(train, caplog, kind):
    states = []
    note = Callback(lambda at: states.append({k: v.clone() for k, v in at.trainer.state_dict().items()}), "1 step")
    train(TRIAL, fault(kind, BAD, from_step=4), "max_skipped_steps=2", callbacks=[note])
    ((step, names),) = re.findall(r"Skipped step (\d): .* It had (.*)\.", caplog.text)
    assert BAD in names and len(states) == 6
    torch.testing.assert_close(states[int(step) - 1], states[int(step) - 2], rtol=0, atol=0)  # batch norm's too


def test_of_accumulated_batches_only_the_one_at_fault_is_named(train, caplog):
    train(TRIAL, fault("nan_loss", BAD), "batch_size=1", "accumulate=4", "epochs=1")
    assert re.findall(r"It had (.*)\.", caplog.text) == [BAD]


def test_a_streak_stops_the_run_with_the_last_good_checkpoints_intact(train, tmp_path):
    same = ["save_freq=1 step", "keep_checkpoints=1", "valid_freq=99", "max_skipped_steps=4", "epochs=9"]
    with pytest.raises(TimbrelError, match=r"4 steps in a row.*Go back with -p .*step_4.pth"):
        train(TRIAL, *same, fault("nan_loss", from_step=6))
    assert names_in(tmp_path / "exp/trial/default/ckpt") == ["step_4.pth", "step_5.pth"]


@pytest.mark.parametrize(("name", "value"), [("out.bias", torch.inf), ("norm.running_var", torch.nan)])
def test_weights_that_are_not_finite_are_never_saved(train, caplog, name, value):
    train(TRIAL, "epochs=1", "keep_checkpoints=1")
    spoil = Callback(lambda at: at.trainer.state_dict()[name].fill_(value), "5 steps")
    assert names_in(train(TRIAL, "epochs=2", callbacks=[spoil]) / "ckpt") == ["best.pth", "epoch_1.pth"]
    assert "Not saving step 6" in caplog.text


def test_an_exception_names_its_recordings_and_the_steps_before_it_are_saved(train, tmp_path):
    with pytest.raises(KeyError) as caught:
        train(TRIAL, fault("error", from_step=5))
    assert re.fullmatch(r"This was in step 5. It had (\w+/demo_\d+.opus(, |\.)){2,4}", caught.value.__notes__[0])
    run = tmp_path / "exp/trial/default"
    assert caught.value.__notes__[0] in (run / "train.log").read_text() and (run / "ckpt/step_4.pth").exists()
    runs = [train(TRIAL, fault("error", from_step=99), exp_name=name) for name in ("default", "unbroken")]
    assert_same_state(*(load(run / "ckpt/epoch_2.pth") for run in runs))


@pytest.mark.parametrize(
    ("batching", "advice"), [("batch_size=4", "batch_size from 4"), ("batch_frames=160", "batch_frames from 160")]
)
def test_running_out_of_memory_names_the_setting_to_lower(train, batching, advice):
    with pytest.raises(TimbrelError, match=f"Out of memory in step .*40 frames. Lower {advice}.*accumulate.*{BAD}"):
        train(TRIAL, batching, fault("memory", BAD))


@pytest.mark.slow
def test_features_that_vanish_under_a_loader_worker_give_one_message(train, dump_dir, tmp_path):
    dump = shutil.copytree(dump_dir, tmp_path / "dump")
    remove = Callback(lambda _: shutil.rmtree(dump), "start")
    with pytest.raises(TimbrelError, match=r"^Cannot read the features of \w+/demo_\d+.opus: .* that they share.$"):
        train(TRIAL, f"dump_dir={dump}", "num_workers=1", callbacks=[remove])


def test_features_that_make_no_batch_are_named(train, dump_dir, tmp_path):
    dump = shutil.copytree(dump_dir, tmp_path / "dump")

    def narrow_the_prosody(_):
        for path in dump.glob("timbrel/prosody*/*/*.npy"):
            np.save(path, np.load(path)[:, :1])

    with pytest.raises(IndexError, match=r"This was in loading a batch of \w+/demo_\d+.opus"):
        train(TRIAL, f"dump_dir={dump}", callbacks=[Callback(narrow_the_prosody, "start")])
