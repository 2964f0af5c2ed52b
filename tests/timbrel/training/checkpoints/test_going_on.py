"""A run goes on with its own data, settings, speakers and held-out slices."""

import shlex
import shutil

import numpy as np
import pytest

import timbrel
from dataset.split_record import SplitRecord
from model.files.frames import FILE_NAME
from tests.helpers import CONFIGS, assert_same_state, copy_demo, demo_audio, demo_path, load, logged, write_lines
from timbrel import TimbrelError
from timbrel.cli import main
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.testset.protocol import Selection, build_protocol
from timbrel.training.config.loading import load_config
from timbrel.training.run import resume_command
from timbrel.training.setup.run_folder import RunFolder
from util.audio.core import Audio
from util.audio.writer import write_audio


def test_resume_needs_only_the_folder_even_if_the_config_is_gone(train, small_corpus, dump_dir, tmp_path, caplog):
    unbroken = train("fastspeech2", "optimizer.lr=1e-3", exp_name="unbroken")
    (config := tmp_path / "mine.yaml").write_text(f"extends: {CONFIGS / 'fastspeech2.yaml'}")
    overrides = [f"dump_dir={dump_dir}", "optimizer.lr=1e-3", "epochs=1"]
    run = timbrel.train(config, data=small_corpus, log_dir=tmp_path, overrides=overrides).rename(tmp_path / "moved")
    config.unlink()
    assert main(["train", "--resume", str(run), "epochs=2"]) == 0
    assert_same_state(load(run / "ckpt/epoch_2.pth"), load(unbroken / "ckpt/epoch_2.pth"))
    assert (run / "config.yaml").read_text().startswith("extends") and "keeps its own" not in caplog.text
    for options, cause in (({"reset": True}, "Leave out --reset"), ({"resume": tmp_path}, "no checkpoint")):
        with pytest.raises(TimbrelError, match=cause):
            timbrel.train(**{"resume": run, **options})


@pytest.mark.parametrize("fine_tunes", [False, True])
@pytest.mark.slow
def test_a_checkpoint_without_data_brings_its_own(train, small_corpus, fine_tunes):
    start = train("fastspeech2", "epochs=1") / "ckpt/epoch_1.pth"
    run = train(
        "fastspeech2", f"load_only_params={fine_tunes}", "epochs=2", data=None, exp_name="next", pretrained_model=start
    )
    assert load(run / "ckpt/epoch_2.pth")["config"]["data"] == str(small_corpus)


@pytest.mark.slow
def test_each_start_records_the_users_file_so_that_an_edit_counts_once(small_corpus, dump_dir, tmp_path):
    def lr_after(steps, lr, *overrides):
        config = write_lines(tmp_path / "mine.yaml", f"extends: {CONFIGS / 'flow.yaml'}", f"optimizer: {{lr: {lr}}}")
        words = [f"dump_dir={dump_dir}", f"max_steps={steps}", "valid_items=1", *overrides]
        run = timbrel.train(config, data=small_corpus, log_dir=tmp_path, overrides=words)
        return logged(run, "learning_rate/generator")[steps]

    assert lr_after(1, 0.001, "optimizer.lr=0.002", "scheduler.type=constant", "scheduler.warmup_steps=0") == 0.002
    assert lr_after(2, 0.001) == 0.002
    assert lr_after(3, 0.003) == 0.003
    timbrel.train(resume=tmp_path / "mine/default", overrides=["max_steps=4", "optimizer.lr=0.004"])
    assert lr_after(5, 0.003) == 0.004


def test_going_back_in_a_fine_tuned_run_resumes_it(train, finished_runs, caplog):
    start = finished_runs["fastspeech2"] / "ckpt/best.pth"
    run = train("fastspeech2", "load_only_params=true", pretrained_model=start)
    timbrel.train(resume=run, pretrained_model=run / "ckpt/epoch_1.pth", overrides=["max_steps=4"])
    assert f"Resumed from {run / 'ckpt/epoch_1.pth'} at step 3" in caplog.text


def test_the_first_lines_name_the_limits_and_the_one_that_was_not_asked_for(small_corpus, dump_dir, tmp_path, caplog):
    (config := tmp_path / "mine.yaml").write_text(f"extends: {CONFIGS / 'fastspeech2.yaml'}\nmax_minutes: 0.0001")
    timbrel.train(config, data=small_corpus, log_dir=tmp_path, overrides=[f"dump_dir={dump_dir}", "max_steps=100000"])
    first_lines = " ".join(caplog.messages[:4])
    assert "max_steps=100000, max_minutes=0.0001" in first_lines and "Add max_minutes=null" in first_lines


