"""Turn recordings into a trained speaker's voice."""

import argparse

from timbrel.cli.options import add_sampling, add_voice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_voice(parser)
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="audio files")
    parser.add_argument("--speaker", metavar="NAME", help="the target; needless if the voice has only one speaker")
    parser.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="a .wav or .flac file for one source, else a folder"
    )
    add_sampling(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the decoder's noise; another gives another take")
    parser.add_argument("--overwrite", action="store_true", help="replace output files that exist")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.conversion.converter import Converter
    from timbrel.conversion.files import convert_files, plan_outputs
    from util.config import parse_overrides

    outputs = plan_outputs(arguments.sources, arguments.output, arguments.overwrite)
    sampling = parse_overrides(arguments.sampling, example="--sampling steps=4")
    converter = Converter(arguments.voice, device=arguments.device, sampling=sampling)
    convert_files(converter, outputs, arguments.speaker, arguments.seed)
