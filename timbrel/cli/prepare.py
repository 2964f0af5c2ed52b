"""Check a corpus's recordings and cache their features, without training."""

import argparse
from pathlib import Path

from timbrel.cli.options import add_config, read_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("-o", "--output", metavar="CSV", help="where the verdicts go (default: in the cache)")


def run(arguments: argparse.Namespace) -> None:
    from dataset.report import check_report_path
    from timbrel.training.config import load_config
    from timbrel.training.data import list_recordings, prepare_and_report
    from timbrel.training.hardware import choose_hardware
    from util.log import log, verbosity

    settings = load_config(
        arguments.model_config, read_overrides(arguments), arguments.data, arguments.sources
    ).settings
    if path := Path(arguments.output).expanduser() if arguments.output else None:
        check_report_path(path)
    with verbosity(settings.verbosity):
        device = choose_hardware(settings).device(0)
        _, report = prepare_and_report(settings, list_recordings(settings), device, report_path=path)
        log.info(f"\n{report.by_speaker()}")
