"""Score a trained voice on held-out recordings, and write a report."""

import argparse

from timbrel.cli.options import (
    add_retrieval,
    add_sampling,
    add_scoring,
    add_vocoder,
    add_voice,
    read_request,
    read_sampling,
)
from util.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_voice(parser)
    add_scoring(parser, data_default="what the voice was trained on")
    add_retrieval(parser)
    add_vocoder(parser)
    add_sampling(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace a report that DIR already holds")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.evaluation.candidate import Changes
    from timbrel.evaluation.run import evaluate_voice

    changes = Changes(read_sampling(arguments), arguments.vocoder, arguments.retrieval)
    evaluate_voice(user_path(arguments.voice), changes, read_request(arguments), arguments.overwrite)
