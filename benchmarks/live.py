"""Feed a live voice 10 ms at a time on one CPU thread, and measure its delay, speed and late blocks."""

import argparse
import gc
import time
from itertools import cycle, islice

import numpy as np
import psutil
import soxr
import torch

import timbrel
from benchmarks.table import heading, row
from dataset.corpora import find_sources
from timbrel.evaluation.testset.clips import speech_up_to
from util.audio.core import Audio
from util.errors import TimbrelError

_RATE, _BLOCK = 48000, 480
_ENVELOPE_RATE, _LONGEST_DELAY = 4000, 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=float, default=2, help="of --readers' speech that the live stage streams (2)")


def streamed(converter: timbrel.Converter, audio: Audio, speaker: str | None, pitch: str | float) -> Audio:
    """Convert `audio` with a new stream, which has not yet adapted to the speaker, and remove the stream's delay."""
    stream = converter.stream(_RATE, speaker=speaker, pitch=pitch)
    late = round(stream.latency * _RATE)
    return Audio(stream.process(np.pad(audio.at_rate(_RATE), (0, late)))[late:], _RATE)


def run(given: argparse.Namespace, _device: torch.device) -> None:
    if not (given.voice and given.readers):
        raise TimbrelError("The live stage needs --voice and --readers.")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    wave = np.concatenate([one.at_rate(_RATE) for _, one in speech_up_to(60, find_sources(str(given.readers), ()))])
    blocks = wave[: len(wave) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    stream = timbrel.Converter(given.voice, device="cpu").stream(_RATE, speaker=given.speaker)
    delay = measured_delay(blocks.ravel(), np.concatenate([stream.process(block) for block in blocks]))
    gc.freeze()  # as `timbrel live` does

    title = f"Live. The delay is {1000 * stream.latency:.1f} ms as stated, and {1000 * delay:.1f} ms by the envelopes."
    heading(title, "Until minute", "RTF", "Blocks done within their 10 ms, %", "The slowest, ms", "Memory, MB")
    endless, count = cycle(blocks), round(given.minutes * 60 * _RATE / _BLOCK / 2)
    for half in (1, 2):
        times = [time.perf_counter()]
        for block in islice(endless, count):
            stream.process(block)
            times.append(time.perf_counter())
        seconds = np.diff(times)
        in_time = f"{100 * np.mean(seconds <= _BLOCK / _RATE):.2f}"
        memory = psutil.Process().memory_info().rss // 10**6
        row(half * given.minutes / 2, seconds.mean() * _RATE / _BLOCK, in_time, 1000 * seconds.max(), memory)
    torch.set_num_threads(threads)


def measured_delay(*waves: np.ndarray) -> float:
    """Return the lag in seconds at which the second wave's envelope best matches the first's."""
    first, second = (
        np.sqrt(np.convolve(soxr.resample(np.square(one), _RATE, _ENVELOPE_RATE).clip(0), np.hanning(80), "same"))
        for one in waves
    )
    return float(np.correlate(second, first[: -round(_LONGEST_DELAY * _ENVELOPE_RATE)]).argmax() / _ENVELOPE_RATE)
