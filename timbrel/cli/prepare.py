"""Extract and cache a corpus's features without training."""

import argparse

from timbrel.cli.options import add_config, read_overrides

add_arguments = add_config


def run(arguments: argparse.Namespace) -> None:
    from timbrel.training.config import load_config
    from timbrel.training.data import list_recordings, prepare_data
    from timbrel.training.hardware import choose_hardware
    from util.log import verbosity

    settings = load_config(
        arguments.model_config, read_overrides(arguments), arguments.data, arguments.sources
    ).settings
    with verbosity(settings.verbosity):
        prepare_data(settings, list_recordings(settings), choose_hardware(settings).device(0))
