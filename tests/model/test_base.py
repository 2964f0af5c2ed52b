"""Pretrained bases: exporting one from any run, and starting from it."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open

import timbrel
from model.base import misfits
from model.files import bases
from model.files.bases import shipped_bases
from model.stored import StoredModel
from tests.helpers import copy_demo, demo_path, fresh_voice, load, made_up_batch, tiny_settings
from timbrel.cli import main
from timbrel.training.config.loading import load_config
from util.errors import TimbrelError

STILL = ("max_steps=1", "optimizer.lr=1e-12")


def exported(run, path):
    assert main(["export", str(run), "--as-base", "-o", str(path)]) == 0
    return path


@pytest.mark.parametrize("model", ["fastspeech2", "vits"])
def test_a_run_starts_from_a_bases_weights_and_knows_none_of_its_speakers(finished_runs, train, tmp_path, model):
    base, source = (
        exported(finished_runs[model], tmp_path / "b.safetensors"),
        load(finished_runs[model] / "ckpt/best.pth"),
    )
    with safe_open(base, "pt") as file:
        record = file.metadata()["timbrel"]
    assert json.loads(record)["format_version"] == 1
    assert not any(word in record for word in ("john", "ljspeech", str(finished_runs[model].parent)))

    run = train(model, f"base={base}", *STILL, data=copy_demo(tmp_path / "new", ["cori"], range(1, 4)))
    found, expected = load(run / "ckpt/best.pth"), {**source["model"], **source["ema"]}
    assert found["statistics"]["speakers"] == ["cori"]
    assert any("discriminator" in name for name in expected) == (model == "vits")
    for name, weight in expected.items():
        if name.endswith(".vectors"):
            assert StoredModel.of_base(str(base)).weights[name].shape == (1, weight.size(1))
        else:
            torch.testing.assert_close(found["model"][name], weight, atol=1e-3, rtol=1e-3)

    base.unlink()
    train(model, f"base={base}", "max_steps=2", data=tmp_path / "new")  # resuming needs it no more


def test_an_encoders_base_trains_further_and_serves_a_decoder_which_keeps_it(encoder_run, train, tmp_path):
    base = exported(encoder_run, tmp_path / "encoder.safetensors")
    further = load(train("causal_encoder", f"base={base}", *STILL) / "ckpt/best.pth")["model"]
    torch.testing.assert_close(
        further, {name: one.float() for name, one in StoredModel.of_base(str(base)).weights.items()}
    )

    run = train("source_filter", f"content={{type: causal, name: {base}}}", "decoder_params.causal=true", "max_steps=1")
    base.unlink()
    both = exported(run, tmp_path / "both.safetensors")
    run = train("source_filter", f"content={{type: causal, name: {both}}}", f"base={both}", "max_steps=1", exp_name="b")
    both.unlink()
    assert timbrel.Converter(run).convert(demo_path("cori", 1), speaker="john")[0].any()


def test_a_causal_decoder_starts_with_the_taps_of_the_present_in_place():
    settings = [tiny_settings("source_filter", f"decoder_params.causal={causal}") for causal in (False, True)]
    offline, causal = (fresh_voice(one).trainer.eval() for one in settings)
    for block in offline.network.blocks:
        block.depthwise.weight.data[..., 4:] = 0  # it reads no later frame, so the two should agree
    causal.load_base(offline.state_dict(), offline.settings)
    batch = made_up_batch(settings[0], [30])
    torch.testing.assert_close(causal.controls(batch), offline.controls(batch))


def test_what_is_no_fitting_base_is_refused_with_the_fix(finished_runs, train, tmp_path):
    base = exported(finished_runs["vits"], tmp_path / "b.safetensors")
    (tmp_path / "cut.safetensors").write_bytes(base.read_bytes()[:-9])
    for model, overrides, message in [
        ("flow", [f"base={base}"], "(?s)trainer: .*base=null"),
        ("vits", [f"base={base}", "speaker.dim=4"], "speaker.dim: 8 -> 4"),
        ("vits", ["base=base_decodr"], "Did you mean 'base_decoder'"),
        ("vits", [f"base={finished_runs['vits']}"], "--as-base"),
        ("vits", [f"base={tmp_path / 'cut.safetensors'}"], "damaged"),
        ("source_filter", ["base=base_decoder"], "does not fit"),
    ]:
        with pytest.raises(TimbrelError, match=message):
            train(model, *overrides)


def test_the_shipped_bases_are_small_and_fit_their_recipes():
    assert sum(path.stat().st_size for path in shipped_bases().values()) <= 30e6
    for base, config in [("base_decoder", "live"), ("base_decoder", "voice"), ("causal_encoder", "causal_encoder")]:
        assert misfits(StoredModel.of_base(base), load_config(config).settings) == []
        assert StoredModel.of_base(base).statistics.speakers == ("",)


def test_a_recipe_whose_model_is_changed_does_without_its_base(small_corpus, dump_dir, tmp_path, caplog):
    overrides = [f"dump_dir={dump_dir}", "content.type=cepstral", "perturbation.copies=0", "valid_previews=0", *STILL]
    run = timbrel.train("live", data=small_corpus / "john", log_dir=tmp_path, overrides=overrides)
    assert "Leaving out the base" in caplog.text and load(run / "ckpt/best.pth")["config"]["base"] is None


@pytest.mark.slow
def test_a_voice_converts_and_resumes_as_before_when_its_shipped_bases_are_replaced(live_run, tmp_path, monkeypatch):
    run, file = shutil.copytree(live_run, tmp_path / "live" / "default"), tmp_path / "voice.safetensors"
    assert main(["export", str(run), "-o", str(file)]) == 0
    before = timbrel.Converter(run, device="cpu").convert(demo_path("cori", 1), speaker="john")[0]

    (shipped := tmp_path / "bases").mkdir()
    for path in shipped_bases().values():
        old = bases.FORMAT.read(path)
        bases.FORMAT.write(shipped / path.name, old.record, {name: -one for name, one in old.tensors("").items()})
    monkeypatch.setattr(bases, "_SHIPPED", shipped)
    for voice in (run, file):
        after = timbrel.Converter(voice, device="cpu").convert(demo_path("cori", 1), speaker="john")[0]
        assert np.array_equal(after, before)
    assert main(["train", "--resume", str(run), "max_steps=13"]) == 0
    resumed = load(run / "ckpt" / "step_13.pth")
    assert resumed["config"]["content"] == load(live_run / "ckpt" / "best.pth")["config"]["content"]
