"""What each release stored still converts to the same audio, and trains on to the same losses.

fixtures/release_1 was written by commit a3880c4, and release_2 by e0ecd9d. Each run is at step 3, beside the voice that
it exported, what that voice made of SOURCE, and the losses of its next two steps. The base and the encoder's run that
some of them name are no longer at their stored paths. Never write these files again with later code.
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

FIRST, SECOND = (ROOT / "tests" / "fixtures" / f"release_{number}" for number in (1, 2))
SOURCE = FIRST / "corpus" / "ljspeech" / "1.flac"
DECODERS = [FIRST / name for name in ("fastspeech2", "taco_ar", "taco_mol", "vits", "grad_tts", "diffwave", "flow")]
DECODERS += [SECOND / name for name in ("source_filter", "live", "vits_mel")]
PARTS = [FIRST / "vocoder", FIRST / "recognizer"]  # each one's voice is a decoder's that has this part inside


def named(run):
    return run.name


def assert_close(found, expected):
    assert len(found) == len(expected)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)  # processors round differently


def assert_converts_to(file, voice, vocoder=None, **options):
    expected, expected_rate = soundfile.read(file)
    found, rate = timbrel.Converter(voice, vocoder=vocoder, device="cpu").convert(SOURCE, speaker="john", **options)
    assert rate == expected_rate
    assert_close(found, expected)


def assert_losses(run, file):
    expected = json.loads(file.read_text())
    assert logged(run, "train/loss") == pytest.approx({int(step): loss for step, loss in expected.items()}, rel=1e-3)


@pytest.fixture
def train_as(tmp_path, dump_dir):
    """train_as(folder, **overrides) runs a fixture's config in a copy of its folder."""

    def run(folder, **overrides):
        shutil.copytree(folder, tmp_path / "model" / "default")
        options = {"log_dir": tmp_path, "model_name": "model", "overrides": {"dump_dir": dump_dir, **overrides}}
        return timbrel.train(folder / "config.resolved.yaml", data=FIRST / "corpus", **options)

    return run


@pytest.mark.parametrize("file", [".", "voice.safetensors"])
@pytest.mark.parametrize("run", DECODERS, ids=named)
def test_a_decoder_converts_to_the_same_audio(run, file):
    assert_converts_to(run / "converted.flac", run / file, retrieval=0.5)


@pytest.mark.parametrize("run", PARTS, ids=named)
def test_a_voice_with_a_trained_part_inside_converts_to_the_same_audio(run):
    assert_converts_to(run / "converted.flac", run / "voice.safetensors")


def test_a_vocoders_run_gives_the_same_audio():
    assert_converts_to(FIRST / "vocoder" / "converted.flac", FIRST / "flow", vocoder=FIRST / "vocoder")


def test_a_song_comes_out_the_same():
    assert_converts_to(SECOND / "source_filter" / "sung.flac", SECOND / "source_filter", mode="song")


def test_a_lone_checkpoint_on_the_shipped_encoder_converts_to_the_same_audio():
    """It has no copy of its encoder. model/bases/README.md says how to keep it working when that is replaced."""
    assert_converts_to(SECOND / "on_shipped_encoder" / "converted.flac", SECOND / "on_shipped_encoder")


@pytest.mark.parametrize("run", [*DECODERS, *PARTS], ids=named)
def test_a_run_resumes_to_the_same_losses(train_as, run):
    assert_losses(train_as(run, max_steps=5), run / "resumed_losses.json")


def test_a_causal_encoder_trains_on(train_as):
    """Its losses are not fixed, since they depend on simulated rooms that may be improved."""
    run = train_as(SECOND / "causal_encoder", max_steps=5)
    losses = logged(run, "train/loss")
    assert list(losses) == [4, 5] and all(map(math.isfinite, losses.values()))
    assert load(run / "ckpt" / "step_5.pth")["run_id"] == (SECOND / "causal_encoder" / "run_id").read_text().strip()


def test_a_run_from_a_base_begins_with_the_same_losses(train_as):
    folder = SECOND / "base"
    assert_losses(train_as(folder, base=folder / "base.safetensors"), folder / "first_losses.json")


def through_step(path):
    """Run an ONNX step on the source at its own pitch, with the noise that a stream draws."""
    session, random, outputs = onnxruntime.InferenceSession(path), np.random.default_rng(0), []
    inputs, types = session.get_inputs(), {"tensor(float)": np.float32, "tensor(double)": np.float64}
    state = {one.name: np.zeros(one.shape, types[one.type]) for one in inputs[4:]}
    wave, target = soundfile.read(SOURCE, dtype="float32")[0], {"speaker": [0], "pitch": np.zeros(2, np.float32)}
    for audio in wave[: len(wave) // 320 * 320].reshape(-1, 320):
        noise = random.standard_normal(inputs[1].shape, np.float32)
        output, *after = session.run(None, {"audio": audio, "noise": noise, **target, **state})
        state = dict(zip(state, after, strict=True))
        outputs.append(output)
    return np.concatenate(outputs)


def assert_close_but_for_level(found, expected):
    """A stream's gate, gain and F0 range belong to the release that runs it, and all else to the voice."""
    count = min(len(found), len(expected)) // 80
    found, expected = (one[: 80 * count].reshape(count, 80) for one in (found, expected))
    is_open = found.any(axis=1)
    found, expected = found[is_open], expected[is_open]
    assert is_open.mean() > 0.5
    ramps = found[:, :, None] * np.vander(np.linspace(0, 1, 80), 3)  # for the ratio of two changing gains
    assert_close((ramps @ np.linalg.pinv(ramps) @ expected[:, :, None]).ravel(), expected.ravel())


@pytest.mark.slow
def test_a_live_voice_streams_the_same_audio():
    converter = timbrel.Converter(SECOND / "live" / "voice.safetensors", device="cpu")
    found = converter.stream(16000, speaker="john", pitch="keep").process(soundfile.read(SOURCE)[0])
    assert_close_but_for_level(found[319:], through_step(SECOND / "live" / "step.onnx"))


@pytest.mark.slow
def test_an_onnx_step_runs_in_the_example_and_equals_a_new_export(tmp_path):
    old, new = SECOND / "live" / "step.onnx", tmp_path / "step.onnx"
    assert main(["export", str(SECOND / "live"), "--onnx", "-o", str(new)]) == 0
    pcm, interfaces = soundfile.read(SOURCE, dtype="int16")[0].tobytes(), []
    for path in (old, new):
        session = onnxruntime.InferenceSession(path)
        ends = [(one.name, one.type, one.shape) for one in (*session.get_inputs(), *session.get_outputs())]
        documented = [one for one in ends if "state_" not in one[0]]
        interfaces.append((documented, json.loads(session.get_modelmeta().custom_metadata_map["timbrel"])))
        assert any(subprocess.check_output([sys.executable, ROOT / "examples" / "live_onnx.py", path], input=pcm))
    assert interfaces[0] == interfaces[1]
    assert_close_but_for_level(through_step(new), through_step(old))


def test_votes_join_their_report_with_the_same_results(tmp_path):
    report = shutil.copytree(SECOND / "study" / "report", tmp_path / "report")
    assert main(["study", str(report), "--merge", str(SECOND / "study" / "votes.json")]) == 0
    assert metrics_in(report)["listening"] == json.loads((SECOND / "study" / "listening.json").read_text())
