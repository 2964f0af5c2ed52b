"""Score folders of audio that other tools have converted, and write a report."""

import argparse

import timbrel
from timbrel.cli.scoring.options import add_judges, add_output, add_systems, read_judges, read_systems


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_systems(parser, required=True)
    add_output(parser)
    parser.add_argument("--pairs", metavar="FILE", required=True, help="a source recording and a target per line")
    parser.add_argument("--data", metavar="PATH", required=True, help="the targets' real speech, a subfolder each")
    parser.add_argument("--sources", metavar="PATH", help="the sources' corpus, for its transcripts and speakers")
    add_judges(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace a report that DIR already holds")


def run(arguments: argparse.Namespace) -> None:
    options = {key: getattr(arguments, key) for key in ("pairs", "data", "sources", "device", "overwrite")}
    timbrel.score(read_systems(arguments), arguments.output, judges=read_judges(arguments), **options)
