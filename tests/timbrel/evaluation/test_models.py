import json

import numpy as np
import pytest
import torch
from transformers import AutoProcessor, Wav2Vec2FeatureExtractor, WhisperForConditionalGeneration

from dataset.layouts import find_recordings
from dataset.recordings import DEMO_CORPUS
from tests.helpers import demo_audio, tone
from tests.model.tiny_models import save_tiny_speaker_model
from timbrel.evaluation.metrics.speaker import centroid
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.models.naturalness import DistillMos, Dnsmos
from timbrel.evaluation.settings import EvaluationModelSettings
from util.audio.core import RATE, Audio, to_16k
from util.error_rates import word_errors

CPU = torch.device("cpu")
SPEAKERS = ("cori", "john", "ljspeech")
SILENCE = Audio(np.zeros(4000, np.float32), RATE)


def test_whisper_reads_each_clip_as_it_does_alone_and_finds_the_language(whisper):
    texts = {one.name: one.text for one in find_recordings(DEMO_CORPUS)}
    clips = [demo_audio("ljspeech", number) for number in (2, 3, 4)]
    hypotheses = whisper.read([(clip, "en") for clip in (*clips, SILENCE)])
    expected = " ".join(whisper.normalise(texts[f"ljspeech/demo_00{number}.opus"], "en") for number in (2, 3, 4))
    errors, words = word_errors(expected, " ".join(hypotheses[:3]))
    assert whisper.languages({"ljspeech": clips}) == {"ljspeech": "en"} and errors / words < 0.2
    english, russian = whisper.read([(clips[1], "en"), (clips[1], "ru")])
    assert english == hypotheses[1] and russian == whisper.read([(clips[1], "ru")])[0] != english


def test_spelling_numbers_and_punctuation_are_no_errors(whisper):
    assert whisper.normalise("Mr. Gray's twenty-one colours, won't fade!", "en") == whisper.normalise(
        "mister grey's 21 colors will not fade", "en"
    )


def test_ge2e_tells_the_voices_apart_at_any_level_and_around_any_pause(ge2e):
    centroids = np.array([centroid([ge2e.embed(demo_audio(name, one)) for one in (1, 2, 3)]) for name in SPEAKERS])
    cosines = np.array([ge2e.embed(demo_audio(name, 4)) for name in SPEAKERS]) @ centroids.T
    assert cosines.diagonal().min() > 0.8 and cosines[~np.eye(3, dtype=bool)].max() < 0.75
    john = demo_audio("john", 4)
    assert ge2e.embed(john) @ ge2e.embed(Audio(np.pad(john.samples, 3 * john.rate) / 20, john.rate)) > 0.97
    assert np.isfinite(ge2e.embed(SILENCE)).all()


def test_dnsmos_gives_its_makers_value_and_detects_noise():
    from speechmos import dnsmos

    model, speech = Dnsmos(), Audio(np.resize(to_16k(demo_audio("ljspeech", 1)), round(9.5 * RATE)), RATE)
    assert model.rate(speech) == pytest.approx(dnsmos.run(to_16k(speech), RATE)["p808_mos"], abs=1e-3)
    noise = np.random.default_rng(0).normal(0, 0.02, len(speech.samples)).astype(np.float32)
    assert model.rate(Audio(speech.samples + noise, RATE)) < model.rate(speech) - 0.5
    assert np.isfinite(model.rate(SILENCE))


def test_an_x_vector_model_gives_its_own_embedding(tmp_path):
    network, audio = save_tiny_speaker_model(tmp_path), demo_audio("john", 1)
    model = EvaluationModels.load(EvaluationModelSettings(speaker=str(tmp_path)), CPU, only=["speaker"]).speaker
    inputs = Wav2Vec2FeatureExtractor()(to_16k(audio), sampling_rate=RATE, return_tensors="pt")
    expected = network(inputs.input_values).embeddings[0].detach()
    np.testing.assert_allclose(model.embed(audio), expected / expected.norm(), atol=1e-5)
    assert np.linalg.norm(model.embed(tone(200, 0.2))) == pytest.approx(1)


def test_an_evaluation_model_that_cannot_load_leaves_its_reason(tmp_path):
    save_tiny_speaker_model(tmp_path / "speaker")
    settings = EvaluationModelSettings(asr=str(tmp_path / "speaker"), speaker=str(tmp_path), naturalness="none")
    models = EvaluationModels.load(settings, CPU)
    assert models.identities() == {}
    assert "speaker" in models.missing["asr"] and str(tmp_path) in models.missing["speaker"]
    assert models.missing["naturalness"] == "It is switched off."


def test_a_recogniser_whose_config_names_code_on_the_hub_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(AutoProcessor, "from_pretrained", lambda *_, **__: None)
    monkeypatch.setattr(WhisperForConditionalGeneration, "from_pretrained", lambda *_, **__: pytest.fail("It loads."))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "whisper", "attn_implementation": "some/kernel"}))
    models = EvaluationModels.load(EvaluationModelSettings(asr=str(tmp_path)), CPU, only=["asr"])
    assert "names code to download and run" in models.missing["asr"]


def test_distill_mos_hears_wrong_phases():
    model, speech = DistillMos(torch.device("cpu")), demo_audio("ljspeech", 1)
    window = torch.hann_window(512)
    spectrum = torch.stft(torch.from_numpy(to_16k(speech)), 512, window=window, return_complex=True)
    phases = 7 * torch.rand(spectrum.shape, generator=torch.Generator().manual_seed(0))
    scrambled = Audio(torch.istft(torch.polar(spectrum.abs(), phases), 512, window=window).numpy(), RATE)
    assert model.rate(scrambled) < model.rate(speech) - 0.8
