"""Score a trained voice on held-out recordings, and write a report."""

import argparse

from timbrel.cli.options import add_retrieval, add_sampling, add_vocoder, add_voice, read_sampling
from timbrel.cli.scoring.options import add_judges, add_output, add_selection, read_request, read_selection
from util.errors import TimbrelError
from util.files import output_path, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_voice(parser)
    add_output(parser, required=False)
    parser.add_argument(
        "--write-pairs", metavar="FILE", help="list the conversions for other tools; -o is then optional"
    )
    add_selection(parser, data_default="what the voice was trained on")
    add_judges(parser)
    add_retrieval(parser)
    add_vocoder(parser)
    add_sampling(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace a report that DIR already holds, or FILE")


def run(arguments: argparse.Namespace) -> None:
    if arguments.output is None and not arguments.write_pairs:
        raise TimbrelError("Name a folder for the report with -o.")
    from timbrel.evaluation.candidate import Changes
    from timbrel.evaluation.external import write_pairs
    from timbrel.evaluation.run import draw_protocol, evaluate_once, load_voice

    changes = Changes(read_sampling(arguments), arguments.vocoder, arguments.retrieval)
    voices = [load_voice(user_path(arguments.voice), changes)]
    if arguments.write_pairs:
        if (path := output_path(arguments.write_pairs)).exists() and not arguments.overwrite:
            raise TimbrelError(f"{path} exists. Choose another name, or add --overwrite.")
        write_pairs(draw_protocol(voices, read_selection(arguments)), path)
    if arguments.output is not None:
        evaluate_once(voices, read_request(arguments), arguments.overwrite)
