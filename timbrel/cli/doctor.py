"""Check the installation: versions, devices, precision, the model hub and the caches."""

import argparse
from pathlib import Path

from timbrel.cli.options import add_dump_dir

add_arguments = add_dump_dir


def run(arguments: argparse.Namespace) -> None:
    from timbrel.doctor.report import report_on_installation

    report_on_installation(Path(arguments.dump_dir))
