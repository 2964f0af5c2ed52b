"""The devices that torch sees, and the precision that training would use on them."""

import os
import shutil
from collections.abc import Iterator


def device_lines() -> Iterator[str]:
    import torch

    from util.devices import describe_device

    yield f"cpu: {describe_device(torch.device('cpu'))}"
    for index in range(torch.cuda.device_count()):
        gibibytes = torch.cuda.get_device_properties(index).total_memory / 2**30
        yield f"cuda:{index}: {describe_device(torch.device('cuda', index))}, {gibibytes:.0f} GiB"
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
    build = f"ROCm {torch.version.hip}" if torch.version.hip else build
    yield f"torch {torch.__version__} is built for {build}."
    if torch.cuda.device_count():
        return
    yield "It sees no GPU."
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        yield f"CUDA_VISIBLE_DEVICES is '{visible}'. Unset it to use every GPU."
    elif shutil.which("nvidia-smi"):
        yield "NVIDIA's tools are installed. Install torch and torchaudio for a CUDA no newer than `nvidia-smi` shows."


def precision_lines() -> Iterator[str]:
    from timbrel.training.hardware import choose_hardware
    from timbrel.training.settings import RunSettings
    from util.devices import cpu_has_bf16
    from util.log import silenced

    yield f"This CPU has {'native' if cpu_has_bf16() else 'no native'} bfloat16."
    for label, fp16_run in (("By default", False), ("With fp16_run=true", True)):
        with silenced():
            hardware = choose_hardware(RunSettings(trainer="", fp16_run=fp16_run))
        yield f"{label}, a run uses {hardware.describe()}."
