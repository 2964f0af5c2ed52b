import pytest
import torch

from decoder.base import Step
from tests.helpers import (
    NEEDS_GPU,
    TINY_MODELS,
    demo_path,
    fresh_voice,
    load,
    made_up_batch,
    pretend_gpus,
    steady_settings,
    tiny_settings,
)
from timbrel import Converter
from timbrel.doctor.report import device_lines, precision_lines
from timbrel.training import hardware
from timbrel.training.distributed.rendezvous import RankInfo
from timbrel.training.hardware import Hardware, choose_hardware
from util.devices import choose_device
from util.errors import TimbrelError

OLD, NEW = (5, 2), (8, 0)  # compute capabilities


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
    pretend_gpus(monkeypatch, [NEW] * present)
    assert choose_hardware(tiny_settings("vits", *overrides)) == expected
    assert notice in caplog.text and bool(notice) == any(record.levelname == "WARNING" for record in caplog.records)


@pytest.mark.parametrize(
    ("gpus", "expected", "instead"),
    [([OLD], Hardware("cpu", 1, None), "the CPU"), ([NEW, NEW, OLD], Hardware("cuda", 2, None), "the 2 GPU(s)")],
)
def test_a_card_without_kernels_is_passed_over_unless_it_is_named(monkeypatch, caplog, gpus, expected, instead):
    pretend_gpus(monkeypatch, gpus)
    assert choose_hardware(tiny_settings("vits", "ngpu=auto")) == expected
    assert f"no kernel image is available for execution on the device. Using {instead}" in caplog.text
    assert choose_device(None).type == expected.kind
    with pytest.raises(TimbrelError, match=r"no kernel image.*Choose the device cpu"):
        choose_device(f"cuda:{len(gpus) - 1}")


def test_a_launchers_processes_use_the_cpu_only_if_all_do(monkeypatch):
    settings, second = tiny_settings("vits", "ngpu=auto"), RankInfo(rank=1, size=2, local_rank=1)
    pretend_gpus(monkeypatch, gpus := [OLD, OLD])
    assert choose_hardware(settings, second) == Hardware("cpu", 2, None)
    gpus[0] = NEW
    with pytest.raises(TimbrelError, match=r"cuda:1.*CUDA_VISIBLE_DEVICES"):
        choose_hardware(settings, second)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot start CUDA")
def test_without_a_driver_for_the_gpu_training_conversion_and_the_doctor_go_on(monkeypatch, train, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # as NVML counts it
    run = train("fastspeech2", "ngpu=auto", "epochs=1")
    assert (run / "train.log").read_text().count("Using the CPU instead") == 1
    caplog.clear()
    assert Converter(run).convert(demo_path("cori", 1), speaker="john")[0].any()
    assert "Using the CPU instead" in caplog.text
    with pytest.raises(TimbrelError, match="cannot use the GPU cuda:0"):
        Converter(run, device="cuda")
    report = " ".join([*device_lines(), *precision_lines()])
    assert "cannot use the GPU cuda:0" in report and "By default, a run uses the CPU" in report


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
