"""Which devices a run uses and how: precision, determinism and compilation."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from types import MethodType
from typing import Literal

import torch
import torch.distributed as dist
from torch import nn

from decoder.layers.compiling import Compilable
from timbrel.training.config.settings import RunSettings
from timbrel.training.distributed.rendezvous import RankInfo
from util.devices import cpu_has_bf16, gpu_fault, usable_gpus
from util.errors import TimbrelError
from util.log import log
from util.pretrained import first_line

_REFUSAL = " does not have a deterministic implementation"

_MOST_VARIANTS = 64  # of one class; each width of a U-Net's blocks is another


@dataclass(frozen=True)
class Hardware:
    """The kind and number of a run's devices, and its precision."""

    kind: Literal["cpu", "cuda", "mps"]
    processes: int
    reduced_precision: torch.dtype | None  # of autocast; None is float32 throughout

    def device(self, local_rank: int) -> torch.device:
        return torch.device("cuda", local_rank) if self.kind == "cuda" else torch.device(self.kind)

    def encoder_device(self) -> torch.device:
        """Return the device for encoders and evaluation models, some of which need the float64 that MPS lacks."""
        return torch.device("cpu") if self.kind == "mps" else self.current_device()

    def current_device(self) -> torch.device:
        """Return this process's device."""
        return self.device(torch.cuda.current_device() if self.kind == "cuda" else 0)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.kind, self.reduced_precision, enabled=self.reduced_precision is not None)

    @contextmanager
    def fast_products(self) -> Iterator[None]:
        """Allow TF32 for the matrix products that stay in float32, under mixed precision on a GPU."""
        products, before = torch.backends.cuda.matmul, torch.backends.cuda.matmul.allow_tf32
        products.allow_tf32 = before or (self.kind == "cuda" and self.reduced_precision is not None)
        try:
            yield
        finally:
            products.allow_tf32 = before

    def describe(self) -> str:
        places = {"cuda": "{} GPU(s)", "mps": "Apple's GPU", "cpu": "the CPU in {} process(es)"}
        place = places[self.kind].format(self.processes)
        precision = (
            "float32" if self.reduced_precision is None else f"mixed {self.reduced_precision}".replace("torch.", "")
        )
        return f"{place}, {precision}"


def choose_hardware(settings: RunSettings, rank_info: RankInfo | None = None) -> Hardware:
    """Choose the devices. With a `rank_info`, a launcher has decided their number, and the settings only their kind."""
    hardware = _of_this_machine(settings, rank_info)
    if rank_info is None:
        return hardware
    if hardware.kind == "mps" and rank_info.size > 1:
        raise TimbrelError("Apple's GPU takes a single process. Start one, or set ngpu=0 for the CPU.")
    if hardware.kind == "cuda" and rank_info.local_rank >= (present := torch.cuda.device_count()):
        raise TimbrelError(
            f"LOCAL_RANK is {rank_info.local_rank}, but this process sees {present} GPU(s). "
            "Start one process a GPU, or set ngpu=0 for the CPU."
        )
    return replace(hardware, processes=rank_info.size)


def _of_this_machine(settings: RunSettings, rank_info: RankInfo | None) -> Hardware:
    present = torch.cuda.device_count()
    if settings.ngpu != 0 and settings.nproc == 1 and torch.backends.mps.is_available():
        if settings.ngpu != "auto":
            log.warning("Training on Apple's GPU, in float32. Timbrel is untested on it; ngpu=0 uses the CPU.")
            return Hardware("mps", 1, None)
        log.info("Timbrel is untested on Apple's GPU, and uses it only with ngpu=1.")
    if settings.ngpu == "auto":
        gpus = 0 if settings.nproc > 1 else present
    else:
        gpus = min(settings.ngpu, present)
        if settings.ngpu > present:
            log.warning(
                f"ngpu is {settings.ngpu}, but this machine has {present}: using {present or 'the CPU'} instead."
            )
    if gpus := gpus and _working(gpus, rank_info):
        if settings.nproc > 1:
            log.warning("nproc is for the CPU; each GPU gets one process.")
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Hardware("cuda", gpus, (torch.bfloat16 if has_bf16 else torch.float16) if settings.fp16_run else None)

    if settings.fp16_run and not cpu_has_bf16():
        log.info("fp16_run: this CPU has no native bfloat16, and emulating it is far slower, so float32 is used.")
    return Hardware("cpu", settings.nproc, torch.bfloat16 if settings.fp16_run and cpu_has_bf16() else None)


def _working(gpus: int, rank_info: RankInfo | None) -> int:
    """Return how many of these GPUs work. A launcher's process tries its own, since it may take no other."""
    if rank_info is None:
        return usable_gpus(gpus)
    if not (fault := gpu_fault(min(rank_info.local_rank, torch.cuda.device_count() - 1))):
        return gpus
    if any(gpu_fault(index) is None for index in range(torch.cuda.device_count())):  # its peers would be on GPUs
        raise TimbrelError(f"{fault} Hide it with CUDA_VISIBLE_DEVICES, or set ngpu=0 for the CPU.")
    return usable_gpus(gpus)


@contextmanager
def determinism(is_on: bool) -> Iterator[None]:
    """Allow only deterministic algorithms in the block, and restore torch's switches afterwards."""
    if not is_on:
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    mode, benchmark = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    try:
        yield
    except RuntimeError as error:
        operation, refusal, _ = str(error).partition(_REFUSAL)
        if not refusal:
            raise
        raise TimbrelError(
            f"This model uses {operation}, which torch cannot repeat exactly on this device. Set deterministic=false."
        ) from error
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.benchmark = benchmark


def mean_in_rank_order(_: None, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """A DDP hook that averages gradients in the order of the ranks.

    An all-reduce sums in an order that depends on a gradient's place in its bucket. DDP refills its buckets after a
    process's first step, so a resumed run would differ in its last bits.
    """
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    gathered = dist.all_gather(parts, bucket.buffer(), async_op=True).get_future()
    return gathered.then(lambda _: functools.reduce(torch.add, parts) / len(parts))


def check_compiler(device: torch.device) -> None:
    """Compile a tiny function, so that a missing compiler is reported before any data is prepared."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except Exception as error:  # torch has a class for each thing that can be missing
        needs = "Triton and a C compiler" if device.type == "cuda" else "a C++ compiler, such as g++"
        raise TimbrelError(
            f"compile=true needs {needs}. Install that, or set compile=false. torch says: {first_line(error)}"
        ) from error


class CompiledParts:
    """The modules of a model that `torch.compile` is applied to."""

    def __init__(self, model: nn.Module, is_on: bool) -> None:
        self._parts = [module for module in model.modules() if is_on and isinstance(module, Compilable)]
        if is_on:
            log.info(
                "Compiling, so the first steps take long." if self._parts else "This model has nothing to compile."
            )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Use the compiled code in the block. It is for training steps, since validation would compile it all again."""
        if not self._parts:
            yield
            return
        for part in self._parts:
            vars(part)["forward"] = MethodType(_compiled(type(part).forward), part)
        try:
            with torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS):
                yield
        finally:
            for part in self._parts:
                del vars(part)["forward"]


@cache
def _compiled(forward: Callable[..., object]) -> Callable[..., object]:
    return torch.compile(forward, dynamic=True)
