import json
import os

import numpy as np
import pytest
import torch
from transformers import SpeechT5FeatureExtractor, SpeechT5HifiGan, SpeechT5HifiGanConfig

from model.stored import StoredModel
from model.vocoder.neural import NeuralSettings
from tests.helpers import demo_path, tiny_settings
from tests.model.vocoder.published import CONFIGS, save_published, summary, sweep
from timbrel import Converter, TimbrelError
from util.audio.spectrum import Spectrogram, Spectrum

CPU = torch.device("cpu")
# The `summary` of the mel spectrogram of `sweep`, and of the steps between the first 4,096 samples made from it, by the
# code of jik876/hifi-gan, NVIDIA/BigVGAN and gemelo-ai/vocos with the weights of `save_published`.
_HIFIGAN_MEL = [0.9446, 1.8775, -1.132, -0.8594, 0.0091, -2.1886]
MAKERS = {
    "hifigan": (_HIFIGAN_MEL, [-0.2271, -0.7655, 0.4651, -0.307, -0.3869, -0.3763]),
    "hifigan_v3": (_HIFIGAN_MEL, [0.1877, 0.9088, -0.4664, 0.2765, -1.3897, -0.6159]),
    "bigvgan": ([0.9475, 1.2502, -1.1048, -0.2797, 0.0837, -2.2987], [-1.0605, 0.787, 0.1345, 0.6721, 1.2403, 0.5579]),
    "vocos": ([0.0164, -0.9819, -0.3503, -0.287, -0.0486, 0.8156], [1.9988, -0.2633, -0.6751, 0.0554, -0.7286, 1.4616]),
    "vocos_same": (
        [-0.2608, -2.1665, -0.4957, -0.236, 0.9169, 0.1993],
        [1.8883, 0.4047, -0.0716, -0.5253, -1.581, 0.2945],
    ),
}


def through(place):
    """The sweep's mel spectrogram, and what the vocoder makes of it."""
    settings = NeuralSettings(name=str(place))
    spectrum = settings.open().architecture.spectrum
    mel = Spectrogram(spectrum).log_mel(sweep(spectrum.sample_rate)[None])[0]
    return mel, settings.build(spectrum, CPU)(mel)


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_mel_and_the_audio_are_the_makers(kind, tmp_path):
    file = save_published(tmp_path, kind)
    mel, wave = through(tmp_path)
    assert len(wave) == 256 * len(mel) and torch.equal(through(file)[1], wave)
    np.testing.assert_allclose([summary(mel), summary(wave[:4096].diff())], MAKERS[kind], atol=1e-3)


@torch.no_grad()
def test_speecht5s_are_those_of_transformers(tmp_path):
    torch.manual_seed(0)
    theirs = SpeechT5HifiGan(SpeechT5HifiGanConfig(upsample_initial_channel=32, initializer_range=0.1)).eval()
    theirs.mean.normal_(-3, 1), theirs.scale.uniform_(0.5, 2)
    theirs.save_pretrained(tmp_path)
    frames = SpeechT5FeatureExtractor()(audio_target=sweep(16000).numpy(), sampling_rate=16000, return_tensors="pt")
    mel, wave = through(tmp_path)
    torch.testing.assert_close(mel / np.log(10), frames.input_values[0], atol=1e-3, rtol=0)
    expected = theirs(frames.input_values[0])
    assert (wave - expected).norm() < 1e-3 * (expected - expected.mean()).norm()


@pytest.mark.parametrize(("kind", "rate"), [("vocos", 24000), ("hifigan", 22050)])
@pytest.mark.slow
def test_a_vocoder_dictates_a_runs_spectrum_and_synthesises_for_it(train, tmp_path, kind, rate):
    save_published(tmp_path / "vocoder", kind)
    run = train("fastspeech2", f"vocoder={tmp_path / 'vocoder'}", "epochs=1", "valid_previews=1")
    assert StoredModel.of_checkpoint(run / "ckpt" / "best.pth").settings.spectrum.sample_rate == rate
    own, rough = (
        Converter(run, vocoder=vocoder).convert(demo_path("cori", 1), speaker="john")
        for vocoder in (None, "griffin_lim")
    )
    assert own[1] == rate and own[0].shape == rough[0].shape and not np.allclose(own[0], rough[0], atol=1e-3)
    save_published(tmp_path / "vocoder", {"vocos": "vocos_same", "hifigan": "hifigan_v3"}[kind])
    with pytest.raises(TimbrelError, match="has changed"):
        Converter(run)


def test_mel_settings_that_differ_are_refused_with_the_difference(finished_runs, tmp_path):
    save_published(tmp_path, "vocos")
    shown = r"(?s)sample_rate: 16000, where the vocoder has 24000.*n_mels: \d+, where the vocoder has 100.*convention"
    with pytest.raises(TimbrelError, match=shown):
        Converter(finished_runs["fastspeech2"], vocoder=tmp_path)
    with pytest.raises(TimbrelError, match=shown):
        tiny_settings("flow", f"vocoder={tmp_path}", "spectrum.n_mels=64")
    with pytest.raises(TimbrelError, match="takes no vocoder"):
        Converter(finished_runs["vits"], vocoder=tmp_path)


def test_scaling_a_recording_first_is_no_difference():
    assert not Spectrum(convention="bigvgan_mel", fmax=8000).differences(Spectrum(convention="hifigan"))


def test_bad_files_are_refused_and_run_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = save_published(tmp_path, "hifigan")
    weights = torch.load(file)["generator"]
    for contents, message in [
        ({"generator": Payload()}, "unsafe to load"),
        ({name: one for name, one in weights.items() if name != "conv_pre.bias"}, "they lack conv_pre.bias"),
        ({**weights, "conv_pre.bias": torch.full((32,), torch.nan)}, "not finite"),
    ]:
        torch.save(contents, file)
        with pytest.raises(TimbrelError, match=message):
            through(tmp_path)
    assert not (tmp_path / "ran").exists()
    for changes, message in [({"hop_size": 300}, "multiply to 256"), ({"upsample_initial_channel": 8192}, "limit")]:
        (tmp_path / "config.json").write_text(json.dumps({**CONFIGS["hifigan"], **changes}))
        with pytest.raises(TimbrelError, match=message):
            through(tmp_path)
    with pytest.raises(TimbrelError, match="does not exist"):
        through(tmp_path / "absent")
