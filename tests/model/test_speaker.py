import os
from functools import partial

import numpy as np
import pytest
import torch

from dataset import get_dataloader
from model.files.checkpoints import find_checkpoint
from model.speaker.ecapa import EcapaSettings
from model.speaker.ge2e import GE2ESettings
from model.speaker.table import TableSettings
from model.speaker.vectors import FixedVectors
from model.speaker.xvector import XVectorSettings
from model.stored import StoredModel
from tests.helpers import copy_demo, demo_audio, demo_path, tiny_settings, tone
from tests.model.tiny_models import save_tiny_encoder, save_tiny_speaker_model
from timbrel import Converter
from timbrel.training.data.prepare import list_recordings, measure, prepare_data
from util.audio.core import Audio
from util.errors import TimbrelError

CPU = torch.device("cpu")
# What SpeechBrain 1.1.2 gives for `chirp()` with `save_tiny_ecapa`'s weights, as a unit vector.
SPEECHBRAINS_VECTOR = [-0.498477, 0.635341, -0.564624, 0.026783, 0.167543, 0.016533]


def save_tiny_ecapa(folder, seed=0):
    """SpeechBrain's layout, with small random weights."""
    random, weights = np.random.default_rng(seed), {}

    def convolution(name, outputs, inputs, kernel=1):
        weights[f"{name}.conv.weight"] = random.normal(0, (inputs * kernel) ** -0.5, (outputs, inputs, kernel))
        weights[f"{name}.conv.bias"] = random.normal(0, 0.1, outputs)

    def norm(name, width):
        for part, mean in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{name}.norm.{part}"] = mean + random.uniform(-0.3, 0.3, width)

    def layer(name, outputs, inputs, kernel=1):
        convolution(f"{name}.conv", outputs, inputs, kernel)
        norm(f"{name}.norm", outputs)

    layer("blocks.0", 16, 80, 5)
    for block in ("blocks.1", "blocks.2", "blocks.3"):
        layer(f"{block}.tdnn1", 16, 16)
        for number in range(7):
            layer(f"{block}.res2net_block.blocks.{number}", 2, 2, 3)
        layer(f"{block}.tdnn2", 16, 16)
        convolution(f"{block}.se_block.conv1", 4, 16)
        convolution(f"{block}.se_block.conv2", 16, 4)
    layer("mfa", 48, 48)
    layer("asp.tdnn", 4, 144)
    convolution("asp.conv", 48, 4)
    norm("asp_bn", 96)
    convolution("fc", 6, 96)
    tensors = {name: torch.tensor(values).float() for name, values in weights.items()}
    folder.mkdir(exist_ok=True)
    torch.save(tensors, folder / "embedding_model.ckpt")
    return tensors


def chirp():
    time = np.arange(8000) / 16000
    return Audio(np.pad(0.07 * np.sin(2 * np.pi * (100 + 7000 * time) * time), 800).astype(np.float32), 16000)


@pytest.fixture(params=["ge2e", "xvector", "ecapa"])
def speaker(request, tmp_path):
    """The overrides that choose each encoder."""
    if request.param == "ge2e":
        request.getfixturevalue("ge2e")
        return ["speaker.type=ge2e"]
    {"xvector": save_tiny_speaker_model, "ecapa": save_tiny_ecapa}[request.param](tmp_path / "encoder")
    return [f"speaker.type={request.param}", f"speaker.name={tmp_path / 'encoder'}"]


def test_ecapa_gives_speechbrains_vector(tmp_path):
    save_tiny_ecapa(tmp_path)
    np.testing.assert_allclose(EcapaSettings(name=str(tmp_path)).build(CPU)(chirp()), SPEECHBRAINS_VECTOR, atol=2e-5)


def test_any_audio_gives_a_unit_vector_that_ignores_the_gain(speaker):
    settings = tiny_settings("fastspeech2", *speaker).speaker
    encode, john = settings.build(CPU), demo_audio("john", 1)
    assert settings.takes_references
    for audio in (john, Audio(np.ones(1, np.float32), 44100), Audio(np.zeros(900, np.float32), 8000)):
        assert np.linalg.norm(encode(audio)) == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(encode(Audio(john.samples / 10, john.rate)), encode(john), atol=1e-4)


def test_a_long_stretch_of_room_tone_counts_for_nothing(ge2e):
    encode, speech = GE2ESettings().build(CPU), np.resize(demo_audio("john", 1).at_rate(16000), 20 * 16000)
    room = np.random.default_rng(0).normal(0, 1e-3, len(speech)).astype(np.float32)
    assert encode(Audio(np.concatenate([speech, room]), 16000)) @ encode(Audio(speech, 16000)) > 0.999


