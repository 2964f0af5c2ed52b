"""Train a small model on the demo corpus and convert a held-out sentence."""

import argparse

from timbrel.cli.options import add_log_dir, add_overrides, read_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-e", "--exp_name", default="demo", help="the run's name (default: demo)")
    add_log_dir(parser)
    add_overrides(parser)


def run(arguments: argparse.Namespace) -> None:
    from timbrel.demo import run_demo

    run_demo(arguments.log_dir, arguments.exp_name, read_overrides(arguments))
