"""Train several configs on the same data and budget, and rank them."""

import argparse
import os

from timbrel.cli.options import add_json_overrides, positive_number, whole_number
from timbrel.cli.scoring import options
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
    budget.add_argument("--minutes", metavar="M", type=positive_number, help="train each config for this long")
    budget.add_argument("--steps", metavar="N", type=whole_number, help="train each config for this many steps")
    parser.add_argument(
        "--vary",
        metavar="KEY=A,B",
        action="append",
        default=[],
        help="a row for each value, such as optimizer.lr=1e-3,3e-3; repeat it for a grid. "
        "retrieval, vocoder and sampling.KEY need no more training",
    )
    parser.add_argument(
        "--seeds", metavar="N", type=whole_number, default=1, help="train each config N times, for one row"
    )
    options.add_systems(parser, required=False)
    options.add_output(parser)
    options.add_selection(parser, data_default="the configs' own, else the demo corpus")
    options.add_judges(parser)


def run(arguments: argparse.Namespace) -> None:
    from timbrel.comparison.entries import Budget
    from timbrel.comparison.run import compare
    from timbrel.comparison.sweep import Sweep
    from timbrel.evaluation.run import Request
    from timbrel.evaluation.testset.protocol import Selection

    overrides = [word for word in arguments.entries if "=" in word and not os.path.exists(word)]
    if not (places := [word for word in arguments.entries if word not in overrides]):
        raise TimbrelError("Name the configs or runs to compare, such as: fastspeech2 flow --minutes 5")
    overrides = [*arguments.flagged_overrides, *overrides]
    sweep = Sweep.parse(arguments.vary, arguments.seeds)
    selection, judges = Selection.of(**options.read_selection(arguments)), options.read_judges(arguments)
    systems = options.read_systems(arguments)
    request = Request.of(arguments.output, selection, judges, arguments.device, arguments.seed, systems)
    compare(places, Budget(arguments.minutes, arguments.steps), overrides, request, sweep)
