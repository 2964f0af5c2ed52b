"""Convert a microphone to a loudspeaker as you speak."""

import argparse
import gc
import os
import sys
from contextlib import redirect_stdout
from io import BufferedIOBase
from typing import BinaryIO, cast

from timbrel.cli.options import add_conversion_options, positive_number, read_speakers
from util.errors import TimbrelError

_LONGEST_BUFFER = 10_000  # ms; all the sound within it is held in memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "voice", metavar="VOICE", nargs="?", help="a cloned voice, a run of configs/voice.yaml, or ready"
    )
    parser.add_argument("--list-devices", action="store_true", help="print the sound devices, and stop")
    parser.add_argument("--input", metavar="DEVICE", help="the microphone: its number, or a part of its name")
    parser.add_argument("--output", metavar="DEVICE", help="the loudspeaker, or a virtual cable")
    parser.add_argument("--stdio", action="store_true", help="read and write mono 16-bit little-endian PCM instead")
    parser.add_argument("--rate", metavar="HZ", type=int, default=48000, help="of the input and the output (48000)")
    parser.add_argument(
        "--buffer", metavar="MS", type=positive_number, default=30, help="more delay for fewer dropouts (30)"
    )
    parser.add_argument("--threshold", metavar="DB", type=float, help="the level in dBFS below which it is mute (-55)")
    add_conversion_options(parser, ["speaker", "pitch", "calibration"])


def run(arguments: argparse.Namespace) -> None:
    if arguments.stdio and (arguments.input or arguments.output):
        raise TimbrelError("--stdio uses no sound device. Leave out --input and --output.")
    if arguments.buffer > _LONGEST_BUFFER:
        raise TimbrelError(f"--buffer is in milliseconds, and may be {_LONGEST_BUFFER} at most. Try 60.")
    if not arguments.voice and not arguments.list_devices:
        raise TimbrelError("Name a voice, such as: timbrel live anna.safetensors")
    pcm = sys.stdout.buffer if arguments.stdio else None
    with redirect_stdout(sys.stderr if pcm else sys.stdout):  # no message may land among the samples
        _run(arguments, pcm)


def _run(arguments: argparse.Namespace, pcm: BinaryIO | None) -> None:
    import numpy as np

    from model.live.level import DEFAULT_THRESHOLD
    from timbrel.conversion.live.devices import DeviceLostError, run_devices, run_pipes, sounddevice
    from timbrel.converter import Converter
    from util.log import activity, log

    if arguments.list_devices:
        print(sounddevice().query_devices() or "There is no sound device.")
        return
    converter = Converter(arguments.voice, device="cpu")
    speaker = read_speakers(arguments, converter.speakers)
    threshold = DEFAULT_THRESHOLD if arguments.threshold is None else arguments.threshold
    options = {"pitch": arguments.pitch, "calibration": arguments.calibration, "threshold": threshold}
    stream = converter.stream(arguments.rate, speaker=speaker, **options)
    converter.stream(arguments.rate, speaker=speaker).process(np.zeros(arguments.rate // 10, np.float32))  # to warm up
    gc.freeze()  # a full collection would go through all of torch's objects, and take several blocks' time
    with activity(None):
        if pcm is not None:
            try:
                run_pipes(stream, cast(BufferedIOBase, sys.stdin.buffer), pcm)
            except BrokenPipeError:  # the reader has closed the pipe
                os.dup2(os.open(os.devnull, os.O_WRONLY), pcm.fileno())
            return
        log.info("Speak now. Wear headphones, or it will hear itself. Ctrl-C stops.")
        ending = "\x1b[K\r" if sys.stdout.isatty() else "\n"
        try:
            run_devices(
                stream,
                arguments.input,
                arguments.output,
                arguments.buffer / 1000,
                threshold,
                lambda status: print(status, end=ending, flush=True),
            )
            print()
        except DeviceLostError as error:
            print(f"\nerror: {error}", file=sys.stderr, flush=True)
            os._exit(2)
