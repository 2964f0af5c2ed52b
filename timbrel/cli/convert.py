"""Turn recordings into another voice."""

import argparse
import os
import sys
from collections.abc import Collection, Sequence

from timbrel.cli.options import add_retrieval, add_sampling, add_vocoder, add_voice, read_sampling
from util.errors import TimbrelError
from util.process.workers import NO_KERNEL_CACHE
from util.text import nfc


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_voice(parser, also=", or knn, which needs only --reference")
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="audio files, folders or globs")
    parser.add_argument(
        "--speaker",
        metavar="NAME[=WEIGHT]",
        action="append",
        help="the target; needless if the voice has only one speaker. Repeat it for a blend",
    )
    parser.add_argument("--reference", metavar="AUDIO", nargs="+", action="extend", help="recordings of the target")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="a file for one source, else a folder")
    parser.add_argument("--format", metavar="EXT", help="of the files in a folder: wav (default), flac, mp3, m4a, ...")
    parser.add_argument("--rate", metavar="HZ", type=int, help="of the output (default: the model's)")
    parser.add_argument(
        "--pitch", default="target", help="target: into their range (default); keep; or semitones, such as -5"
    )
    parser.add_argument(
        "--mode", choices=["speech", "song"], default="speech", help="song keeps the melody, and moves it by octaves"
    )
    add_retrieval(parser)
    add_vocoder(parser)
    add_sampling(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the decoder's noise; another gives another take")
    parser.add_argument("--overwrite", action="store_true", help="replace output files that exist")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def run(arguments: argparse.Namespace) -> None:
    if "torch" not in sys.modules:  # so the process is the command's own
        os.environ.update({**NO_KERNEL_CACHE, **os.environ})
    from timbrel.conversion.converter import Converter

    sampling = read_sampling(arguments)
    converter = Converter(arguments.voice, device=arguments.device, sampling=sampling, vocoder=arguments.vocoder)
    converter.convert(
        arguments.sources,
        arguments.output,
        speaker=arguments.speaker and _weights(arguments.speaker, converter.speakers),
        pitch=arguments.pitch,
        mode=arguments.mode,
        **{key: getattr(arguments, key) for key in ("reference", "retrieval", "rate", "format", "overwrite", "seed")},
    )


def _weights(words: Sequence[str], speakers: Collection[str]) -> dict[str, float]:
    weights = {}
    for word in words:
        name, _, weight = word.rpartition("=")
        if nfc(word) in speakers or not name:
            weights[word] = 1.0
        elif (number := _number(weight)) is not None:
            weights[name] = number
        else:
            raise TimbrelError(f"Cannot read --speaker {word}. For a blend, write: --speaker anna=3 --speaker ben=1")
    return weights


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
