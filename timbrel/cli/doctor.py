"""Check the installation: versions, devices, precision, the model hub and the caches."""

import argparse
import os
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dump_dir", default="dump", metavar="DIR", help="the config's dump_dir (default: dump)")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.training.checkup.report import report_on_installation

    report_on_installation(Path(os.path.expanduser(arguments.dump_dir)))
