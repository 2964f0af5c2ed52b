"""Pitch, blends, retrieval, references and arrays."""

import argparse
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from dataset.extractors import MelExtractor, extract
from model.prosody.swift import SwiftF0Settings
from tests.helpers import demo_audio, demo_path
from tests.timbrel.conversion.sounds import hummed, music, said
from timbrel import Converter, TimbrelError
from timbrel.cli import convert as convert_command
from timbrel.cli import main
from timbrel.conversion.models.references import References
from timbrel.conversion.models.retrieval import Retrieval
from timbrel.conversion.options import ConversionOptions
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.systems import Renderer
from timbrel.web.orders import Convert
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.spectrum import Spectrum
from util.audio.writer import write_audio

SOURCE = demo_path("cori", 1)


def samples(audio):
    return audio.samples, audio.rate


def median_hz(result):
    prosody = SwiftF0Settings().build(Spectrum())(Audio(*result))
    return np.median(prosody[prosody[:, 1] > 0, 0])


@pytest.fixture(scope="module")
def pitched(finished_runs):
    """The source-filter generator follows its pitch input even before it has learned to make speech."""
    return Converter(finished_runs["vits"], device="cpu")


@pytest.fixture(scope="module")
def any_to_any(ge2e, train_into, tmp_path_factory):
    return Converter(
        train_into(tmp_path_factory.mktemp("runs"), "vits", "speaker.type=ge2e", "max_steps=1"), device="cpu"
    )


@pytest.fixture(scope="module")
def retrieving(train_into, tmp_path_factory):
    """A run whose config retrieves. It takes no F0, so the range that a command moves it into does not matter."""
    overrides = ["retrieval=0.8", "prosody_inputs=[energy]", "max_steps=1"]
    return train_into(tmp_path_factory.mktemp("runs"), "fastspeech2", *overrides)


@pytest.mark.parametrize(("pitch", "hz"), [("keep", 330), (0, 330), (-12, 165), (3.5, 404)])
def test_pitch_is_kept_or_shifted(pitched, pitch, hz):
    assert median_hz(pitched.convert(samples(hummed(330, 1)), speaker="john", pitch=pitch)) == pytest.approx(
        hz, rel=0.02
    )


def test_a_blend_lies_between_its_speakers(pitched):
    def convert(speaker, **options):
        return pitched.convert(samples(hummed(330, 1)), speaker=speaker, mode="speech", **options)

    low, high, blend = map(median_hz, map(convert, ["john", "ljspeech", {"john": 3, "ljspeech": 1}]))
    assert blend == pytest.approx(low**0.75 * high**0.25, rel=0.02)
    john, other, nearly, wholly = (
        convert({"john": 1 - share, "ljspeech": share}, pitch="keep")[0] for share in (0, 1, 0.1, 1 - 1e-9)
    )
    assert 0 < np.linalg.norm(nearly - john) < 0.5 * np.linalg.norm(nearly - other)
    np.testing.assert_allclose(wholly, other, atol=1e-4)


def test_the_command_passes_its_options_on(finished_runs, pitched, tmp_path):
    flags = ["--speaker", "john=3", "--speaker", "ljspeech", "--pitch", "-5", "--retrieval", "0.5", "--rate", "22050"]
    assert main(["convert", str(finished_runs["vits"]), str(SOURCE), *flags, "-o", str(tmp_path / "a.flac")]) == 0
    wave, rate = pitched.convert(SOURCE, speaker={"john": 3, "ljspeech": 1}, pitch=-5, retrieval=0.5, rate=22050)
    assert rate == read_audio(tmp_path / "a.flac").rate == 22050
    np.testing.assert_allclose(read_audio(tmp_path / "a.flac").samples, wave, atol=1e-4)


def test_each_option_is_a_flag_with_help_and_the_same_default():
    convert_command.add_arguments(parser := argparse.ArgumentParser())
    defaults, text = (
        vars(parser.parse_args(["voice", "in.wav", "-o", "out.wav"])),
        " ".join(parser.format_help().split()),
    )
    assert ConversionOptions().model_dump().items() <= defaults.items()
    for name, field in ConversionOptions.model_fields.items():
        assert f"--{name.replace('_', '-')}" in text and field.description[:40] in text


