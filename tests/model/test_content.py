import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, WhisperFeatureExtractor

from model.content import huggingface
from model.content.cepstral import CepstralSettings
from model.content.huggingface import HuggingFaceSettings
from model.content.recognizer import RecognizerContentSettings
from tests.helpers import DEVICES, ROOT, demo_audio, load, tone
from tests.model.tiny_models import save_tiny_encoder
from timbrel import Converter
from util.audio.core import Audio
from util.errors import TimbrelError

CPU = torch.device("cpu")
NOISE = Audio(np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32), 16000)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("wav2vec2", {}), ("wav2vec2", {"do_stable_layer_norm": True}), ("hubert", {}), ("wavlm", {})],
)
@pytest.mark.slow
def test_content_is_the_chosen_hidden_layer_and_none_above_is_built(tmp_path, architecture, changes):
    network = save_tiny_encoder(tmp_path, architecture, **changes)
    encoder = HuggingFaceSettings(name=str(tmp_path), layer=2).build(CPU)
    wave = torch.from_numpy((NOISE.samples - NOISE.samples.mean()) / NOISE.samples.std())
    hidden = network(wave[None], output_hidden_states=True).hidden_states[2][0].detach()
    np.testing.assert_allclose(encoder(NOISE), torch.nn.functional.layer_norm(hidden, [16]), atol=5e-3)
    assert len(encoder._layers.network.encoder.layers) == 2


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("wav2vec2", {}),
        ("wav2vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
        ("hubert", {}),
        ("hubert", {"conv_pos_batch_norm": True}),
        ("wavlm", {}),
    ],
)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_a_recordings_content_does_not_depend_on_its_batch(tmp_path, architecture, changes, device):
    save_tiny_encoder(tmp_path, architecture, **changes)
    settings = HuggingFaceSettings(name=str(tmp_path), layer=2)
    audios = [Audio(np.resize(NOISE.samples, length), 16000) for length in (8000, 700, 16000 * 23)]
    for audio, batched in zip(audios, settings.build(torch.device(device)).together(audios), strict=True):
        np.testing.assert_allclose(batched, settings.build(CPU)(audio), atol=2e-2 if device == "cuda" else 3e-3)


@pytest.mark.parametrize(("samples", "frames"), [(1, 1), (720, 2), (16000 * 45, 2249)])
def test_any_length_gives_the_frames_that_the_clock_promises(tmp_path, samples, frames):
    save_tiny_encoder(tmp_path)
    encoder = HuggingFaceSettings(name=str(tmp_path), layer=1).build(CPU)
    content = encoder(Audio(np.resize(NOISE.samples, samples), 16000))
    assert content.shape == (frames, 16) and np.isfinite(content).all()
    assert (encoder.clock.period, encoder.clock.first) == pytest.approx((0.02, 0.0125), abs=1e-4)


@pytest.mark.slow
def test_other_weights_have_another_identity_and_are_refused_to_a_trained_voice(tmp_path, train, small_corpus):
    save_tiny_encoder(tmp_path / "encoder")
    settings = HuggingFaceSettings(name=str(tmp_path / "encoder"), layer=1)
    identity = settings.build(CPU).identity
    run = train("fastspeech2", "content.type=huggingface", f"content.name={settings.name}", "content.layer=1")
    Converter(run).convert(next(small_corpus.glob("john/*")), tmp_path / "out.wav", speaker="john")
    for path in (run / "ckpt").iterdir():  # as written before there was such a setting
        contents = load(path)
        del contents["config"]["content"]["float32"]
        torch.save(contents, path)
    resumed = ["content.type=huggingface", f"content.name={settings.name}", "content.layer=1", "epochs=3"]
    assert (train("fastspeech2", *resumed, "content.float32=true") / "ckpt" / "epoch_3.pth").is_file()
    save_tiny_encoder(tmp_path / "encoder")
    assert settings.build(CPU).identity != identity
    with pytest.raises(TimbrelError, match="has changed"):
        Converter(run)


def test_an_encoder_that_cannot_serve_is_refused(tmp_path):
    save_tiny_encoder(tmp_path)
    with pytest.raises(TimbrelError, match="layers 1 to 3"):
        HuggingFaceSettings(name=str(tmp_path), layer=4).build(CPU)
    weights = load_file(tmp_path / "model.safetensors")
    save_file({name: weights[name] for name in weights if "layers.0" not in name}, tmp_path / "model.safetensors")
    with pytest.raises(TimbrelError, match="lacks weights"):
        HuggingFaceSettings(name=str(tmp_path), layer=1).build(CPU)(NOISE)
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    with pytest.raises(TimbrelError, match="is a bert model"):
        HuggingFaceSettings(name=str(tmp_path)).build(CPU)


