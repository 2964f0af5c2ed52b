"""Train several configs on the same data and budget, and rank them."""

import argparse
import os

from timbrel.cli.options import add_json_overrides, add_scoring, positive_number, read_request, whole_number
from util.errors import TimbrelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "entries",
        metavar="CONFIG",
        nargs="+",
        help="a YAML file, a shipped config's name, or a finished run; key.path=value changes every config",
    )
    add_json_overrides(parser)
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", metavar="M", type=positive_number, help="of training for each config")
    budget.add_argument("--steps", metavar="N", type=whole_number, help="in place of --minutes")
    add_scoring(parser, data_default="the configs' own, else the demo corpus")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.comparison.entries import Budget
    from timbrel.comparison.run import compare

    overrides = [word for word in arguments.entries if "=" in word and not os.path.exists(word)]
    if not (places := [word for word in arguments.entries if word not in overrides]):
        raise TimbrelError("Name the configs or runs to compare, such as: fastspeech2 flow --minutes 5")
    overrides = [*arguments.flagged_overrides, *overrides]
    compare(places, Budget(arguments.minutes, arguments.steps), overrides, read_request(arguments))
