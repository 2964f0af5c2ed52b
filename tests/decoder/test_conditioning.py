"""The choices of input that every decoder accepts."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from decoder.conditioning import Conditioning
from model import build_model
from model.stored import StoredModel
from tests.helpers import (
    CONTENT_DIM,
    TINY_MODELS,
    demo_path,
    fresh_voice,
    made_up_batch,
    tiny_settings,
    with_nan_padding,
)
from timbrel import Converter, TimbrelError


def conditioning_of(voice):
    (conditioning,) = (one for one in voice.trainer.eval().modules() if isinstance(one, Conditioning))
    return lambda batch: conditioning(batch)[0]


def test_the_decoder_without_units_or_bins_refuses_them():
    with pytest.raises(TimbrelError, match="continuous inputs"):
        tiny_settings("source_filter", "prosody_bins=16")


@pytest.mark.parametrize("model", [model for model in TINY_MODELS if model not in ("source_filter", "adaptive")])
@pytest.mark.slow
def test_every_decoder_takes_only_the_nearest_unit_and_only_the_bin(model):
    settings, units = tiny_settings(model, "prosody_bins=16"), torch.eye(CONTENT_DIM) * torch.arange(1, CONTENT_DIM + 1)
    statistics = fresh_voice(settings).statistics.model_copy(update={"units": units.tolist()})
    voice, batch = build_model(settings, statistics), made_up_batch(settings, [20, 9])
    encode = conditioning_of(voice)
    rounded = units[torch.cdist(batch.content, units[None]).argmin(dim=2)]
    assert torch.equal(encode(replace(batch, content=rounded, pitch=1.001 * batch.pitch)), encode(batch))
    for field in "content", "pitch", "energy":
        assert not torch.equal(encode(replace(batch, **{field: 3 * getattr(batch, field)})), encode(batch))
    torch.testing.assert_close(encode(with_nan_padding(batch, 4))[:, :20], encode(batch))
    assert voice.synthesize(batch).isfinite().all()


@pytest.mark.parametrize("bins", ["null", 8])
@pytest.mark.parametrize("inputs", [[], ["pitch"], ["energy"]])
def test_only_the_chosen_prosody_is_encoded(bins, inputs):
    settings = tiny_settings("flow", f"prosody_bins={bins}", f"prosody_inputs={inputs}")
    encode, batch = conditioning_of(fresh_voice(settings)), made_up_batch(settings, [20])
    changed = {name: encode(replace(batch, **{name: 2 * getattr(batch, name)})) for name in ("pitch", "energy")}
    assert [name for name in changed if not torch.equal(changed[name], encode(batch))] == inputs


@pytest.mark.slow
def test_a_run_finds_its_units_keeps_them_on_resuming_and_converts(train):
    choices = ["content_units=8", "prosody_bins=32"]
    first = StoredModel.of_checkpoint(train("fastspeech2", *choices, "epochs=1") / "ckpt" / "epoch_1.pth").statistics
    run = train("fastspeech2", *choices, "epochs=2")
    assert np.unique(first.units, axis=0).shape == (8, 20)
    assert StoredModel.of_checkpoint(run / "ckpt" / "epoch_2.pth").statistics.units == first.units
    assert Converter(run).convert(demo_path("cori", 1), speaker="john")[0].any()
    with pytest.raises(TimbrelError, match=r"content_units.*only \d+ frames"):
        train("fastspeech2", "content_units=2048", exp_name="more")