def test_the_studio_takes_every_option_but_those_that_name_or_replace_files():
    left_out = ConversionOptions.model_fields.keys() - Convert.model_json_schema()["properties"].keys()
    assert left_out == {
        "reference",
        "calibration",
        "f0",
        "accompaniment",
        "segments",
        "map",
        "only",
        "embedding",
        "separator",
        "overwrite",
        "skip_existing",
    }


def test_numpys_numbers_serve_as_options():
    plain = {"seed": 3, "track": 1, "rate": 48000, "bits": 24, "pitch": -2, "retrieval": 0.5, "start": 1.5}
    scalars = {name: np.int64(one) if isinstance(one, int) else np.float32(one) for name, one in plain.items()}
    assert ConversionOptions.parse(scalars) == ConversionOptions.parse(plain)


def test_retrieval_goes_part_of_the_way_to_the_four_nearest_by_cosine():
    frames = torch.eye(3).repeat_interleave(4, dim=0) * torch.arange(1, 13)[:, None]
    content = (torch.eye(3)[[2, 0, 1]] + 0.1).repeat(400, 1)  # more than one chunk of queries
    nearest = torch.diag(torch.tensor([2.5, 6.5, 10.5]))[[2, 0, 1]].repeat(400, 1)
    torch.testing.assert_close(Retrieval([(frames, 1)], 0.25)(content), 0.75 * content + 0.25 * nearest)
    torch.testing.assert_close(Retrieval([(frames, 0.9), (2 * frames, 0.1)], 1)(content), 1.1 * nearest)


def test_retrieval_needs_the_runs_own_frames(finished_runs, pitched, tmp_path):
    plain, mixed = (pitched.convert(SOURCE, speaker="john", retrieval=ratio)[0] for ratio in (0, 1))
    assert not np.array_equal(plain, mixed)
    alone = shutil.copy(finished_runs["vits"] / "ckpt" / "best.pth", tmp_path)
    shutil.copy(finished_runs["fastspeech2"] / "frames.safetensors", tmp_path)
    with pytest.raises(TimbrelError, match="Retrieval needs frames of john"):
        Converter(alone).convert(SOURCE, speaker="john", retrieval=1)
    shutil.copy(finished_runs["vits"] / "frames.safetensors", tmp_path)
    np.testing.assert_array_equal(Converter(alone, device="cpu").convert(SOURCE, speaker="john", retrieval=1)[0], mixed)


def test_a_voice_has_its_own_retrieval_and_goes_on_without_its_frames(retrieving, tmp_path, caplog):
    run = retrieving
    own, asked, plain = (Converter(run).convert(SOURCE, speaker="john", retrieval=one)[0] for one in (None, 0.8, 0))
    assert np.array_equal(own, asked) and not np.array_equal(own, plain)
    alone = shutil.copy(run / "ckpt" / "best.pth", tmp_path)
    np.testing.assert_array_equal(Converter(alone).convert(SOURCE, speaker="john")[0], plain)
    assert "Going on without" in caplog.text


def test_retrieval_brings_back_the_mels_that_an_untrained_decoder_misses(retrieving):
    converter, real = Converter(retrieving), demo_audio("john", 2)

    def distance(ratio):
        wave, rate = converter.convert(samples(real), speaker="john", pitch="keep", retrieval=ratio)
        found, expected = (extract(one, {"mel": MelExtractor(Spectrum())})["mel"] for one in (Audio(wave, rate), real))
        return np.abs(found - expected)[expected.mean(axis=1) > np.median(expected)].mean()

    assert distance(0.8) < 0.6 * distance(0)


def test_evaluation_and_easyvcs_command_give_converters_audio_with_its_retrieval_and_music(retrieving, tmp_path):
    folder, intro = ReportFolder(tmp_path), music(3, 16000)
    source = folder.audio("source", 1)
    write_audio(source, Audio(np.concatenate([intro, said("cori", rate=16000)]), 16000))
    Converter(retrieving, device="cpu").convert(source, tmp_path / "expected.wav", speaker="john")

    protocol = SimpleNamespace(prompts={}, pairs=[SimpleNamespace(number=1, target="john")])
    Renderer(protocol, folder, torch.device("cpu"), seed=0).converted(Candidate.load("voice", retrieving, Changes()))
    flags = ["--model_ckpt", retrieving, "--source_wav", source, "--target_wav_list", demo_path("john", 1)]
    assert main(["easy_inference", *map(str, flags), "--output_wav_path", str(tmp_path / "easyvc.wav")]) == 0

    expected = read_audio(tmp_path / "expected.wav").samples
    np.testing.assert_allclose(expected[:32000], intro[:32000], atol=1e-4)
    for path in folder.audio("voice", 1), tmp_path / "easyvc.wav":
        np.testing.assert_array_equal(read_audio(path).samples, expected)


