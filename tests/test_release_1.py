"""What commit a3880c4 stored still converts to the same audio, and resumes to the same losses.

Each folder of fixtures/release_1 is a tiny run at step 3, with the voice that it exported, what that voice made of
SOURCE, and the losses of its next two steps. The vocoder and the recogniser are inside a decoder's voice. Never write
these files again with later code.
"""

import json
import shutil

import numpy as np
import pytest
import soundfile

import timbrel
from tests.helpers import ROOT, logged

RELEASE = ROOT / "tests" / "fixtures" / "release_1"
SOURCE = RELEASE / "corpus" / "ljspeech" / "1.flac"
DECODERS = ["fastspeech2", "taco_ar", "taco_mol", "vits", "grad_tts", "diffwave", "flow"]


def assert_converts_as_released(converter, trainer, **options):
    expected, expected_rate = soundfile.read(RELEASE / trainer / "converted.flac")
    found, rate = converter.convert(SOURCE, speaker="john", **options)
    assert (len(found), rate) == (len(expected), expected_rate)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)  # processors round differently


@pytest.mark.parametrize("file", [".", "voice.safetensors"])
@pytest.mark.parametrize("trainer", DECODERS)
def test_a_decoder_converts_to_the_same_audio(trainer, file):
    assert_converts_as_released(timbrel.Converter(RELEASE / trainer / file, device="cpu"), trainer, retrieval=0.5)


@pytest.mark.parametrize("trainer", ["vocoder", "recognizer"])
def test_a_voice_with_a_trained_part_inside_converts_to_the_same_audio(trainer):
    assert_converts_as_released(timbrel.Converter(RELEASE / trainer / "voice.safetensors", device="cpu"), trainer)


def test_a_vocoders_run_gives_the_same_audio():
    converter = timbrel.Converter(RELEASE / "flow", vocoder=RELEASE / "vocoder", device="cpu")
    assert_converts_as_released(converter, "vocoder")


@pytest.mark.parametrize("trainer", [*DECODERS, "vocoder", "recognizer"])
def test_a_run_resumes_to_the_same_losses(trainer, tmp_path, dump_dir):
    run = shutil.copytree(RELEASE / trainer, tmp_path / trainer / "default")
    timbrel.train(
        RELEASE / trainer / "config.resolved.yaml",
        data=RELEASE / "corpus",
        log_dir=tmp_path,
        model_name=trainer,
        overrides={"max_steps": 5, "dump_dir": dump_dir},
    )
    expected = json.loads((run / "resumed_losses.json").read_text())
    assert logged(run, "train/loss") == pytest.approx({int(step): loss for step, loss in expected.items()}, rel=1e-3)