@pytest.mark.slow
def test_a_voice_trains_on_vectors_resumes_with_them_and_converts(speaker, train, tmp_path):
    train("fastspeech2", *speaker, "epochs=1")
    run = train("fastspeech2", *speaker, "epochs=2")
    checkpoint = StoredModel.of_checkpoint(run / "ckpt" / "epoch_2.pth")
    assert len(checkpoint.config["speaker"]["revision"]) == 40
    assert len(checkpoint.statistics.speaker_vectors) == 2
    for name in ("john", "ljspeech"):
        Converter(run).convert(demo_path("cori", 1), tmp_path / f"{name}.wav", speaker=name)
    assert (tmp_path / "john.wav").read_bytes() != (tmp_path / "ljspeech.wav").read_bytes()


def test_training_gets_each_recordings_vector_and_all_else_the_speakers_mean(ge2e, small_corpus, dump_dir):
    settings = tiny_settings("fastspeech2", "speaker.type=ge2e", f"data={small_corpus}", f"dump_dir={dump_dir}")
    corpus = prepare_data(settings, list_recordings(settings), CPU)
    items = [item for item in corpus.items["train"] if item.speaker == 0]
    load = partial(get_dataloader, corpus, items, [[(index, 0) for index in range(len(items))]], ["mel"])
    (trained,), (validated,) = load(for_training=True), load()
    assert validated.speaker.tolist() == [0] * len(items)
    assert trained.speaker.shape == (len(items), 256) and len(trained.speaker.unique(dim=0)) == len(items)
    table = FixedVectors(measure(corpus).speaker_vectors).eval()
    cosines = table(trained.speaker) @ table(torch.arange(2)).T / 256
    assert cosines[:, 0].min() > 0.85 and cosines[:, 1].max() < 0.75


@pytest.mark.slow
def test_fine_tuning_keeps_only_speakers_who_have_vectors_of_the_same_encoder(train, finished_runs, tmp_path):
    save_tiny_ecapa(tmp_path / "encoder")
    ecapa = ["speaker.type=ecapa", f"speaker.name={tmp_path / 'encoder'}", "load_only_params=true", "epochs=1"]
    table, cori = find_checkpoint(finished_runs["fastspeech2"]), copy_demo(tmp_path / "cori", ["cori"], (1, 2, 3))
    skip = "skip_weights=[network.decoder, network.conditioning.speaker]"
    first = find_checkpoint(train("fastspeech2", *ecapa, skip, data=cori, pretrained_model=table, exp_name="first"))
    assert StoredModel.of_checkpoint(first).statistics.speakers == ("cori",)
    second = StoredModel.of_checkpoint(find_checkpoint(train("fastspeech2", *ecapa, pretrained_model=first))).statistics
    assert second.speakers == ("john", "ljspeech", "cori") and len(second.speaker_vectors) == 3


def test_other_weights_have_another_identity_and_are_refused_once_pinned(tmp_path):
    save_tiny_ecapa(tmp_path)
    settings = EcapaSettings(name=str(tmp_path))
    pinned, identity = settings.pinned(), settings.build(CPU).identity
    save_tiny_ecapa(tmp_path, seed=1)
    assert settings.build(CPU).identity != identity
    with pytest.raises(TimbrelError, match=r"has changed.*speaker\.revision"):
        pinned.build(CPU)


def test_what_is_no_speaker_encoder_is_refused(tmp_path):
    with pytest.raises(TimbrelError, match=r"speaker\.type=ge2e"):
        TableSettings().build(CPU)
    save_tiny_encoder(tmp_path)
    with pytest.raises(TimbrelError, match="no x-vector head"):
        XVectorSettings(name=str(tmp_path)).build(CPU)
    with pytest.raises(TimbrelError, match=r"no .*embedding_model\.ckpt"):
        EcapaSettings(name=str(tmp_path)).build(CPU)


def test_a_bad_ecapa_checkpoint_is_refused_and_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    weights = save_tiny_ecapa(tmp_path)
    incomplete = {name: tensor for name, tensor in weights.items() if name != "fc.conv.bias"}
    view = {**weights, "fc.conv.weight": torch.ones(1, 1, 1).expand(6, 96, 1)}
    for contents in (Payload(), incomplete, view, [1]):
        torch.save(contents, tmp_path / "embedding_model.ckpt")
        with pytest.raises(TimbrelError, match="is no ECAPA-TDNN"):
            EcapaSettings(name=str(tmp_path)).build(CPU)(tone(100, 0.5))
    assert not (tmp_path / "ran").exists()
