"""Check the installation: versions, devices, precision, the model hub and the caches."""

import argparse
from pathlib import Path

from timbrel.cli.options import add_dump_dir


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dump_dir(parser)
    parser.add_argument("--self-test", action="store_true", help="also train each decoder on this machine's devices")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.doctor.report import report_on_installation

    report_on_installation(Path(arguments.dump_dir), arguments.self_test)
