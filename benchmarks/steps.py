"""Time a training step of each decoder at its published size, on synthetic batches."""

import argparse
import time
from functools import partial
from statistics import median

import numpy as np
import torch

from benchmarks.table import heading, row
from dataset.batching import Example, collate
from model import build_model
from model.voice import Statistics
from timbrel.training.config.loading import load_config
from timbrel.training.config.settings import RunSettings
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import choose_hardware
from timbrel.training.progress import TrainingProgress
from timbrel.training.step import StepRunner
from util.audio.features import FrameClock
from util.batch import Batch
from util.errors import TimbrelError
from util.process.isolation import in_own_process, peak_resident_bytes

DECODERS = ("fastspeech2", "taco_ar", "taco_mol", "grad_tts", "flow", "diffwave", "vits", "source_filter")
_FRAMES = {"grad_tts": 128, "diffwave": 60, "vits": 200}  # the others get 400
_CPU_ITEMS = {"diffwave": 2, "vits": 4}  # the others get 8; a GPU gets the config's own batch size
_WARM_UP_AND_TIMED = {"cpu": (1, 3), "cuda": (5, 20)}
_LATE_STEP = 100_000  # every phase has started by then
_CONTENT_DIM, _CONTENT_CLOCK = 768, FrameClock(0.02)  # those of the default encoder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("steps")
    group.add_argument("--decoders", nargs="+", choices=DECODERS, default=DECODERS, help="default: all")
    group.add_argument("--compile", action="store_true", help="time steps with compile=true too")
    group.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every config; put them first")


def run(given: argparse.Namespace, device: torch.device) -> None:
    ways = {"fp16_run=false": ["fp16_run=false"], "fp16_run=true": ["fp16_run=true"]}
    ways |= {"compile=true": ["fp16_run=true", "compile=true"]} if given.compile else {}
    heading("The median time of a training step.", "Decoder", "Batch x frames", "Setting", "Seconds", "Peak GB")
    for decoder in given.decoders:
        for way, overrides in ways.items():
            words = [f"ngpu={int(device.type == 'cuda')}", *given.overrides, *overrides]
            settings = load_config(f"paper/{decoder}", words).settings
            items = settings.batch_size if device.type == "cuda" else _CPU_ITEMS.get(decoder, 8)
            frames = _FRAMES.get(decoder, 400)
            seconds, peak_bytes = in_own_process(partial(_time_steps, settings, items, frames))
            row(decoder, f"{items} x {frames}", way, seconds, peak_bytes / 1e9)


def _time_steps(settings: RunSettings, items: int, frames: int) -> tuple[float, int]:
    """Return the median seconds from copying a batch to the device until the weights change, and the peak bytes."""
    hardware, bands = choose_hardware(settings), settings.spectrum.n_mels
    statistics = Statistics(
        speakers=("a",),
        pitch_ranges=(None,),
        content_dim=_CONTENT_DIM,
        mel_mean=(-5.0,) * bands,
        mel_deviation=(2.0,) * bands,
    )
    torch.manual_seed(0)
    device = hardware.current_device()
    trainer = build_model(settings, statistics).trainer.to(device)
    stepper, batch = StepRunner(trainer, settings, hardware, Ranks()), _noise(settings, items, frames)
    batch = batch.pin_memory() if device.type == "cuda" else batch
    (warm_up, timed), seconds = _WARM_UP_AND_TIMED[device.type], []
    for step in range(warm_up + timed):
        began = time.perf_counter()
        result = stepper.step([batch.to(device)], TrainingProgress(1, _LATE_STEP + step))
        result.timer.seconds()  # this waits for a GPU
        seconds.append(time.perf_counter() - began)
        if result.suspects:
            raise TimbrelError(f"A step of {settings.trainer} was not finite.")
    peak = torch.cuda.max_memory_allocated() if device.type == "cuda" else peak_resident_bytes()
    return median(seconds[warm_up:]), peak or 0


def _noise(settings: RunSettings, items: int, frames: int) -> Batch:
    """Make a batch of noise with the scale of speech, since zeros would be quicker to multiply."""
    spectrum, random, examples = settings.spectrum, np.random.default_rng(0), []
    content_frames = int(frames * spectrum.clock.period / _CONTENT_CLOCK.period) + 1
    for seed in range(items):
        features = {
            "content": random.normal(size=(content_frames, _CONTENT_DIM)),
            "prosody": random.uniform((100, 1, -5), (200, 1, -2), (frames, 3)),
            "mel": random.normal(-5, 2, (frames, spectrum.n_mels)),
            "wave": random.normal(0, 1600, frames * spectrum.hop_length),
        }
        wanted = {name: features[name] for name in settings.trainer_class.features}
        examples.append(Example("noise", wanted, 0, 0, frames, seed))
    return collate(examples, spectrum, _CONTENT_CLOCK)
