from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from decoder.base import Block
from decoder.source_filter.synthesizer import Synthesizer
from tests.helpers import CONTENT_DIM, fresh_voice, made_up_batch, tiny_settings
from util.audio.spectrum import Spectrum

FRAMES, HOP = 24, 160


def trainer_of(*overrides):
    return fresh_voice(tiny_settings("source_filter", *overrides)).trainer.eval()


@torch.no_grad()
def in_blocks(trainer, cuts):
    random = torch.Generator().manual_seed(0)
    content, noise = (torch.randn(1, FRAMES, width, generator=random) for width in (CONTENT_DIM, HOP))
    f0, speaker = torch.linspace(120, 400, FRAMES)[None], torch.ones(1, 8)
    state, waves = trainer.initial_state(), []
    for frames in torch.arange(FRAMES).tensor_split(sorted(cuts)):
        block = Block(content[:, frames], (frames - frames[0])[None].float(), f0[:, frames], speaker, noise[:, frames])
        wave, state = trainer.stream(block, state)
        waves.append(wave)
    return torch.cat(waves, dim=1)[0]


@pytest.fixture(scope="module")
def causal():
    return trainer_of("decoder_params.causal=true")


@given(st.sets(st.integers(1, FRAMES - 1)))
def test_a_causal_decoder_gives_the_same_samples_in_any_blocks(causal, cuts):
    whole = in_blocks(causal, [])
    assert (in_blocks(causal, cuts) - whole).norm() < 1e-3 * whole.norm()


# The synthesizer reads one frame ahead. Otherwise two layers read three each, and the sharpening one.
@pytest.mark.parametrize(("is_causal", "look_ahead"), [(False, 8), (True, 1)])
@torch.no_grad()
def test_a_sample_depends_on_only_so_many_later_frames(is_causal, look_ahead):
    trainer, batch = (
        trainer_of(f"decoder_params.causal={is_causal}"),
        made_up_batch(tiny_settings("source_filter"), [24]),
    )
    changed = replace(batch, energy=batch.energy + (torch.arange(24) >= 20))
    assert int((trainer.synthesize(batch) != trainer.synthesize(changed))[0].nonzero()[0]) // HOP == 20 - look_ahead


@pytest.mark.parametrize("hz", [65.4, 220, 1318.5])
@pytest.mark.parametrize("sung", [0, 1], ids=["voiced by the network", "sung whatever the network says"])
def test_any_note_has_its_harmonics_and_the_envelopes_level(hz, sung):
    spectrum = Spectrum(sample_rate=48000, hop_length=480, win_length=1440, n_fft=2048, n_mels=128)
    synthesizer, envelope = Synthesizer(spectrum, 3000, 1.6), torch.full((1, 110, 128), np.log(0.05))
    noise = torch.randn(1, 110, 480, generator=torch.Generator().manual_seed(0))
    f0, state = torch.full((1, 110), hz), synthesizer.initial_state(1)
    wave, _ = synthesizer(
        envelope, torch.full((1, 110, 1), -9.0 if sung else 9.0), f0, torch.full((1, 110), sung), noise, state
    )
    power = np.abs(np.fft.rfft(wave[0, -48000:].numpy() * np.hanning(48000)))[:2000] ** 2  # a bin a hertz
    is_harmonic = np.abs((np.arange(2000) + hz / 2) % hz - hz / 2) < 3
    assert power[is_harmonic].sum() > 0.95 * power.sum() and float(wave.std()) == pytest.approx(0.05, rel=0.05)
