"""What every trainer must do. tests/timbrel/training/loop/test_step.py runs each in two processes."""

import copy
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from decoder.base import Step
from decoder.layers.masking import frame_l1
from model.registry import TRAINERS
from model.stored import StoredModel
from tests.helpers import (
    CONFIGS,
    TINY_MODELS,
    fresh_voice,
    made_up_batch,
    steady_settings,
    tiny_settings,
    with_nan_padding,
)
from timbrel import Converter
from timbrel.training.config.loading import load_config
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import Hardware
from timbrel.training.progress import TrainingProgress
from timbrel.training.run import launch_run
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.step import StepRunner
from timbrel.training.validation.items import validation_items
from timbrel.training.validation.losses import validate

LENGTHS = [31, 20, 7]  # the last is shorter than any slice
CONTESTED = {"adversarial", "feature_matching", "discriminator", "kl"}  # losses that another loss pushes up


def all_losses(trainer, batch):
    step = Step(5)
    return {name: total for phase in trainer.phases() for name, total in trainer.losses(phase, batch, step).items()}


@torch.no_grad()
def errors_of(voice, batch):
    """Each loss over several draws of noise, and the spectral distance of synthesis."""
    draws = [all_losses(voice.trainer.eval(), with_seeds(batch, -draw)) for draw in range(1, 9)]
    errors = {name: sum(losses[name] for losses in draws).item() for name in draws[0]}
    return {**errors, "synthesis": frame_l1(voice.to_mel(voice.synthesize(batch)), batch.mel, batch.mask).item()}


def with_seeds(batch, draw):
    return replace(batch, seeds=tuple(100 * draw + seed for seed in batch.seeds))


@pytest.fixture(scope="module", params=TINY_MODELS)
def fitted(request):
    """A trainer fitted to one batch, under fresh noise at every step."""
    settings = steady_settings(request.param, "scheduler.type=constant", "optimizer.lr=0.01", "clip_norm=10")
    voice, batch = fresh_voice(settings), made_up_batch(settings, LENGTHS)
    before = errors_of(voice, batch)
    runner = StepRunner(voice.trainer.train(), settings, Hardware("cpu", 1, None), Ranks())
    for steps in range(80):
        runner.step([with_seeds(batch, steps)], TrainingProgress(1, steps))
    after = errors_of(voice, batch)
    return SimpleNamespace(
        settings=settings, voice=voice, trainer=voice.trainer, batch=batch, before=before, after=after
    )


def test_every_trainer_is_under_contract():
    tested_apart = ["vocoder", "recognizer", "causal_encoder", "separator"]  # they take no speaker or content
    assert {tiny_settings(name).trainer for name in [*TINY_MODELS, *tested_apart]} == set(TRAINERS.built_in)


@pytest.mark.slow
def test_one_batch_is_overfitted(fitted):
    assert fitted.after.keys() == {*fitted.settings.losses, "synthesis"}
    assert fitted.after["synthesis"] < 0.6 * fitted.before["synthesis"]
    assert all(fitted.after[name] < fitted.before[name] for name in fitted.after.keys() - CONTESTED)
    # A denoising loss would fall with the prior alone, whose answer is what a denoiser's output of zero gives.
    for name in fitted.after.keys() & {"diffusion", "flow"}:
        voice = copy.deepcopy(fitted.voice)
        (denoiser,) = (part for part in voice.trainer.children() if hasattr(part, "out"))
        denoiser.out.register_forward_hook(lambda _, inputs, output: 0 * output)
        assert fitted.after[name] < 0.95 * errors_of(voice, fitted.batch)[name]


@pytest.mark.parametrize("precision", [None, torch.bfloat16])
def test_every_parameter_receives_a_gradient(fitted, precision):
    trainer = copy.deepcopy(fitted.trainer).train()
    for draw in range(3):
        with Hardware("cpu", 1, precision).autocast():
            total = sum(all_losses(trainer, with_seeds(fitted.batch, draw)).values())
        total.backward()
    assert [name for name, weight in trainer.named_parameters() if weight.grad is None or not weight.grad.any()] == []
    places = [weight.grad.data_ptr() for weight in trainer.parameters()]
    assert len(set(places)) == len(places)  # a shared gradient would be accumulated and clipped twice


