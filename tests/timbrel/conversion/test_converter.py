import shutil

import numpy as np
import pytest
import soundfile
import torch

from model.prosody.swift import SwiftF0Settings
from model.stored import open_voice
from tests.helpers import demo_audio, load
from tests.timbrel.conversion.sounds import hummed
from timbrel import Converter, TimbrelError
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.spectrum import Spectrum
from util.audio.writer import write_audio


@pytest.fixture(scope="module", params=["fastspeech2", "vits"])
def converter(request, finished_runs):
    return Converter(finished_runs[request.param], device="cpu")


@pytest.mark.parametrize(
    ("samples", "rate", "expected"),
    [(1, 48000, 1), (5, 8000, 10), (16001, 16000, 16001), (54321, 44100, 19708), (22050 * 21 + 1, 22050, 336001)],
)
@pytest.mark.slow
def test_the_output_lasts_as_long_as_the_input(converter, tmp_path, samples, rate, expected):
    write_audio(tmp_path / "in.wav", Audio(hummed(150, 22, rate).samples[9 : 9 + samples], rate))
    converter.convert(tmp_path / "in.wav", tmp_path / "out.wav", speaker="john")
    info = soundfile.info(tmp_path / "out.wav")
    assert (info.frames, info.samplerate) == (expected, 16000)


@pytest.mark.parametrize("gain", [0, 0.05, 0.5])
def test_the_output_is_as_loud_as_the_input(converter, tmp_path, gain):
    source = Audio(gain * hummed(150, 1).samples, 16000)
    write_audio(tmp_path / "in.wav", source)
    converter.convert(tmp_path / "in.wav", tmp_path / "out.wav", speaker="john")
    assert read_audio(tmp_path / "out.wav").level() == pytest.approx(source.level(), rel=0.02)


@pytest.mark.parametrize("gap", [0.15, 1.0])
@pytest.mark.parametrize("decibels", [-15, -25, -35])
@pytest.mark.slow
def test_a_quiet_phrase_stays_as_quiet(converter, decibels, gap):
    first, quiet, last = (demo_audio("cori", number).at_rate(16000) for number in (1, 2, 3))
    pause = np.zeros(round(gap * 16000), np.float32)
    source = np.concatenate([first, pause, quiet * 10 ** (decibels / 20), pause, last])
    source += np.random.default_rng(0).normal(0, 1e-4, len(source)).astype(np.float32)
    phrase = slice(len(first) + len(pause), len(first) + len(pause) + len(quiet))
    wave, _ = converter.convert((source, 16000), speaker="john")
    assert abs(20 * np.log10(wave[phrase].std() / source[phrase].std())) < 2


def test_the_output_is_at_the_targets_pitch(finished_runs, small_corpus, tmp_path):
    """The source-filter generator follows its pitch input even before it has learned to make speech."""
    tracker = SwiftF0Settings().build(Spectrum())

    def median_hz(*paths):
        prosody = np.concatenate([tracker(read_audio(path)) for path in paths])
        return np.median(prosody[prosody[:, 1] > 0, 0])

    converter = Converter(finished_runs["vits"])
    write_audio(tmp_path / "in.wav", hummed(330, 1))
    for speaker in converter.speakers:
        converter.convert(tmp_path / "in.wav", tmp_path / "out.wav", speaker=speaker, mode="speech", overwrite=True)
        assert median_hz(tmp_path / "out.wav") == pytest.approx(median_hz(*small_corpus.glob(f"{speaker}/*")), rel=0.05)


@pytest.mark.parametrize("model", ["fastspeech2", "vits"])
def test_a_checkpoint_alone_converts_identically(finished_runs, small_corpus, tmp_path, model):
    shutil.copy(finished_runs[model] / "ckpt" / "best.pth", tmp_path / "voice.pth")
    for voice, name in [(finished_runs[model], "a.wav"), (tmp_path / "voice.pth", "b.wav")]:
        Converter(voice, device="cpu").convert(
            small_corpus / "john" / "demo_001.opus", tmp_path / name, speaker="ljspeech"
        )
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()


def test_conversion_uses_the_averaged_weights(finished_runs):
    path = finished_runs["fastspeech2"] / "ckpt" / "best.pth"
    saved, name = load(path), "network.to_mel.weight"
    assert not torch.equal(saved["ema"][name], saved["model"][name])
    assert torch.equal(open_voice(path).voice().trainer.state_dict()[name], saved["ema"][name])


def test_weights_from_another_version_of_a_trainer_are_explained(finished_runs, tmp_path):
    saved = load(finished_runs["fastspeech2"] / "ckpt" / "best.pth")
    torch.save({**saved, "model": {**saved["model"], "removed.weight": torch.zeros(1)}}, tmp_path / "other.pth")
    with pytest.raises(TimbrelError, match=r"(?s)do not fit the FS2Trainer.*removed\.weight"):
        Converter(tmp_path / "other.pth")
