import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from decoder.base import Step
from model import build_model
from model.content.recognizer import encode_in_chunks
from model.recognizer.network import Encoder
from model.recognizer.search import greedy
from model.recognizer.settings import EncoderSettings
from tests.helpers import fresh_voice, made_up_batch, tiny_settings, with_nan_padding, write_lines
from util.audio.formants import shift_spectrogram
from util.audio.spectrum import Spectrogram, Spectrum

SPECTRUM = Spectrum()
NOISE = 0.1 * torch.randn(9000, generator=torch.Generator().manual_seed(0))
PLAIN = "{speed: 1, pitch: 0, formants: 1, colouring: 0, noisy_share: 0, band_masks: 0, time_masks: 0}"


def small_encoder(**changes):
    torch.manual_seed(0)
    return Encoder(EncoderSettings(width=8, filter_channels=8, layers=3, kernel=5, bottleneck=4, **changes), SPECTRUM)


@torch.no_grad()
def in_one_pass(encoder, wave):
    log_mel = Spectrogram(SPECTRUM).log_mel(wave[None])
    return encoder(log_mel, torch.ones(1, log_mel.size(1), 1, dtype=torch.bool))[0][0]


def recognizer(*overrides):
    voice = fresh_voice(settings := tiny_settings("recognizer", *overrides))
    return settings, build_model(settings, voice.statistics.model_copy(update={"alphabet": " ab"})).trainer


@given(st.integers(1, 12), st.integers(1, len(NOISE)), st.booleans(), st.integers(0, 6), st.integers(1, 3))
def test_chunks_give_the_features_of_one_pass(chunk_frames, samples, causal, look_ahead, stride):
    encoder, wave = small_encoder(causal=causal, look_ahead=look_ahead, stride=stride), NOISE[:samples]
    torch.testing.assert_close(
        encode_in_chunks(encoder, wave, chunk_frames), in_one_pass(encoder, wave), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("look_ahead", [0, 3])
def test_a_causal_frame_depends_on_just_its_look_ahead(look_ahead):
    encoder, frame = small_encoder(causal=True, look_ahead=look_ahead), 10
    needed = round(16000 * (encoder.clock.times(frame, 1)[0] + 0.025 + 0.02 * look_ahead))

    def with_silence_from(sample):
        return in_one_pass(encoder, NOISE * (torch.arange(len(NOISE)) < sample))[frame]

    assert torch.equal(with_silence_from(needed), with_silence_from(len(NOISE)))
    assert not torch.equal(with_silence_from(needed - 160), with_silence_from(len(NOISE)))


@pytest.mark.parametrize(("pitch", "formants"), [(1.3, 1.0), (1.0, 1.2), (0.8, 1.15)])
def test_pitch_and_formants_move_apart(pitch, formants):
    hz, ratios = 15.625 * torch.arange(513.0), (torch.tensor([[ratio]]) for ratio in (pitch, formants))

    def vowel(fundamental, stretch):
        return (torch.cos(2 * math.pi * hz / fundamental) + 3 * torch.exp(-(((hz / stretch - 2000) / 500) ** 2))).exp()

    found = shift_spectrogram(vowel(200, 1).log()[None, None], *ratios, 26)[0, 0].exp()
    assert (found / vowel(200 * pitch, formants)).log().abs().max() < 0.15


def test_augmentation_set_to_nothing_changes_nothing_and_speed_changes_the_length():
    settings, trainer = recognizer(f"decoder_params.augmentation={PLAIN}")
    batch = made_up_batch(settings, [60, 41, 50])
    augmented = trainer.augmentation(batch)
    torch.testing.assert_close(augmented.log_mel[batch.mask[..., 0]], batch.mel[batch.mask[..., 0]], atol=0.05, rtol=0)
    augmented = recognizer("decoder_params.augmentation.speed=1.5")[1].augmentation(batch)
    assert augmented.lengths != list(batch.lengths)
    np.testing.assert_allclose(augmented.lengths, np.divide(batch.lengths, augmented.speeds[:, 0].numpy()), atol=1.5)


@pytest.mark.parametrize("is_training", [True, False])
def test_losses_are_sums_over_items_which_padding_does_not_reach(tmp_path, is_training):
    text = write_lines(tmp_path / "text.txt", "ab ba")
    matching = "decoder_params.matching={start_step: 0, lengths: [0, 9]}"
    settings, trainer = recognizer(f"decoder_params.prior.text={text}", matching)
    lengths, texts = [61, 40, 23, 9], ("ab a", None, "b", "abababab")

    def losses(batch, texts):
        return trainer.train(is_training).losses("generator", replace(batch, texts=texts), Step(0))

    together = losses(with_nan_padding(made_up_batch(settings, lengths), 5), texts)
    apart = [losses(made_up_batch(settings, [n], seed), texts[seed : seed + 1]) for seed, n in enumerate(lengths)]
    assert len(together) == 2 + is_training and all(total > 0 for total in together.values())
    for name, total in together.items():
        torch.testing.assert_close(total, sum(one[name] for one in apart), rtol=2e-3, atol=0)
    sum(together.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in trainer.student.parameters())


def test_it_learns_to_write_what_it_is_shown():
    settings, trainer = recognizer()
    batch = replace(made_up_batch(settings, [30, 30]), mel=2 * torch.randn(2, 30, 80) - 5, texts=("A b.", "bb"))
    trainer.eval()  # so that it takes these very mel spectrograms
    optimizer = torch.optim.Adam(trainer.parameters(), 0.02)
    for _ in range(120):
        optimizer.zero_grad()
        trainer.losses("generator", batch, Step(0))["ctc"].backward()
        optimizer.step()
    hypotheses = [trainer.alphabet.spell(greedy(one)) for one in trainer.synthesize(batch).detach().numpy()]
    trainer.losses("generator", replace(batch, texts=("a b", "ba")), step := Step(0))
    assert hypotheses == ["a b", "bb"] and step.tallies == {"wer": (1, 3), "cer": (1, 5)}


@pytest.mark.parametrize(
    ("rule", "cer", "is_replaced"),
    [("never", 0.1, False), ("always", 0.9, True), ("better", 0.1, True), ("better", 0.9, False)],
)
def test_the_proposal_is_replaced_by_its_rule(rule, cer, is_replaced):
    _, trainer = recognizer("decoder_params.prior.text=unread.txt", f"decoder_params.matching.replace={rule}")
    torch.nn.init.ones_(trainer.student.encoder.stem.bias)
    trainer.after_validation({"cer": cer, "proposal_cer": 0.5})
    assert bool((trainer.proposal.encoder.stem.bias == 1).all()) == is_replaced
