"""Train a model, preparing the recordings first where needed."""

import argparse

from timbrel.cli.options import add_config, add_log_dir, read_overrides
from util.process.memory import building_many


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser, required=False)
    parser.add_argument("--resume", metavar="RUN", help="in place of -c: go on with this run's own data and settings")
    parser.add_argument("-p", "--pretrained_model", metavar="CKPT", help="resume from this checkpoint")
    parser.add_argument("--reset", action="store_true", help="start afresh, and move the folder's old run aside")
    parser.add_argument("-e", "--exp_name", help="the run is LOG_DIR/MODEL_NAME/EXP_NAME (default: default)")
    parser.add_argument("-m", "--model_name", help="the folder above the run (default: the config's file name)")
    add_log_dir(parser)


def run(arguments: argparse.Namespace) -> None:
    with building_many():
        from timbrel.training.run import train

    flags = {name: value for name, value in vars(arguments).items() if not name.endswith("overrides")}
    train(**flags, overrides=read_overrides(arguments))
