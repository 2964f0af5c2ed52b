"""Which recordings a run trains and validates on."""

import re
import shutil
from collections import Counter

import pytest

from tests.helpers import TRIAL, assert_same_state, copy_demo, demo_path, load, logged, metrics_in
from timbrel.cli import main
from util.errors import TimbrelError


def steps_in(text):
    """The recordings of each step, from a log at debug verbosity."""
    return [names.split(", ") for names in re.findall(r"Step \d+: .* It had (.*)\.\n", text)]


@pytest.fixture
def few(tmp_path):
    return copy_demo(tmp_path / "few", ["cori"], [20, 21])


@pytest.mark.slow
def test_added_recordings_join_a_run_that_keeps_its_speakers_split_and_schedule(train, tmp_path, caplog):
    data = copy_demo(tmp_path / "data", ["john", "ljspeech"], range(1, 7), transcripts=False)
    same = ["split.valid=0.3", "verbosity=debug", "batch_size=1", "show_freq=1"]
    train(TRIAL, *same, "epochs=1", data=data)
    trained = {name for step in steps_in(caplog.text) for name in step}
    held_out = {path.relative_to(data).as_posix() for path in data.glob("*/*")} - trained
    copy_demo(data, ["cori", "john", "ljspeech"], range(1, 13))  # transcripts, too, which are hashed in place of bytes
    caplog.clear()
    run = train(TRIAL, *same, "epochs=2", data=data)
    now_trained = {name for step in steps_in(caplog.text) for name in step}
    assert trained < now_trained and held_out and not held_out & now_trained
    assert "recordings: 12 -> 24; new recordings: 12" in caplog.text and "Leaving out cori" in caplog.text
    assert load(run / "ckpt/epoch_2.pth")["statistics"] == load(run / "ckpt/epoch_1.pth")["statistics"]
    for step, rate in logged(run, "learning_rate/generator").items():
        assert rate == pytest.approx(5e-3 * min(step / 3, (3 / step) ** 0.5))

    caplog.clear()
    train(TRIAL, *same, data=data, exp_name="afresh")
    assert held_out & {name for step in steps_in(caplog.text) for name in step}  # so it was the resuming that kept them


@pytest.mark.slow
def test_corpora_are_drawn_by_weight_and_evaluated_together(train, small_corpus, few, tmp_path, caplog):
    data = f"data=[{{path: {small_corpus}, weight: 1}}, {{path: {few}, weight: 3}}]"
    run = train(TRIAL, data, "verbosity=debug", "batch_size=1", "epochs=4", "split.test=0.2", data=None)
    draws = Counter(name.startswith("cori") for step in steps_in(caplog.text) for name in step)
    assert draws[True] == pytest.approx(0.75 * draws.total(), abs=1)
    no_models = ["--asr", "none", "--speaker-model", "none", "--naturalness", "none"]
    assert main(["evaluate", str(run), "-o", str(tmp_path / "out"), "--count", "2", *no_models]) == 0
    assert not any("no real speech" in warning for warning in metrics_in(tmp_path / "out")["warnings"])


@pytest.mark.slow
def test_pooled_corpora_with_balanced_speakers_by_frames_and_in_order_resume_exactly(train, small_corpus, few, caplog):
    same = [f"data=[{small_corpus}, {few}]", "balance_speakers=true", "first_epoch=long_to_short", "verbosity=debug"]
    same += ["batch_frames=900", "crop_frames=null", "epochs=3"]
    unbroken = train(TRIAL, *same, data=None, exp_name="unbroken")
    steps = steps_in(caplog.text)
    draws = Counter(name.split("/")[0] for step in steps for name in step)
    assert len(set(map(len, steps))) > 1 and draws["cori"] > 0.5 * draws["john"]  # repeats within a step are named once
    for stop in (2, len(steps) - 2):
        train(TRIAL, *same, f"max_steps={stop}", data=None)
    assert_same_state(
        load(train(TRIAL, *same, "max_steps=null", data=None) / "ckpt/epoch_3.pth"), load(unbroken / "ckpt/epoch_3.pth")
    )


def test_named_sets_and_the_training_slice_are_scored_apart_and_can_choose_the_best(
    train, small_corpus, tmp_path, caplog
):
    other = copy_demo(tmp_path / "other", ["john", "cori"], [30, 31])
    sets = f"valid_sets={{other: {other}, all: {small_corpus}}}"
    run = train(TRIAL, sets, "valid_train_items=10", "best_by=other/mel", "batch_size=3")
    assert "other: leaving out cori" in caplog.text and "all will flatter the model: training has 10" in caplog.text
    last = {name: logged(run, f"valid/{name}mel")[8] for name in ("", "train/", "all/", "other/")}
    assert len(set(last.values())) == 4
    assert min(last[""], last["train/"]) < last["all/"] < max(last[""], last["train/"])  # it is those two together
    assert load(run / "ckpt/best.pth")["score"] == min(logged(run, "valid/other/mel").values())
    plain = train(TRIAL, "batch_size=3", exp_name="plain")
    assert_same_state(load(run / "ckpt/epoch_2.pth"), load(plain / "ckpt/epoch_2.pth"))


def test_a_flat_set_belongs_to_a_single_speaker_whatever_its_name(train, few, tmp_path):
    (tmp_path / "phone").mkdir()
    shutil.copy(demo_path("cori", 30), tmp_path / "phone")
    assert logged(train(TRIAL, f"valid_sets.phone={tmp_path / 'phone'}", data=few), "valid/phone/loss")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["valid_sets.few={few}"], "only cori, and none of the speakers"),
        (["valid_sets.few={few}/typo"], "typo does not exist"),
        (["batch_frames=39"], "longest item alone has 40 frames"),
        (["data=[{few}, {few}/cori]"], "already includes"),
    ],
)
def test_data_that_cannot_work_is_refused(train, small_corpus, few, overrides, message):
    with pytest.raises(TimbrelError, match=message):
        train(TRIAL, f"data={small_corpus}", *(one.format(few=few) for one in overrides), data=None)
