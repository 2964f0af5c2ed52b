"""Check a corpus's recordings and cache their features, without training."""

import argparse

from timbrel.cli.options import add_config, read_overrides
from util.files import output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("-o", "--output", metavar="CSV", help="where the verdicts go (default: in the cache)")


def run(arguments: argparse.Namespace) -> None:
    from dataset.prepare.report import check_report_path
    from timbrel.training.config.loading import load_config
    from timbrel.training.data.prepare import prepare_only
    from timbrel.training.hardware import choose_hardware
    from util.log import log, verbosity

    config = load_config(arguments.model_config, read_overrides(arguments), arguments.data, arguments.sources)
    if path := output_path(arguments.output) if arguments.output else None:
        check_report_path(path)
    with verbosity(config.settings.verbosity):
        if report := prepare_only(config, choose_hardware(config.settings).device(0), path):
            log.info(f"\n{report.by_speaker()}")
