"""Turn recordings into another voice."""

import argparse
import atexit
import gc
import os
import sys

from timbrel.cli.options import (
    add_conversion_options,
    add_sampling,
    add_vocoder,
    add_voice,
    read_sampling,
    read_speakers,
)
from util.errors import TimbrelError
from util.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_voice(parser, also=", ready (the voices that ship), or knn, which clones --reference")
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="audio or video files, folders or globs")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="a file for one source, else a folder")
    add_vocoder(parser)
    add_sampling(parser)
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add_conversion_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from util.process.workers import NO_KERNEL_CACHE

    if "torch" not in sys.modules:  # the command then has this process to itself
        os.environ.update({**NO_KERNEL_CACHE, **os.environ})
        # Importing torch makes so many objects that collecting among them would take a fifth of a short conversion.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    from timbrel.conversion.options import ConversionOptions
    from timbrel.converter import Converter

    sampling = read_sampling(arguments)
    converter = Converter(arguments.voice, device=arguments.device, sampling=sampling, vocoder=arguments.vocoder)
    options = {name: getattr(arguments, name) for name in ConversionOptions.model_fields}
    options["speaker"] = read_speakers(arguments, converter.speakers)
    options["map"] = dict(map(_label_and_voice, arguments.map or ()))
    options["only"] = dict(map(_sample_and_voice, arguments.only)) if arguments.only else None
    converter.convert(arguments.sources, arguments.output, **options)


def _sample_and_voice(word: str) -> tuple[str, str | None]:
    sample, _, voice = word.rpartition("=")
    return (sample, voice) if sample and voice and not user_path(word).exists() else (word, None)


def _label_and_voice(word: str) -> tuple[str, str]:
    label, _, voice = word.partition("=")
    if not voice:
        raise TimbrelError(f"Cannot read --map {word}. Write: --map SPEAKER_00=anna")
    return label, voice
