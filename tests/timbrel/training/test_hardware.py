import pytest
import torch

from decoder.base import Step
from tests.helpers import NEEDS_GPU, TINY_MODELS, fresh_voice, load, made_up_batch, steady_settings, tiny_settings
from timbrel import Converter
from timbrel.training import hardware
from timbrel.training.hardware import Hardware, choose_hardware


@pytest.mark.parametrize(
    ("present", "overrides", "expected", "notice"),
    [
        (0, ["ngpu=auto"], Hardware("cpu", 1, None), ""),
        (4, ["ngpu=auto"], Hardware("cuda", 4, None), ""),
        (4, ["ngpu=2", "fp16_run=true"], Hardware("cuda", 2, torch.float16), ""),
        (4, ["ngpu=0"], Hardware("cpu", 1, None), ""),
        (4, ["ngpu=auto", "nproc=2"], Hardware("cpu", 2, None), ""),
        (1, ["ngpu=4"], Hardware("cuda", 1, None), "ngpu is 4, but this machine has 1"),
        (0, ["ngpu=2"], Hardware("cpu", 1, None), "using the CPU"),
    ],
)
def test_the_devices_present_are_used(monkeypatch, caplog, present, overrides, expected, notice):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: present)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert choose_hardware(tiny_settings("vits", *overrides)) == expected
    assert notice in caplog.text and bool(notice) == any(record.levelname == "WARNING" for record in caplog.records)


@pytest.mark.parametrize("native", [True, False])
def test_a_cpu_uses_bfloat16_only_where_it_is_native(monkeypatch, train, native):
    assert isinstance(hardware.cpu_has_bf16(), bool)
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: native)
    log = (train("vits", "fp16_run=true", "epochs=1") / "train.log").read_text()
    assert ("mixed bfloat16" in log) == native and ("no native bfloat16" in log) != native
    assert "Skipped" not in log


@NEEDS_GPU
@pytest.mark.parametrize("model", TINY_MODELS)
def test_a_run_moves_from_the_gpus_to_the_cpu(train, small_corpus, tmp_path, model):
    run = train(model, "ngpu=auto", "fp16_run=true", "valid_previews=1")
    Converter(run, device="cuda").convert(next(small_corpus.glob("john/*")), tmp_path / "out.wav", speaker="john")
    train(model, "epochs=3")
    assert load(run / "ckpt" / "epoch_3.pth")["epochs"] == 3


@NEEDS_GPU
@pytest.mark.parametrize("model", TINY_MODELS)
def test_tiny_gradients_survive_bfloat16_on_a_gpu(model):
    """It has no loss scaling, so a layer that autocast put in float16 would lose them."""
    settings = steady_settings(model)
    trainer, batch = fresh_voice(settings).trainer.cuda(), made_up_batch(settings, [31, 20]).to(torch.device("cuda"))

    def receive_gradient(precision):
        trainer.zero_grad()
        with Hardware("cuda", 1, precision).autocast():
            total = sum(trainer.losses("generator", batch, Step(5)).values())
        (1e-12 * total).backward()
        return {name for name, weight in trainer.named_parameters() if weight.grad is not None and weight.grad.any()}

    assert receive_gradient(torch.bfloat16) >= receive_gradient(None)
