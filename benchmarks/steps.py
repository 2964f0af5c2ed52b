"""A training step at the published sizes, against plain float32 and the machine's matrix rate."""

import time
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness.job import Job
from benchmarks.harness.rig import Rig
from benchmarks.harness.table import heading, row
from timbrel.training.config.settings import RunSettings
from timbrel.training.hardware import choose_hardware
from util.process.isolation import in_own_process, peak_resident_bytes

_FRAMES = {"grad_tts": 128, "diffwave": 60, "vits": 200}  # the others get 400
_CPU_ITEMS = {"diffwave": 2, "vits": 4}  # the others get 8; a GPU gets the config's own batch
_WARM_UP_AND_TIMED = {"cpu": (1, 3), "cuda": (5, 20)}


@dataclass(frozen=True)
class _Timing:
    seconds: float
    peak_bytes: int
    operations: int


def run(job: Job) -> None:
    mixed = choose_hardware(job.settings("paper/flow", "fp16_run=true")).reduced_precision
    rates = {precision: _matrix_rate(job.device, precision) for precision in (torch.float32, mixed) if precision}
    ways = {"float32": ["fp16_run=false"], **({"mixed": ["fp16_run=true"]} if mixed else {})}
    ways |= {"compiled": ["fp16_run=true", "compile=true"]} if job.compiles else {}
    told = ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {precision}" for precision, rate in rates.items())
    columns = "Decoder", "Batch x frames", "GFLOP", "Way", "Seconds", "Speed-up", "Of the matrix rate", "Peak GB"
    heading(f"Steps. A large matrix product reaches {told.replace('torch.', '')}.", *columns)
    for decoder in job.decoders:
        plain = None
        for way, overrides in ways.items():
            settings = job.settings(f"paper/{decoder}", *overrides)
            items = settings.batch_size if job.device.type == "cuda" else _CPU_ITEMS.get(decoder, 8)
            lengths = [_FRAMES.get(decoder, 400)] * items
            timing = in_own_process(partial(_time, settings, lengths, counts=plain is None))
            plain = plain or timing
            share = plain.operations / timing.seconds / rates[mixed if mixed and settings.fp16_run else torch.float32]
            row(
                *(decoder, f"{items} x {lengths[0]}", round(plain.operations / 1e9), way, timing.seconds),
                *(plain.seconds / timing.seconds, f"{share:.0%}", timing.peak_bytes / 1e9),
            )


def _time(settings: RunSettings, lengths: list[int], counts: bool) -> _Timing:
    rig = Rig(settings)
    batch, (warm_up, timed) = rig.batch(lengths), _WARM_UP_AND_TIMED[rig.device.type]
    seconds = median(rig.seconds_of_steps([batch] * (warm_up + timed))[warm_up:])
    peak = torch.cuda.max_memory_allocated() if rig.device.type == "cuda" else peak_resident_bytes()
    if not counts:
        return _Timing(seconds, peak or 0, 0)
    # The counter does not know the fused kernels of attention and LSTMs.
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.backends.cudnn.flags(enabled=False),
        FlopCounterMode(display=False) as counter,
    ):
        rig.seconds_of_steps([batch])
    return _Timing(seconds, peak or 0, counter.get_total_flops())


def _matrix_rate(device: torch.device, precision: torch.dtype) -> float:
    """Operations a second, at best."""
    size = 8192 if device.type == "cuda" else 2048
    matrix, seconds = torch.randn(size, size, device=device).to(precision), []
    for _ in range(8):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / min(seconds)
