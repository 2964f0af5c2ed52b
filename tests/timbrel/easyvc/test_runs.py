import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import timbrel
from model.content import easyvc
from tests.helpers import ROOT, assert_same_state, demo_path, fresh_voice, load, made_up_batch, python, tiny_settings
from tests.timbrel.easyvc.workspace import DECODERS, RATE, write_config
from timbrel.cli import main
from util.audio.reader import read_audio

pytestmark = pytest.mark.slow

QUICK = ["valid_previews=0", "vocoder.iterations=2"]


def train(decoder, *overrides, **options):
    return timbrel.train(write_config(Path(), decoder), overrides=[*QUICK, *overrides], **options)


@pytest.mark.parametrize("decoder", DECODERS)
def test_every_decoder_trains_on_a_dump_and_converts_dumped_items_only(workspace, decoder, caplog):
    run = train(decoder)
    assert caplog.text.index("will convert dumped items only") < caplog.text.index("Saved")
    assert (run / "train.log").read_text().count("have no effect") == 1
    converter = timbrel.Converter(run / "ckpt/epoch_1.pth")
    converter.convert("wavs/cori/5.wav", "out.wav", speaker="john")
    wave, rate = soundfile.read("out.wav")
    assert rate == RATE and len(wave) == round(1.275 * RATE) and wave.std() > 1e-3
    with pytest.raises(timbrel.TimbrelError, match="converts dumped items only"):
        converter.convert(demo_path("cori", 9), "other.wav", speaker="john")


def test_train_py_runs_it_in_two_processes_without_audio(workspace):
    shutil.rmtree("wavs")
    config = write_config(workspace, "FastSpeech2")
    done = python(
        ROOT / "train.py", "-c", config, "-e", "one", "-m", "fs2", "nproc=2", "valid_previews=1", cwd=workspace
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("have no effect") == done.stdout.count("Griffin-Lim") == 1
    assert load("exp/fs2/one/ckpt/epoch_1.pth")["iters"] == 1


def test_a_run_resumes_exactly_and_p_takes_weights_only_by_default(workspace):
    whole = train("FastSpeech2", "epochs=2", exp_name="whole")
    train("FastSpeech2")
    assert_same_state(load(train("FastSpeech2", "epochs=2") / "ckpt/epoch_2.pth"), load(whole / "ckpt/epoch_2.pth"))
    tuned = train("FastSpeech2", exp_name="tuned", pretrained_model=whole / "ckpt/epoch_2.pth")
    assert load(tuned / "ckpt/epoch_1.pth")["iters"] == 2 and "Loaded weights only" in (tuned / "train.log").read_text()


@pytest.mark.parametrize("inputs", [[], ["pitch"], ["pitch", "energy"]], ids=str)
def test_a_decoder_takes_only_its_prosody_inputs(inputs):
    settings = tiny_settings("fastspeech2", f"prosody_inputs={inputs}")
    trainer, batch = fresh_voice(settings).trainer.eval(), made_up_batch(settings, [12])
    for name in ("pitch", "energy"):
        changed = trainer.synthesize(replace(batch, **{name: getattr(batch, name) * 1.3}))
        assert torch.equal(changed, trainer.synthesize(batch)) == (name not in inputs)


def test_whisper_content_is_computed_so_any_audio_converts(workspace, monkeypatch):
    from transformers import WhisperConfig, WhisperModel

    small = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    WhisperModel(WhisperConfig(**small, encoder_attention_heads=1, decoder_attention_heads=1)).save_pretrained(
        "whisper"
    )
    monkeypatch.setitem(easyvc.WHISPERS, "whisper_ppg_small", "whisper")
    monkeypatch.setitem(easyvc.WIDTHS, "whisper_ppg_small", 16)
    shutil.rmtree("dump")
    run = train("FastSpeech2", "ling_enc=whisper_ppg_small")
    assert "dumped items only" not in (run / "train.log").read_text()
    timbrel.Converter(run).convert(demo_path("cori", 9), "out.wav", speaker="john")
    assert soundfile.info("out.wav").frames == read_audio(demo_path("cori", 9)).length_at(RATE)
    long = replace(audio := read_audio(demo_path("cori", 9)), samples=np.resize(audio.samples, 31 * audio.rate))
    assert easyvc.EasyVCContentSettings(name="whisper_ppg_small").build(torch.device("cpu"))(long).shape == (1550, 16)


@pytest.mark.parametrize("optimiser", [{"state": {}}, argparse.Namespace()], ids=["plain", "with an object"])
def test_an_easyvc_checkpoint_is_refused_as_such_and_left_alone(workspace, capsys, optimiser):
    path = Path("exp/fs2/old/ckpt/epoch_3.pth")
    path.parent.mkdir(parents=True)
    torch.save({"model": {"weight": torch.ones(2)}, "epochs": 3, "iters": 90, "optimizer": optimiser}, path)
    before, config = path.read_bytes(), str(write_config(workspace, "FastSpeech2"))
    for words in (
        ["train", "-c", config, "-p", str(path)],
        ["train", "-c", config, "-m", "fs2", "-e", "old"],
        ["convert", "exp/fs2/old", "wavs/john/1.wav", "-o", "out.wav"],
        f"easy_inference --model_ckpt {path} --source_wav a --target_wav_list b --output_wav_path out.wav".split(),
    ):
        assert main(words) == 2 and "EasyVC's checkpoints cannot be loaded" in capsys.readouterr().err
    assert path.read_bytes() == before
