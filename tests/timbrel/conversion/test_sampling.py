"""Seeds and sampling settings at conversion."""

from functools import cache

import pytest
import soundfile

from tests.helpers import load
from tests.timbrel.conversion.sounds import hummed
from timbrel import Converter, TimbrelError
from timbrel.cli import main
from util.audio.writer import write_audio


@pytest.fixture(scope="module")
def run_of(train_into, tmp_path_factory):
    log_dir = tmp_path_factory.mktemp("runs")
    return cache(lambda model: train_into(log_dir, model, "epochs=1"))


@pytest.fixture
def convert(run_of, tmp_path):
    """convert(model, *flags) gives the samples that the command writes."""
    write_audio(tmp_path / "in.wav", hummed(150, 0.503))

    def run(model, *flags):
        words = [run_of(model), tmp_path / "in.wav", "--speaker", "john", "-o", tmp_path / "out.wav", "--overwrite"]
        assert main(["convert", *map(str, words), *flags]) == 0
        return soundfile.read(tmp_path / "out.wav", dtype="int16")[0].tolist()

    return run


@pytest.mark.parametrize("model", ["taco_ar", "taco_mol", "vits", "grad_tts", "diffwave", "flow"])
@pytest.mark.slow
def test_a_seed_repeats_a_take_and_another_changes_it(convert, model):
    assert convert(model) == convert(model, "--seed", "0") != convert(model, "--seed", "-1")


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("vits", ["temperature=0"]),
        ("taco_mol", ["max_drift=0"]),
        ("grad_tts", ["solver=ode", "steps=1", "temperature=0"]),
        ("diffwave", ["fast=false", "fast_betas=[0.1, 0.9]", "temperature=0.5"]),
        ("flow", ["steps=1", "steps=10", "temperature=0", "guidance=0"]),
    ],
)
@pytest.mark.slow
def test_each_sampling_setting_changes_the_audio_and_not_its_length(convert, model, changes):
    usual = convert(model)
    for change in changes:
        changed = convert(model, "--sampling", change)
        assert changed != usual and len(changed) == len(usual) == 8048, change


def test_without_temperature_the_seed_does_not_matter(convert):
    flags = ["--sampling", "temperature=0", "--sampling", "steps=2"]
    assert convert("flow", *flags) == convert("flow", *flags, "--seed", "5")


def test_the_stop_token_may_be_left_to_end_a_conversion(convert):
    samples = len(convert("taco_mol", "--sampling", "keep_length=false"))
    assert samples % (3 * 160) == 0 and abs(samples - 8048) < 0.13 * 16000


@pytest.mark.parametrize(
    ("model", "sampling", "message"),
    [
        ("flow", {"step": 2}, "sampling.step: unknown key. Did you mean 'steps'"),
        ("flow", {"steps": 0}, "sampling.steps: .*greater than 0"),
        ("flow", {"width": 8}, "unknown key"),
        ("grad_tts", {"solver": "euler"}, "'ode' or 'sde'"),
        ("diffwave", {"fast_betas": [0.001, 0.5]}, "beyond the noise levels of training.*at least 0.01"),
        ("diffwave", {"fast_betas": [0.9, 0.9, 0.9]}, "beyond the noise levels of training"),
        ("taco_ar", {"steps": 2}, "TacoARTrainer has no sampling settings"),
    ],
)
def test_a_bad_sampling_setting_is_explained(run_of, model, sampling, message):
    with pytest.raises(TimbrelError, match=message):
        Converter(run_of(model), sampling=sampling)


def test_output_that_is_not_finite_is_refused_and_not_written(run_of, small_corpus, tmp_path):
    converter = Converter(run_of("flow"), sampling={"temperature": 1000})
    with pytest.raises(TimbrelError, match=r"not finite.*temperature"):
        converter.convert(small_corpus / "john" / "demo_001.opus", tmp_path / "out.wav", speaker="john")
    assert not (tmp_path / "out.wav").exists()


def test_a_run_resumes_with_other_sampling_and_does_not_compare_scores_across_it(train):
    before = load(train("flow", "epochs=1") / "ckpt" / "best.pth")
    after = load(train("flow", "epochs=2", "decoder_params.sampling.temperature=9") / "ckpt" / "best.pth")
    assert after["score"] > before["score"] and after["epochs"] == 2
    assert after["config"]["decoder_params"]["sampling"]["temperature"] == 9
