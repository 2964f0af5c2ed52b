"""Choosing and describing a device, and timing work on it."""

import platform
import re
import time
import warnings
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import torch

from util.errors import Problem, TimbrelError
from util.log import log


def choose_device(name: str | None) -> torch.device:
    """Return the device of that name. By default it is a GPU if there is one that works, and else the CPU."""
    if name is None:
        return torch.device("cuda" if usable_gpus(1) else "cpu")
    gpus = torch.cuda.device_count()
    present = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name not in present:
        raise TimbrelError(f"There is no device '{name}' here. Choose from: {', '.join(present)}.")
    if (device := torch.device(name)).type == "cuda" and (fault := gpu_fault(device.index or 0)):
        raise TimbrelError(fault, "Choose the device cpu, or see `timbrel doctor`.", key="doctor")
    return device


def gpu_fault(index: int) -> str | None:
    """Return a sentence on why torch cannot compute on this GPU, or None if it can.

    torch also counts a GPU whose driver is too old, or for which its build has no kernels. Only running one tells.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # they say the same at length
            torch.ones(1, device=torch.device("cuda", index)).add(1).item()
    except Exception as error:  # torch has several classes for a failure to start CUDA
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        return f"torch cannot use the GPU cuda:{index}: {reason}."
    return None


def usable_gpus(most: int | None = None) -> int:
    """Count the GPUs up to the first that does not work, and warn of that one."""
    indices = range(torch.cuda.device_count())[:most]
    for index in indices:
        # A trial takes memory on its GPU for as long as the process lives, so only one of each kind is tried.
        is_tried = index > 0 and torch.cuda.get_device_capability(index) == torch.cuda.get_device_capability(index - 1)
        if not is_tried and (fault := gpu_fault(index)):
            instead = f"the {index} GPU(s) before it" if index else "the CPU"
            log.warning(Problem(f"{fault} Using {instead} instead.", "`timbrel doctor` says more.", key="doctor"))
            return index
    return len(indices)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", listing.read_text(errors="replace")) if listing.is_file() else None
    return f"{model[1] if model else platform.processor() or platform.machine()}, {torch.get_num_threads()} thread(s)"


def as_float64(values: torch.Tensor) -> torch.Tensor:
    """Convert to float64, on the CPU if the values are on Apple's GPU, which has no such type."""
    return (values.cpu() if values.is_mps else values).double()


def cpu_has_bf16() -> bool:
    # Every processor with AMX has these instructions too.
    return torch.cpu._is_avx512_bf16_supported()


class Timer:
    """Times the stages of some work. On a GPU it records events, so that timing never makes the host wait."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._marks: list[tuple[str, float | torch.cuda.Event]] = []
        self.lap("")

    def lap(self, stage: str) -> None:
        """Count the time since the last lap towards `stage`."""
        if self._on_gpu:
            event = torch.cuda.Event(enable_timing=True)
            event.record()
            self._marks.append((stage, event))
        else:
            self._marks.append((stage, time.perf_counter()))

    def seconds(self) -> dict[str, float]:
        """Return the seconds of each stage. This waits for the GPU to reach the last lap."""
        totals: dict[str, float] = defaultdict(float)
        for (_, began), (stage, ended) in pairwise(self._marks):
            if isinstance(began, float) and isinstance(ended, float):
                totals[stage] += ended - began
            elif not isinstance(began, float) and not isinstance(ended, float):
                ended.synchronize()
                totals[stage] += began.elapsed_time(ended) / 1000
        return dict(totals)