def test_cepstra_follow_the_sound_and_ignore_the_gain():
    encoder = CepstralSettings().build(CPU)
    samples = np.concatenate([tone(150, 0.5).samples + 0.1 * NOISE.samples, NOISE.samples])
    content = encoder(Audio(samples, 16000)).astype(np.float32)
    assert content.shape == (50, 20)
    assert np.abs(content[:20].mean(axis=0) - content[30:].mean(axis=0)).max() > 1
    np.testing.assert_allclose(encoder(Audio(0.5 * samples, 16000)), content, atol=0.01)


def test_contentvecs_projection_is_left_aside(tmp_path):
    save_tiny_encoder(tmp_path, "hubert")
    expected = HuggingFaceSettings(name=str(tmp_path), layer=3).build(CPU)(NOISE)
    weights = {**load_file(tmp_path / "model.safetensors"), "final_proj.weight": torch.ones(4, 16)}
    save_file(weights, tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "architectures": ["HubertModelWithFinalProj"]}))
    np.testing.assert_array_equal(HuggingFaceSettings(name=str(tmp_path), layer=3).build(CPU)(NOISE), expected)


@pytest.mark.parametrize("layer", [1, 2])
@torch.no_grad()
def test_any_layer_of_whispers_encoder_is_content(tmp_path, layer):
    sizes = {f"{part}_{key}": 2 for part in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    network = AutoModel.from_config(AutoConfig.for_model("whisper", d_model=16, init_std=0.3, **sizes)).eval()
    network.encoder.layer_norm.weight.normal_()
    network.save_pretrained(tmp_path)
    encoder = HuggingFaceSettings(name=str(tmp_path), layer=layer).build(CPU)
    mel = WhisperFeatureExtractor()(NOISE.samples, sampling_rate=16000, return_tensors="pt").input_features
    hidden = network.encoder(mel, output_hidden_states=True).hidden_states[layer][0, :25]
    np.testing.assert_allclose(encoder(NOISE), torch.nn.functional.layer_norm(hidden, [16]), atol=5e-3)
    assert encoder(Audio(np.resize(NOISE.samples, 16000 * 45), 16000)).shape == (2250, 16)


def test_a_config_that_names_code_on_the_hub_is_refused(tmp_path):
    save_tiny_encoder(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "_attn_implementation_internal": "someone/kernel"}))
    with pytest.raises(TimbrelError, match="names code to download"):
        HuggingFaceSettings(name=str(tmp_path), layer=1).build(CPU)


@pytest.mark.slow
def test_bfloat16_gives_nearly_the_features_of_float32(monkeypatch):
    monkeypatch.setattr(huggingface, "cpu_has_bf16", lambda: True)
    try:
        quick, exact = (HuggingFaceSettings(layer=2, float32=wish).build(CPU) for wish in (False, True))
    except TimbrelError as error:
        pytest.skip(str(error))
    speech = Audio(demo_audio("john", 1).at_rate(16000)[:16000], 16000)
    assert 0 < np.abs(quick(speech).astype(np.float32) - exact(speech)).mean() < 0.01
    assert quick.identity != exact.identity


def test_an_encoder_file_of_version_1_keeps_its_revision_and_features():
    path, revision = ROOT / "tests/fixtures/encoder_v1.safetensors", "dd8485894c769e3ead8cc342b731e3f98c467c92"
    content = RecognizerContentSettings(name=str(path), revision=revision).build(CPU)(tone(150, 0.1))
    np.testing.assert_allclose(
        content[[0, -1]], [[-0.769, -0.01, 1.636, -0.856], [-0.504, 0.977, 0.921, -1.395]], atol=0.01
    )


def test_whisper_at_a_clips_own_length_is_the_same_network(tmp_path):
    sizes = {"d_model": 16, "encoder_layers": 3, "decoder_layers": 1, "encoder_attention_heads": 2}
    config = AutoConfig.for_model("whisper", decoder_attention_heads=2, max_source_positions=25, **sizes)
    (network := AutoModel.from_config(config).eval()).save_pretrained(tmp_path)
    wave = np.pad(NOISE.samples[:7000], (400, 599))  # silent where the two pad differently
    mel = WhisperFeatureExtractor()(wave, sampling_rate=16000, return_tensors="pt").input_features[..., :50]
    with torch.no_grad():
        hidden = network.encoder(mel, output_hidden_states=True).hidden_states[2][0]
        of_positions = network.encoder.embed_positions.weight[None]
        for layer in network.encoder.layers[:2]:
            of_positions = layer(of_positions, None)
        expected = hidden - of_positions[0]
    found = huggingface.WhisperSettings(name=str(tmp_path), layer=2).build(CPU)(Audio(wave, 16000))
    np.testing.assert_allclose(found, expected, atol=2e-3)