def test_a_fine_tuned_voice_keeps_the_frames_of_the_speakers_that_it_inherits(finished_runs, train, small_corpus):
    base = finished_runs["fastspeech2"]
    tuning = {"data": small_corpus / "ljspeech", "pretrained_model": base / "ckpt" / "best.pth"}
    run = train("fastspeech2", "load_only_params=true", "max_steps=1", **tuning)
    assert Converter(run).speakers == ("ljspeech", "john")
    before, after = (load_file(folder / "frames.safetensors") for folder in (base, run))
    assert torch.equal(before["frames.0.content"], after["frames.1.content"])


def test_references_give_a_voice_that_was_never_trained_on(any_to_any, tmp_path):
    references, source = [demo_path("cori", 2), samples(demo_audio("cori", 3))], samples(hummed(90, 1))
    found = median_hz(any_to_any.convert(source, reference=references, retrieval=0.5, mode="speech"))
    assert found == pytest.approx(median_hz(samples(demo_audio("cori", 2))), rel=0.1)
    takes = []
    for speaker in "cori", "john":  # one path, so a remembered reference would show
        write_audio(tmp_path / "target.wav", demo_audio(speaker, 2))
        takes.append(any_to_any.convert(source, reference=tmp_path / "target.wav", pitch="keep")[0])
    assert not np.allclose(*takes, atol=1e-4)


def test_pauses_are_dropped_from_references(any_to_any):
    speech = demo_audio("cori", 2).at_rate(16000)
    padded = np.pad(speech, 5 * 16000) + np.random.default_rng(0).normal(0, 1e-3, len(speech) + 160000)
    plain, paused = (References([(one, 16000)], any_to_any._model.extractor) for one in (speech, padded))
    assert len(paused.content_frames()) == pytest.approx(len(plain.content_frames()), rel=0.1)
    plain_seconds, paused_seconds = (one.vector(lambda audio: [audio.seconds]) for one in (plain, paused))
    assert paused_seconds == pytest.approx(plain_seconds, rel=0.1)
    with pytest.raises(TimbrelError, match="hold no speech"):
        any_to_any.convert(SOURCE, reference=(padded[:60000], 16000))


def test_any_usual_array_is_audio(pitched):
    wave = hummed(150, 0.5).samples
    expected, _ = pitched.convert((wave, 16000), speaker="john")
    assert expected.dtype == np.float32 and expected.shape == wave.shape
    for given in np.stack([wave, wave]), np.stack([wave, wave], axis=1), torch.from_numpy(wave), wave.tolist():
        np.testing.assert_allclose(pitched.convert((given, 16000), speaker="john")[0], expected, atol=1e-4)
    as_integers = pitched.convert(((wave * 32768).astype(np.int16), 16000), speaker="john")
    assert Audio(*as_integers).level() == pytest.approx(Audio(expected, 16000).level(), rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speaker": None, "reference": SOURCE}, r"\(john, ljspeech\).*--speaker.*knn.*any_to_any"),
        ({"reference": SOURCE}, "not with both"),
        ({"speaker": {"john": -1, "ljspeech": 2}}, "weights of 0 or more"),
        ({"speaker": {}}, "weights of 0 or more"),
        ({"pitch": "higher"}, "target, keep"),
        ({"pitch": float("nan")}, "target, keep"),
        ({"scale": ""}, "scale cannot be ''"),
        ({"retrieval": 75}, "from 0 to 1"),
        ({"rate": 44.1}, "in Hz"),
        ({"rate": 44}, "in Hz, from 8000"),
        ({"formants": 2}, "no option 'formants'. Did you mean 'formant'"),
        ({"source": np.zeros(100)}, r"\(samples, rate\)"),
        ({"source": (np.full(100, np.nan), 16000)}, "NaN"),
        ({"source": (np.zeros(0), 16000)}, "no samples"),
        ({"source": [SOURCE, demo_path("cori", 2)]}, "need an output folder"),
    ],
)
def test_a_mistake_is_explained(pitched, options, message):
    with pytest.raises(TimbrelError, match=message):
        pitched.convert(**{"source": SOURCE, "speaker": "john", **options})
