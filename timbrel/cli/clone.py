"""Make a voice from a few seconds or minutes of one person."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", metavar="RECORDING", nargs="+", help="audio or video files, folders or globs")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="such as anna.safetensors")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser.add_argument("--keep-other-speakers", action="store_true", help="take all the speech for one person's")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.cloning import clone

    options = {name: getattr(arguments, name) for name in ("device", "overwrite", "keep_other_speakers")}
    clone(arguments.recordings, arguments.output, **options)
