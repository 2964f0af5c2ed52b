"""What commit e0ecd9d stored still converts to the same audio, and trains on to the same losses.

Each run in fixtures/release_2 is at step 3 on the corpus of release_1, and lies beside what that commit made of it. The
base that `source_filter` started from and the encoder's run that `live` names are no longer at their stored paths.
Never write these files again with later code.
"""

import json
import math
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import soundfile

import timbrel
from tests.helpers import ROOT, load, logged, metrics_in
from timbrel.cli import main

RELEASE = ROOT / "tests" / "fixtures" / "release_2"
CORPUS = RELEASE.with_name("release_1") / "corpus"
SOURCE = CORPUS / "ljspeech" / "1.flac"
VOICES = ["source_filter", "live", "vits_mel"]


def assert_close(found, expected):
    assert len(found) == len(expected)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)  # processors round differently


def assert_converts_to(name, voice, **options):
    expected, expected_rate = soundfile.read(RELEASE / name)
    found, rate = timbrel.Converter(voice, device="cpu").convert(SOURCE, speaker="john", **options)
    assert rate == expected_rate
    assert_close(found, expected)


def assert_losses(run, name):
    expected = json.loads((RELEASE / name).read_text())
    assert logged(run, "train/loss") == pytest.approx({int(step): loss for step, loss in expected.items()}, rel=1e-3)


@pytest.fixture
def train_as(tmp_path, dump_dir):
    """train_as(name, **overrides) runs a fixture's config in a copy of its folder."""

    def run(name, **overrides):
        shutil.copytree(RELEASE / name, tmp_path / name / "default")
        config, overrides = RELEASE / name / "config.resolved.yaml", {"dump_dir": dump_dir, **overrides}
        return timbrel.train(config, data=CORPUS, log_dir=tmp_path, model_name=name, overrides=overrides)

    return run


@pytest.mark.parametrize("file", [".", "voice.safetensors"])
@pytest.mark.parametrize("name", VOICES)
def test_a_voice_converts_to_the_same_audio(name, file):
    assert_converts_to(f"{name}/converted.flac", RELEASE / name / file, retrieval=0.5)


def test_a_song_comes_out_the_same():
    assert_converts_to("source_filter/sung.flac", RELEASE / "source_filter", mode="song")


def test_a_lone_checkpoint_on_the_shipped_encoder_converts_to_the_same_audio():
    """It has no copy of its encoder. model/bases/README.md says how to keep it working when that is replaced."""
    assert_converts_to("on_shipped_encoder/converted.flac", RELEASE / "on_shipped_encoder")


@pytest.mark.parametrize("name", VOICES)
def test_a_run_resumes_to_the_same_losses(train_as, name):
    assert_losses(train_as(name, max_steps=5), f"{name}/resumed_losses.json")


def test_a_causal_encoder_trains_on(train_as):
    run = train_as("causal_encoder", max_steps=5)
    losses = logged(run, "train/loss")
    assert list(losses) == [4, 5] and all(map(math.isfinite, losses.values()))
    assert load(run / "ckpt" / "step_5.pth")["run_id"] == (RELEASE / "causal_encoder" / "run_id").read_text().strip()


def test_a_run_from_a_base_begins_with_the_same_losses(train_as):
    assert_losses(train_as("base", base=RELEASE / "base" / "base.safetensors"), "base/first_losses.json")


@pytest.mark.slow
def test_a_live_voice_streams_the_same_audio():
    stream = timbrel.Converter(RELEASE / "live" / "voice.safetensors", device="cpu").stream(16000, speaker="john")
    assert_close(stream.process(soundfile.read(SOURCE)[0]), soundfile.read(RELEASE / "live" / "streamed.flac")[0])


@pytest.mark.slow
def test_an_onnx_step_runs_in_the_example_and_equals_a_new_export(tmp_path):
    old, new = RELEASE / "live" / "step.onnx", tmp_path / "step.onnx"
    assert main(["export", str(RELEASE / "live"), "--onnx", "-o", str(new)]) == 0
    pcm, interfaces, outputs = soundfile.read(SOURCE, dtype="int16")[0].tobytes(), [], []
    for path in (old, new):
        session = onnxruntime.InferenceSession(path)
        ends = [(one.name, one.type, one.shape) for one in (*session.get_inputs(), *session.get_outputs())]
        interfaces.append((ends, json.loads(session.get_modelmeta().custom_metadata_map["timbrel"])))
        words = [sys.executable, ROOT / "examples" / "live_onnx.py", path]
        outputs.append(np.frombuffer(subprocess.check_output(words, input=pcm), "<i2") / 32768)
    assert interfaces[0] == interfaces[1]
    assert_close(outputs[1], outputs[0])


def test_votes_join_their_report_with_the_same_results(tmp_path):
    report = shutil.copytree(RELEASE / "study" / "report", tmp_path / "report")
    assert main(["study", str(report), "--merge", str(RELEASE / "study" / "votes.json")]) == 0
    assert metrics_in(report)["listening"] == json.loads((RELEASE / "study" / "listening.json").read_text())