def test_padding_reaches_no_loss_and_no_gradient(fitted):
    trainer = copy.deepcopy(fitted.trainer).train()
    plain, padded = all_losses(trainer, fitted.batch), all_losses(trainer, with_nan_padding(fitted.batch, 9))
    torch.testing.assert_close(padded, plain, rtol=1e-4, atol=1e-5)
    plain, padded = (
        torch.cat([part.flatten() for part in torch.autograd.grad(sum(losses.values()), list(trainer.parameters()))])
        for losses in (plain, padded)
    )
    assert (padded - plain).norm() < 1e-2 * plain.norm()


def test_an_items_output_depends_on_neither_padding_nor_batch_mates(fitted):
    together = fitted.trainer.synthesize(with_nan_padding(fitted.batch, 9))
    for index, frames in enumerate(LENGTHS):
        alone = fitted.trainer.synthesize(made_up_batch(fitted.settings, [frames], first_seed=index))[0]
        torch.testing.assert_close(together[index, : len(alone)], alone, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("field", ["speaker", "pitch", "energy", "content"])
def test_each_input_changes_the_output(fitted, field):
    if field == "energy" and field not in fitted.settings.prosody_inputs:
        pytest.skip("It takes no energy.")
    batch = made_up_batch(fitted.settings, [20])
    changed = replace(batch, **{field: 1 - batch.speaker if field == "speaker" else 1.5 * getattr(batch, field)})
    assert torch.equal(fitted.trainer.synthesize(batch), fitted.trainer.synthesize(batch))
    assert not torch.allclose(fitted.trainer.synthesize(changed), fitted.trainer.synthesize(batch), rtol=0, atol=1e-5)


@torch.no_grad()
def test_a_speaker_embedding_counts_by_its_direction_and_not_only_its_signs(fitted):
    turned = copy.deepcopy(fitted.trainer)
    (vectors,) = (weight for name, weight in turned.named_parameters() if name.endswith("speaker.vectors"))
    vectors.copy_(vectors.sign() * vectors.abs().roll(1, dims=1))  # the same signs and the same length
    assert not torch.allclose(turned.synthesize(fitted.batch), fitted.trainer.synthesize(fitted.batch), 0, 1e-5)


@pytest.mark.parametrize("frames", [1, 2, 3, 5, 13, 47])
def test_synthesis_has_the_right_length_and_needs_no_target(fitted, frames):
    batch = made_up_batch(fitted.settings, [frames])
    assert all(total.isfinite() for total in all_losses(fitted.trainer, batch).values())
    output = fitted.trainer.synthesize(replace(batch, mel=torch.empty(0), wave=torch.empty(0)))
    assert output.shape == {"mel": (1, frames, 80), "wave": (1, frames * 160)}[fitted.trainer.output]
    assert output.isfinite().all()


def test_mixed_precision_gives_nearly_the_same_losses(fitted):
    with Hardware("cpu", 1, torch.bfloat16).autocast():
        mixed = all_losses(fitted.trainer, fitted.batch)
    torch.testing.assert_close(mixed, all_losses(fitted.trainer, fitted.batch), rtol=0.1, atol=0.1)


@pytest.mark.parametrize("model", TINY_MODELS)
@pytest.mark.slow
def test_a_run_validates_in_eval_mode_and_its_checkpoint_gives_the_same_output(model, small_corpus, dump_dir, tmp_path):
    """Dropout is on here, so a validation in train mode would give other numbers."""
    overrides = [f"dump_dir={dump_dir}", "max_steps=3", "ema_decay=0", "valid_previews=1"]
    config = load_config(CONFIGS / f"{model}.yaml", overrides, small_corpus)
    plan = launch_run(config, RunFolder.named(tmp_path, model, "first"), None)
    logged = json.loads((plan.folder.path / "metrics.jsonl").read_text().splitlines()[-1])

    reloaded = StoredModel.of_checkpoint(plan.folder.checkpoints / "best.pth").voice()
    assert not any(module.training for module in reloaded.trainer.modules())
    items, settings = validation_items(plan.corpus, 200), plan.config.settings
    once, twice = (validate(reloaded, plan.corpus, items, settings, Ranks(), 3) for _ in range(2))
    assert once == twice
    assert {name: logged[f"valid/{name}"] for name in once} == once

    source = small_corpus / "john" / "demo_001.opus"
    for name in ("best", "epoch_1"):  # the same weights, saved twice
        converter = Converter(plan.folder.checkpoints / f"{name}.pth", device="cpu")
        converter.convert(source, tmp_path / f"{name}.wav", speaker="ljspeech")
    assert (tmp_path / "best.wav").read_bytes() == (tmp_path / "epoch_1.wav").read_bytes()
