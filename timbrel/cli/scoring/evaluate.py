"""Score a trained voice on held-out recordings, and write a report."""

import argparse

import timbrel
from timbrel.cli.options import add_retrieval, add_sampling, add_vocoder, add_voice, read_sampling
from timbrel.cli.scoring.options import add_judges, add_output, add_selection, read_judges, read_selection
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
    if arguments.write_pairs:
        _write_pairs(arguments)
    if arguments.output is not None:
        options = {key: getattr(arguments, key) for key in ("retrieval", "vocoder", "seed", "device", "overwrite")}
        options |= {"sampling": read_sampling(arguments), "judges": read_judges(arguments)}
        timbrel.evaluate(arguments.voice, arguments.output, **read_selection(arguments), **options)


def _write_pairs(arguments: argparse.Namespace) -> None:
    from timbrel.evaluation.candidate import Candidate, Changes
    from timbrel.evaluation.external import write_pairs
    from timbrel.evaluation.testset.protocol import Selection, build_protocol

    if (path := output_path(arguments.write_pairs)).exists() and not arguments.overwrite:
        raise TimbrelError(f"{path} exists. Choose another name, or add --overwrite.")
    voice = Candidate.load(arguments.voice, user_path(arguments.voice), Changes())
    selection = Selection.of(**read_selection(arguments))
    selection.check_fits([voice.settings])
    write_pairs(build_protocol(voice, selection), path)
