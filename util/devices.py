"""Choosing a device by name, and describing it."""

import platform
import re
from pathlib import Path

import torch

from util.errors import TimbrelError


def choose_device(name: str | None) -> torch.device:
    """By default a GPU if there is one."""
    gpus = torch.cuda.device_count()
    present = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name is not None and name not in present:
        raise TimbrelError(f"There is no device '{name}' here. Choose from: {', '.join(present)}.")
    return torch.device(name or ("cuda" if gpus else "cpu"))


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", listing.read_text(errors="replace")) if listing.is_file() else None
    return f"{model[1] if model else platform.processor() or platform.machine()}, {torch.get_num_threads()} thread(s)"


def cpu_has_bf16() -> bool:
    # Every processor with AMX has these instructions too.
    return torch.cpu._is_avx512_bf16_supported()
