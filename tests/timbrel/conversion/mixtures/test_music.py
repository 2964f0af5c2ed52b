"""Music under speech stays, and the old voice does not."""

import sys
from types import ModuleType

import numpy as np
import pytest
import soundfile
import torch

import timbrel
from model.separator.masking import MaskingSeparator
from tests.helpers import write_lines
from tests.timbrel.conversion.sounds import RATE, hiss, likeness, music, said, sung
from timbrel.cli import main
from timbrel.conversion.analysis.separation import SHIPPED
from util.audio.core import Audio
from util.errors import TimbrelError


@pytest.fixture(scope="module")
def converter(finished_runs):
    return timbrel.Converter(finished_runs["vits"])


def mixed(rate=RATE, sentences=2):
    speech = np.concatenate([said("cori", number + 1, rate) for number in range(sentences)])
    under = np.resize(music(len(speech) / rate, rate), len(speech))
    return speech, under * np.float32(0.0125 / under.std())


def gain_of(part, whole):
    """The gain in dB with which `part` is in `whole`."""
    return 20 * np.log10(abs(part @ whole) / (part @ part) + 1e-9)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_the_shipped_separator_keeps_the_music_and_removes_the_voice(rate):
    speech, under = mixed(rate)
    separator = MaskingSeparator(SHIPPED, torch.device("cpu"))
    voice, rest = separator(Audio(speech + under, rate), np.stack([speech, under], axis=1))
    leaked, kept = 10 * np.log10(rest.var(axis=0) / [speech.var(), under.var()])
    assert leaked < -20 and kept > -4 and likeness(voice, speech) > likeness(speech + under, speech)


@pytest.mark.parametrize("labelled", [False, True])
def test_music_stays_in_its_channels_under_the_converted_voice(converter, labelled, tmp_path):
    speech, under = mixed(sentences=5)  # longer than a block
    options = {"segments": write_lines(tmp_path / "a.txt", "0\t3\tjohn", "3.5\t99\tjohn")} if labelled else {}
    found, rate = converter.convert(
        (np.stack([speech + 1.25 * under, speech + 0.75 * under], axis=1), RATE), speaker="john", **options
    )
    assert rate == RATE and found.shape == (len(speech), 2)
    for part in np.array_split(np.arange(4 * RATE, len(speech)), 4):
        assert gain_of(under[part], 2 * (found[part, 0] - found[part, 1])) > -5
        assert gain_of(speech[part], found[part, 0]) < -20


def test_with_background_silence_no_music_is_left(converter):
    speech, under = mixed()
    found, _ = converter.convert((speech + under, RATE), speaker="john", background="silence", rate=RATE)
    assert gain_of(under, found) < -20


def test_speech_without_music_is_not_separated_and_if_it_is_clean_no_network_runs(converter, monkeypatch):
    speech, _ = mixed()
    monkeypatch.setattr(MaskingSeparator, "__call__", lambda *arguments: pytest.fail("separated"))
    converter.convert((speech + hiss(len(speech), 0.01), RATE), speaker="john")
    monkeypatch.setattr(MaskingSeparator, "music_probability", lambda *arguments: pytest.fail("probed"))
    converter.convert((np.pad(said("john"), RATE // 4) + hiss(1, 0), RATE), speaker="john")


def test_singing_is_never_taken_for_the_music_under_it(converter, caplog):
    song = sung([220, 247, 262, 220], 1.5)
    found, _ = converter.convert((song + 0.3 * music(6), RATE), speaker="john", pitch="+3", rate=RATE)
    assert all(likeness(*pair) < 0.2 for pair in zip(np.split(found, 6), np.split(song, 6), strict=True))
    assert "--separator demucs" in caplog.text


def test_a_separator_trains_on_a_folder_of_music_and_then_converts(converter, train, tmp_path):
    (tmp_path / "music").mkdir()
    soundfile.write(tmp_path / "music" / "a.wav", music(8), RATE)
    run, base = train("separator", f"decoder_params.music={tmp_path / 'music'}"), tmp_path / "own.safetensors"
    assert main(["export", str(run), "--as-base", "-o", str(base)]) == 0
    source = sum(mixed()), RATE
    own, shipped = (converter.convert(source, speaker="john", separator=one)[0] for one in (base, None))
    assert own.shape == shipped.shape and not np.allclose(own, shipped)
    with pytest.raises(TimbrelError, match="is no separator"):
        converter.convert(source, speaker="john", separator="base_decoder")


def test_demucs_is_given_stereo_at_its_rate_and_its_other_stems_stay(finished_runs, monkeypatch):
    """The stand-in has the signatures of Demucs 4.1, and takes what the channels share for the vocals."""

    class Separator:
        samplerate = 44100

        def __init__(self, model, repo=None, device="cpu", shifts=1):
            assert model.startswith("hf://")

        def separate_tensor(self, wav, sr=None):
            vocals = wav.mean(dim=0).expand(2, -1)
            return wav, {"drums": (wav - vocals) / 4, "other": (wav - vocals) * 0.75, "vocals": vocals}

    song, under = sung([220, 247], 1.5), 0.3 * music(3)
    source, converter = (np.stack([song + under, song - under], axis=1), RATE), timbrel.Converter(finished_runs["vits"])
    monkeypatch.setitem(sys.modules, "demucs.api", None)
    with pytest.raises(TimbrelError, match="pip install"):
        converter.convert(source, speaker="john", separator="demucs")
    monkeypatch.setitem(sys.modules, "demucs.api", api := ModuleType("demucs.api"))
    api.Separator = Separator
    found, _ = converter.convert(source, speaker="john", separator="demucs", pitch="+3")
    assert likeness(found[:, 0] - found[:, 1], under) > 0.99 and likeness(found.sum(axis=1), song) < 0.2
