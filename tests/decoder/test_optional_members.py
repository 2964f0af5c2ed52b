"""A decoder from another package sings, streams, starts from a base and sets its rate through the contract alone."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import timbrel
from model.registry import TRAINERS
from tests.helpers import CONFIGS, demo_audio, demo_path, load
from timbrel import Settings, Trainer
from timbrel.cli import main

SPOKEN_HZ, SUNG_HZ, RATE, HOP = 200, 400, 16000, 160


class WhistleSettings(Settings):
    note: str = ""


class WhistleTrainer(Trainer):
    """It whistles one pitch for speech and another for song."""

    settings_class = WhistleSettings
    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"gain": 1.0}}
    output = "wave"

    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.speaker, self.gain = setup.speaker_encoder, nn.Parameter(torch.tensor(0.1))
        self.register_buffer("note_length", torch.tensor(0.0))

    def losses(self, phase, batch, step):
        return {"gain": self.gain.square() * sum(batch.lengths) + 0 * self.speaker(batch.speaker).sum()}

    def load_base(self, weights, settings):
        super().load_base({**weights, "note_length": torch.tensor(len(settings.note))}, settings)

    def output_rate(self, rate, top_hz):
        return rate // 2

    def synthesize(self, batch):
        hz = SUNG_HZ if batch.sung.any() else SPOKEN_HZ
        return self._whistle(hz, torch.arange(batch.mask.size(1) * HOP)).expand(len(batch.lengths), -1)

    @classmethod
    def can_stream(cls, settings):
        return True

    def initial_state(self):
        return [torch.zeros(1)]

    def stream(self, block, state):
        count = block.noise.numel()
        return self._whistle(310, state[0] + torch.arange(count)), [state[0] + count]

    def _whistle(self, hz, samples):
        return self.gain * torch.sin(2 * math.pi * hz / RATE * samples)[None]


@pytest.fixture(scope="module")
def train(small_corpus, dump_dir, encoder_run, tmp_path_factory):
    settings = ["trainer=WhistleTrainer", f"content={{type: causal, name: {encoder_run}}}", "prosody_inputs=[pitch]"]
    settings += [f"dump_dir={dump_dir}", "max_steps=1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TRAINERS._classes, "WhistleTrainer", WhistleTrainer)
        yield lambda *more: timbrel.train(
            CONFIGS / "tiny.yaml",
            data=small_corpus,
            log_dir=tmp_path_factory.mktemp("runs"),
            overrides=[*settings, *more],
        )


@pytest.fixture(scope="module")
def run(train):
    return train("decoder_params.note=seven")


def strongest_hz(wave, rate):
    return np.abs(np.fft.rfft(wave)).argmax() * rate / len(wave)


@pytest.mark.parametrize(("mode", "hz"), [("speech", SPOKEN_HZ), ("song", SUNG_HZ)])
def test_it_is_told_what_is_sung_and_chooses_the_rate(run, mode, hz):
    wave, rate = timbrel.Converter(run, device="cpu").convert(demo_path("cori", 1), speaker="john", mode=mode)
    assert rate == RATE // 2 and strongest_hz(wave, rate) == pytest.approx(hz, abs=2)


def test_it_is_given_a_bases_weights_and_settings(run, train, tmp_path):
    assert main(["export", str(run), "--as-base", "-o", str(base := tmp_path / "base.safetensors")]) == 0
    assert load(train(f"base={base}") / "ckpt" / "best.pth")["model"]["note_length"] == len("seven")


@pytest.mark.slow
def test_it_streams_with_its_own_state(run):
    stream = timbrel.Converter(run, device="cpu").stream(RATE, speaker="john")
    # 310 Hz fits no whole number of periods into a block, so only a state that is carried on gives that pitch.
    assert strongest_hz(stream.process(demo_audio("cori", 1).at_rate(RATE)), RATE) == pytest.approx(310, abs=2)
