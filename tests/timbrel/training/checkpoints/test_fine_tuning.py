import shutil

import pytest
import torch

from tests.helpers import TRIAL, assert_same_state, copy_demo, load, metrics_in, names_in
from timbrel import Converter
from timbrel.cli import main
from timbrel.training.checkpoints.finetune import summarised
from util.errors import TimbrelError

TABLE = "network.conditioning.speaker.vectors"
STILL = ["max_steps=1", "optimizer.lr=1e-12"]


@pytest.fixture
def base(finished_runs):
    return finished_runs["fastspeech2"] / "ckpt" / "epoch_2.pth"


@pytest.fixture
def tune(train, base):
    return lambda *words, **options: train(
        "fastspeech2", "load_only_params=true", *words, **{"pretrained_model": base, **options}
    )


def changed(new, old):
    return {name for name in new.keys() & old.keys() if not torch.allclose(new[name], old[name], rtol=0, atol=1e-8)}


@pytest.mark.parametrize(
    ("keep", "speakers", "report"),
    [
        (True, ["cori", "john", "ljspeech"], "2 -> 3 speakers (added: cori; dropped: none)"),
        (False, ["cori", "john"], "2 -> 2 speakers (added: cori; dropped: ljspeech)"),
    ],
)
@pytest.mark.slow
def test_new_speakers_are_added_and_old_ones_matched_by_name(
    train, tune, base, tmp_path, caplog, keep, speakers, report
):
    data = copy_demo(tmp_path / "data", ["cori", "john"], range(1, 4))
    with pytest.raises(TimbrelError, match=r"missing: ljspeech; new: cori.*load_only_params=true"):
        train("fastspeech2", data=data, pretrained_model=base)
    run = tune(*STILL, f"keep_speakers={keep}", data=data)
    old, new = load(base), load(run / "ckpt" / "best.pth")
    assert list(Converter(run, device="cpu").speakers) == speakers and f"Resized {TABLE}: {report}" in caplog.text
    torch.testing.assert_close(new["model"].pop(TABLE)[1:], old["model"].pop(TABLE)[: len(speakers) - 1])
    torch.testing.assert_close(new["model"], old["model"])
    assert new["statistics"]["pitch_ranges"][2:] == old["statistics"]["pitch_ranges"][1 : len(speakers) - 1]
    assert new["training"]["optimizer.generator"]["state"][0]["step"] == 1
    resumed = load(train("fastspeech2", "max_steps=null", data=data) / "ckpt" / "epoch_2.pth")
    assert resumed["statistics"] == new["statistics"]


@pytest.mark.slow
def test_an_inherited_speaker_without_recordings_is_no_target_in_evaluation(tune, tmp_path):
    run = tune("max_steps=1", data=copy_demo(tmp_path / "data", ["cori"], range(1, 4)))
    no_models = ["--asr", "none", "--speaker-model", "none", "--naturalness", "none"]
    assert main(["evaluate", str(run), "-o", str(tmp_path / "out"), "--count", "2", *no_models]) == 0
    assert not any("no real speech" in warning for warning in metrics_in(tmp_path / "out")["warnings"])


@pytest.mark.slow
def test_skipped_weights_start_afresh_and_may_differ_in_shape(tune, base, caplog):
    with pytest.raises(TimbrelError, match=r"channels: 8 -> 12\n.*add to skip_weights: network.postnet"):
        tune("decoder_params.postnet.channels=12")
    run = tune(*STILL, "decoder_params.postnet.channels=12", 'skip_weights=["*.postnet", network.conditioning.prosody]')
    new, old = load(run / "ckpt/step_1.pth")["model"], load(base)["model"]
    kept = {name: tensor for name, tensor in new.items() if "postnet" not in name}
    assert changed(kept, old) == {f"network.conditioning.prosody.{name}" for name in ("weight", "bias")}
    assert f"{len(kept) - 2} of the model's {len(new)} tensors" in caplog.text
    assert f"Skipped {len(new) - len(kept) + 2}: network.conditioning.prosody, network.postnet." in caplog.text


