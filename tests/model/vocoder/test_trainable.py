import numpy as np
import pytest
import torch

from dataset.batching import collate
from dataset.extractors import MelExtractor, extract
from decoder.base import Step
from decoder.waveform.excitation import phase_locked, pitch_phase
from model.prosody.swift import SwiftF0Settings
from model.stored import StoredModel
from model.vocoder.base import F0
from model.vocoder.neural import NeuralSettings
from tests.helpers import (
    CONFIGS,
    copy_demo,
    demo_audio,
    demo_path,
    fresh_voice,
    made_up_batch,
    steady_settings,
    tiny_settings,
    with_nan_padding,
)
from timbrel import Converter, TimbrelError
from timbrel.training.config.loading import load_config
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import Hardware
from timbrel.training.progress import TrainingProgress
from timbrel.training.run import launch_run
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.step import StepRunner
from util.audio.core import Audio
from util.audio.spectrum import Spectrogram, Spectrum

LENGTHS = [31, 20, 7]


def all_losses(trainer, batch):
    step = Step(5)
    return {name: total for phase in trainer.phases() for name, total in trainer.losses(phase, batch, step).items()}


@pytest.mark.slow
def test_it_learns_a_batch_with_every_parameter_and_without_its_padding():
    settings = steady_settings("vocoder", "scheduler.type=constant")
    trainer, batch = fresh_voice(settings).trainer, made_up_batch(settings, LENGTHS)
    before, runner = all_losses(trainer, batch), StepRunner(trainer, settings, Hardware("cpu", 1, None), Ranks())
    for steps in range(30):
        runner.step([batch], TrainingProgress(1, steps))
    after = all_losses(trainer, batch)
    assert after.keys() == settings.losses.keys()
    assert all(after[name] < 0.8 * before[name] for name in ("spectral", "discriminator"))
    gradients = torch.autograd.grad(sum(after.values()), list(trainer.parameters()))
    assert all(gradient.any() for gradient in gradients)
    torch.testing.assert_close(all_losses(trainer, with_nan_padding(batch, 9)), after, rtol=1e-3, atol=1e-4)
    with Hardware("cpu", 1, torch.bfloat16).autocast():
        torch.testing.assert_close(all_losses(trainer, batch), after, rtol=0.1, atol=0.1)
    together = trainer.synthesize(with_nan_padding(batch, 9))
    for index, frames in enumerate(LENGTHS):
        alone = trainer.synthesize(made_up_batch(settings, [frames], first_seed=index))[0]
        torch.testing.assert_close(together[index, : len(alone)], alone, rtol=1e-3, atol=1e-4)


def test_the_source_locks_to_a_voice_that_is_off_the_tracked_pitch():
    mask, real = torch.ones(1, 50, 1, dtype=torch.bool), 2 * np.pi * 203 * torch.arange(8000) / 16000 + 1
    cycle = pitch_phase(torch.full((1, 50), 200.0), mask, 160, 16000)
    locked = phase_locked(cycle, real.cos()[None], mask.float(), mask).phase
    assert (locked - real).cos()[0, 400:-400].min() > 0.99 > 0 > (cycle.phase - real).cos().min()


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.slow
def test_a_run_says_real_speech_again_at_its_pitch_and_the_same_twice(vocoder_run, is_told):
    spectrum, tracker = Spectrum(), SwiftF0Settings().build(Spectrum())
    real = extract(demo_audio("cori", 1), {"mel": MelExtractor(spectrum), "prosody": tracker})
    mel, f0 = torch.from_numpy(real["mel"]), F0.of(real["prosody"]) if is_told else None
    vocoder = NeuralSettings(name=str(vocoder_run)).build(spectrum, torch.device("cpu"))
    wave = vocoder(mel, f0)
    assert torch.equal(vocoder(mel, f0), wave)
    assert (Spectrogram(spectrum).log_mel(wave[None])[0] - mel).abs().mean() < 0.6 * mel.diff(dim=0).abs().mean()
    voiced = real["prosody"][:, 1] > 0
    tracked = tracker(Audio(wave.numpy(), 16000))
    assert np.median(np.abs(tracked[voiced, 0] / real["prosody"][voiced, 0] - 1)) < 0.01
    assert all(len(vocoder(mel[:frames])) == 160 * frames for frames in (1, 2, 7))


@pytest.mark.slow
def test_it_is_tuned_on_a_decoders_predicted_mels(train, finished_runs, small_corpus, dump_dir, tmp_path):
    decoder = finished_runs["fastspeech2"]
    overrides = [f"dump_dir={dump_dir}", f"mel_from={decoder}", "load_only_params=true", "epochs=1", "valid_previews=1"]
    base = train("vocoder", "content.coefficients=5", "epochs=1")  # other than the decoder's, which must not matter
    config = load_config(CONFIGS / "vocoder.yaml", overrides, small_corpus)
    plan = launch_run(config, RunFolder.named(tmp_path, "vocoder", "tuned"), base / "ckpt" / "best.pth")
    corpus, voice = plan.corpus, StoredModel.of_checkpoint(decoder / "ckpt" / "best.pth").voice()
    for item in corpus.items["train"][0], corpus.items["train"][-1]:
        batch = collate([corpus.example(item, ["content", "prosody", "mel"], 0)], corpus.spectrum, corpus.content_clock)
        torch.testing.assert_close(batch.mel, voice.synthesize(batch))
    assert Converter(decoder, vocoder=plan.folder.path).convert(demo_path("cori", 1), speaker="john")[0].any()


def test_a_vocoder_and_a_voice_are_not_taken_for_each_other(vocoder_run, finished_runs, train, tmp_path):
    with pytest.raises(TimbrelError, match="is a vocoder, and no voice"):
        Converter(vocoder_run)
    with pytest.raises(TimbrelError, match="holds a VITSTrainer, and no vocoder"):
        Converter(finished_runs["fastspeech2"], vocoder=finished_runs["vits"])
    with pytest.raises(TimbrelError, match="gives no mel spectrogram"):
        tiny_settings("vocoder", f"mel_from={finished_runs['vits']}")
    with pytest.raises(TimbrelError, match="it is for a vocoder"):
        tiny_settings("flow", f"mel_from={finished_runs['fastspeech2']}")
    with pytest.raises(TimbrelError, match="cannot synthesise cori"):
        train("vocoder", f"mel_from={finished_runs['fastspeech2']}", data=copy_demo(tmp_path / "d", ["cori"], (1, 2)))
