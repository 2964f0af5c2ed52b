"""The causal encoder: that it is causal, keeps time, and learns."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from decoder.base import Step
from model.causal import pitch
from model.causal.augmentation import augmented
from model.causal.network import CausalEncoder
from model.causal.settings import CausalSizes
from model.content.causal import CausalContentSettings
from model.content.huggingface import WhisperSettings
from tests.helpers import demo_audio, fresh_voice, made_up_batch, tiny_settings, tone
from util.errors import TimbrelError

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    network = CausalEncoder(CausalSizes(width=16, layers=2, heads=2, filter_channels=16, window=6, pitch_width=8), 5)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return network.eval().requires_grad_(False)


WAVE = 0.05 * torch.randn(1, 320 * 40, generator=torch.Generator().manual_seed(0))


@given(st.integers(0, 4), st.sets(st.integers(1, 39), max_size=6))
def test_blocks_give_what_training_computes_on_the_whole(encoder, look_ahead, cuts):
    whole, _ = encoder(WAVE, encoder.initial_state(1, look_ahead, streaming=False))
    logits, _, _ = encoder.pitch(WAVE, encoder.pitch.initial_state(1))
    state, of_pitch, contents, tracks = encoder.initial_state(1, look_ahead), encoder.pitch.initial_state(1), [], []
    for block in WAVE.tensor_split([320 * cut for cut in sorted(cuts)], dim=1):
        analysis, state = encoder(block, state)
        track, _, of_pitch = encoder.pitch(block, of_pitch)
        contents, tracks = [*contents, analysis.content], [*tracks, track]
    torch.testing.assert_close(torch.cat(contents, dim=1), whole.content, atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.cat(tracks, dim=1), logits, atol=1e-3, rtol=0)
    assert [one.shape for one in state] == [one.shape for one in encoder.initial_state(1, look_ahead)]


def test_it_forgets_what_lies_before_its_windows(encoder):
    other = torch.cat([torch.ones(1, 320 * 5), WAVE[:, 320 * 5 :]], dim=1)
    first, second = (encoder(wave, encoder.initial_state(1, 2))[0].content for wave in (WAVE, other))
    assert not torch.allclose(first[:, 8], second[:, 8], atol=1e-3)
    torch.testing.assert_close(first[:, 33:], second[:, 33:])


@pytest.mark.parametrize("seed", range(4))
def test_augmentation_keeps_time_by_its_speed(seed):
    wave = torch.zeros(16, 96000)
    wave[:, 72000:74400] = 20 * torch.from_numpy(tone(300, 0.05, 48000).samples)
    heard = augmented(wave, 48000, range(16 * seed, 16 * seed + 16))
    power = torch.nn.functional.avg_pool1d(heard.wave.square(), 160, 1)
    onsets = (power > 0.3 * power.amax(dim=1, keepdim=True)).float().argmax(dim=1) + 160
    assert float(onsets.median()) * heard.speed / 16000 == pytest.approx(1.5, abs=0.012)


def test_every_loss_falls_on_one_batch():
    settings = tiny_settings("causal_encoder")
    trainer, batch = fresh_voice(settings).trainer.eval(), made_up_batch(settings, [60, 45])
    optimizer, history = torch.optim.Adam(trainer.parameters(), 0.01), []
    for number in range(40):
        history.append(trainer.losses("generator", batch, Step(number)))
        optimizer.zero_grad()
        sum(history[-1].values()).backward()
        optimizer.step()
    assert all(history[-1][name] < 0.95 * history[0][name] for name in trainer.loss_weights["generator"])


def test_an_encoder_is_no_voice_and_no_recogniser(encoder_run, train):
    import timbrel

    with pytest.raises(TimbrelError, match="is an encoder, and no voice"):
        timbrel.Converter(encoder_run)
    with pytest.raises(TimbrelError, match="type=causal"):
        train("flow", f"content={{type: recognizer, name: {encoder_run}}}")


@pytest.fixture(scope="module")
def shipped():
    return CausalContentSettings().build(CPU)


@pytest.mark.parametrize("hz", [65, 110, 220, 440, 700])
@torch.no_grad()
def test_the_shipped_tracker_finds_the_f0(shipped, hz):
    tracker, wave = shipped.network.pitch, torch.from_numpy(tone(hz, 0.5).samples)[None]
    logits, voiced, _ = tracker(wave, tracker.initial_state(1))
    assert wave.size(1) == pitch.HOP * logits.size(1)
    assert (1200 * (tracker.log_hz(logits)[0, 15:].exp() / hz).log2()).abs().max() < 25
    assert voiced[0, 15:].median() > 0


@pytest.mark.slow
def test_the_shipped_encoder_gives_its_teachers_frames_at_their_times(shipped):
    try:
        teacher = WhisperSettings(layer=6).build(CPU)(audio := demo_audio("john", 1).at_level(0.05))
    except TimbrelError as error:
        pytest.skip(str(error))
    deviation = shipped.network.content_deviation.numpy()
    for look_ahead in (0, 2, 4):
        student = CausalContentSettings(look_ahead=look_ahead).build(CPU)(audio)
        assert student.shape == teacher.shape
        errors = [np.square((np.roll(student, late, 0) - teacher) / deviation).mean() for late in (-1, 0, 1)]
        assert errors[1] < 0.9 * min(errors[0], errors[2]), look_ahead