@pytest.mark.slow
def test_another_encoder_needs_the_layer_that_reads_it_skipped(tune, caplog):
    with pytest.raises(TimbrelError, match="coefficients: 20 -> 10"):
        tune("content.coefficients=10")
    tune("max_steps=1", "content.coefficients=10", "skip_weights=network.conditioning.content")
    assert "trained on other inputs" in caplog.text


@pytest.mark.parametrize(
    ("model", "patterns", "prefixes"),
    [
        ("vits", "[discriminators, network.flow]", ("discriminators.", "network.flow.")),
        ("vits", "network", ("network.",)),
        (TRIAL, "norm", ("norm.",)),
    ],
)
@pytest.mark.slow
def test_frozen_weights_stay_to_the_bit_until_a_resumed_run_thaws_them(train, model, patterns, prefixes):
    base = train(model, "epochs=1", exp_name="base") / "ckpt" / "epoch_1.pth"
    words = ["load_only_params=true", "optimizer.weight_decay=0.1"]
    run = train(model, *words, f"freeze={patterns}", pretrained_model=base)
    old, new = load(base)["model"], load(run / "ckpt/epoch_2.pth")["model"]
    frozen = {name for name in old if name.startswith(prefixes)}
    assert all(torch.equal(new[name], old[name]) for name in frozen)
    assert len(changed(new, old)) > 0.8 * len(old.keys() - frozen)
    thawed = load(train(model, *words, "epochs=3", "freeze=[]", pretrained_model=base) / "ckpt/epoch_3.pth")["model"]
    assert len(changed(thawed, old) & frozen) > 0.8 * len(frozen)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("freeze=[network.decodr]", "no weight matches 'network.decodr'. Did you mean 'network.decoder'"),
        ("skip_weights=[postnet]", "skip_weights: no weight matches"),
        ("freeze=['*']", "nothing to train"),
        ("skip_weights=['*']", "nothing of .* to load"),
        ('{"skip_weights": ["*.postnet"], "load_only_params": false}', "Add load_only_params=true"),
    ],
)
@pytest.mark.slow
def test_a_pattern_that_cannot_be_meant_is_refused(tune, override, message):
    with pytest.raises(TimbrelError, match=message):
        tune(override)


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.slow
def test_the_same_command_goes_on_even_if_its_file_has_moved_or_changed(tune, base, tmp_path, weights_only):
    words, end = [f"load_only_params={weights_only}", "epochs=null"], 3 if weights_only else 9
    source = shutil.copy(base, tmp_path / "base.pth")
    run = tune(*words, f"max_steps={end - 2}", pretrained_model=source)
    shutil.copy(base.with_name("epoch_1.pth"), source)
    tune(*words, f"max_steps={end - 1}", pretrained_model=source)
    tune(*words, f"max_steps={end}")
    unbroken, name = tune(*words, f"max_steps={end}", exp_name="unbroken"), f"ckpt/epoch_{end // 3}.pth"
    assert_same_state(load(run / name), load(unbroken / name))
    assert (run / "train.log").read_text().count("is not loaded again") == 2


def test_a_run_that_began_otherwise_is_neither_continued_nor_replaced_unasked(train, tune):
    folder = train("fastspeech2", "epochs=1") / "ckpt"
    with pytest.raises(TimbrelError, match=r"at step 3, and did not begin from .*leave out -p.*--reset"):
        tune()
    assert names_in(folder) == ["best.pth", "epoch_1.pth"]


def test_a_report_names_a_module_only_where_all_of_it_is_meant():
    names = ["a.x.weight", "a.x.bias", "a.y.weight", "a.y.bias", "b.weight"]
    assert summarised([*names[:3], "b.weight"], names) == "a.x, a.y.weight, b"