def test_the_printed_command_parses_whatever_the_names_begin_with(small_corpus, dump_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(small_corpus, "-data")
    config = load_config(CONFIGS / "fastspeech2.yaml", [f"dump_dir={dump_dir}", "max_steps=1"], "-data")
    command = resume_command(config, RunFolder.named("-l", "-m", "-v2"), None, "python")
    assert main(shlex.split(command)[3:]) == 0 and (tmp_path / "-l/-m/-v2/ckpt/step_1.pth").is_file()


@pytest.mark.slow
def test_retrieval_frames_follow_the_data(train, tmp_path):
    data = copy_demo(tmp_path / "data", ["john"], range(1, 4))

    def frames(steps):
        return (
            train("fastspeech2", f"max_steps={steps}", "epochs=null", "split.valid=0", data=data) / FILE_NAME
        ).read_bytes()

    first = frames(1)
    shutil.copy(demo_path("john", 9), data / "john")
    assert len(frames(2)) > len(first)
    (data / "john" / demo_path("john", 9).name).unlink()
    assert frames(3) == first


@pytest.mark.parametrize(("then", "now", "speakers"), [("auto", "false", ["me"]), ("false", "auto", ["day1", "day2"])])
@pytest.mark.slow
def test_a_run_keeps_its_speakers_whatever_single_speaker_has_become(train, tmp_path, then, now, speakers):
    copy_demo(tmp_path / "me", ["john"], [1, 2], transcripts=False).joinpath("john").rename(tmp_path / "me/day1")
    copy_demo(tmp_path / "me", ["john"], [3, 4], transcripts=False).joinpath("john").rename(tmp_path / "me/day2")
    for steps, single in enumerate((then, now), 1):
        run = train("fastspeech2", f"max_steps={steps}", f"single_speaker={single}", data=tmp_path / "me")
    voice = Candidate.load("voice", run, Changes())
    assert voice.budget[0] == 2 and list(voice.statistics.speakers) == speakers
    assert build_protocol(voice, Selection(None, None, None, None, 2)).references[speakers[0]]


def long_recording(path, sentences):
    parts = [np.pad(demo_audio("john", number).at_rate(16000), (0, 8000)) for number in range(1, sentences + 1)]
    write_audio(path, Audio(np.concatenate(parts), 16000))
    return path


@pytest.mark.slow
def test_one_long_recording_has_slices_held_out_for_good(train, tmp_path, caplog):
    talk = long_recording(tmp_path / "me/talk.wav", 26)
    run = train("fastspeech2", "max_steps=1", "split={valid: 0.05, test: 0.05}", data=talk.parent)
    voice = Candidate.load("voice", run, Changes())
    protocol = build_protocol(voice, Selection(None, None, None, None, 4))

    def splits(recordings):
        return {split for one in recordings for split in voice.split_record.splits_of(one, protocol.hashes[one])}

    assert splits(pair.real for pair in protocol.pairs) == {"test"} and splits(protocol.references["me"]) == {"train"}
    assert "flatter" not in caplog.text and ["synthetic" in one for one in protocol.warnings] == [True]

    copy_demo(talk.parent, ["john"], range(30, 34), transcripts=False)
    for path in (talk.parent / "john").iterdir():
        path.rename(talk.with_name(path.name))
    timbrel.train(resume=run, overrides=["max_steps=2"])
    later = SplitRecord.from_tensors(load(run / "ckpt/step_2.pth")["recordings"])
    assert (
        later.slices == voice.split_record.slices
        and voice.split_record.marks["test"] <= later.marks["test"] - later.marks["train"]
    )


@pytest.mark.slow
def test_a_recording_too_short_to_slice_is_not_scored_against_itself(train, tmp_path):
    run = train("fastspeech2", "max_steps=1", data=long_recording(tmp_path / "me.wav", 4))
    protocol = build_protocol(Candidate.load("voice", run, Changes()), Selection(None, None, None, None, 2))
    (reference,), (real,) = protocol.references["me"], {pair.real for pair in protocol.pairs}
    assert reference.span[1] <= real.span[0]
