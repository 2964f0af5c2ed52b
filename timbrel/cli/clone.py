"""Make a voice from a few seconds or minutes of one person."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", metavar="RECORDING", nargs="+", help="audio or video files, folders or globs")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="such as anna.safetensors")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.cloning import clone

    clone(arguments.recordings, arguments.output, device=arguments.device, overwrite=arguments.overwrite)
