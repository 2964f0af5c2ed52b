"""Which devices a run uses, and at what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import torch

from timbrel.training.distributed.rendezvous import Seat
from timbrel.training.settings import RunSettings
from util.devices import cpu_has_bf16
from util.errors import TimbrelError
from util.log import log


@dataclass(frozen=True)
class Hardware:
    kind: Literal["cpu", "cuda"]
    processes: int
    reduced_precision: torch.dtype | None  # of autocast; None is float32 throughout

    def device(self, local_rank: int) -> torch.device:
        return torch.device("cuda", local_rank) if self.kind == "cuda" else torch.device("cpu")

    def current_device(self) -> torch.device:
        """This process's own."""
        return self.device(torch.cuda.current_device() if self.kind == "cuda" else 0)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.kind, self.reduced_precision, enabled=self.reduced_precision is not None)

    @contextmanager
    def fast_products(self) -> Iterator[None]:
        """With mixed precision on a GPU, the products that stay in float32 may use TF32."""
        products, before = torch.backends.cuda.matmul, torch.backends.cuda.matmul.allow_tf32
        products.allow_tf32 = before or (self.kind == "cuda" and self.reduced_precision is not None)
        try:
            yield
        finally:
            products.allow_tf32 = before

    def describe(self) -> str:
        place = f"{self.processes} GPU(s)" if self.kind == "cuda" else f"the CPU in {self.processes} process(es)"
        precision = (
            "float32" if self.reduced_precision is None else f"mixed {self.reduced_precision}".replace("torch.", "")
        )
        return f"{place}, {precision}"


def choose_hardware(settings: RunSettings, seat: Seat | None = None) -> Hardware:
    """With a `seat`, the launcher has decided the number of processes, and the settings decide only their kind."""
    hardware = _of_this_machine(settings)
    if seat is None:
        return hardware
    if hardware.kind == "cuda" and seat.local_rank >= (present := torch.cuda.device_count()):
        raise TimbrelError(
            f"LOCAL_RANK is {seat.local_rank}, but this process sees {present} GPU(s). "
            "Start one process a GPU, or set ngpu=0 for the CPU."
        )
    return replace(hardware, processes=seat.size)


def _of_this_machine(settings: RunSettings) -> Hardware:
    present = torch.cuda.device_count()
    if settings.ngpu == "auto":
        gpus = 0 if settings.nproc > 1 else present
    else:
        gpus = min(settings.ngpu, present)
        if settings.ngpu > present:
            log.warning(
                f"ngpu is {settings.ngpu}, but this machine has {present}: using {present or 'the CPU'} instead."
            )
    if gpus:
        if settings.nproc > 1:
            log.warning("nproc is for the CPU; each GPU gets one process.")
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Hardware("cuda", gpus, (torch.bfloat16 if has_bf16 else torch.float16) if settings.fp16_run else None)

    if settings.ngpu != 0 and torch.backends.mps.is_available():
        log.info(
            "Not using Apple's GPU: MPS lacks the float64 that the pitch source needs, and Timbrel is untested on it."
        )
    if settings.fp16_run and not cpu_has_bf16():
        log.info("fp16_run: this CPU has no native bfloat16, and emulating it is far slower, so float32 is used.")
    return Hardware("cpu", settings.nproc, torch.bfloat16 if settings.fp16_run and cpu_has_bf16() else None)
