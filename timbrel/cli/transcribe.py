"""Print a trained recogniser's transcripts of recordings."""

import argparse
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TextIO

from util.errors import TimbrelError
from util.files import user_path

_BEAM_FOR_A_PRIOR = 16
_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})  # so that a path stays within its cell and line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recognizer", metavar="RECOGNIZER", help="a run of configs/recognizer.yaml, or a checkpoint")
    parser.add_argument("sources", metavar="AUDIO", nargs="+", help="audio files, folders or globs")
    parser.add_argument("--beam", metavar="N", type=int, help="search with N hypotheses (default: greedy)")
    parser.add_argument("--prior", help="a text file, a causal language model, or none (default: the run's own)")
    parser.add_argument(
        "--prior-weight", metavar="W", type=float, default=0.5, help="the prior's weight (default: 0.5)"
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def run(arguments: argparse.Namespace) -> None:
    results = sys.stdout
    with redirect_stdout(sys.stderr):  # progress and warnings must not land among the transcripts
        _transcribe(arguments, results)


def _transcribe(arguments: argparse.Namespace, results: TextIO) -> None:
    from timbrel.conversion.files import expand
    from timbrel.conversion.transcriber import Transcriber
    from util.audio.decoding import UnreadableAudioError
    from util.devices import choose_device

    if arguments.beam is not None and arguments.beam < 1:
        raise TimbrelError("--beam counts hypotheses. Give 1 or more, or leave it out to read greedily.")
    if not 0 <= arguments.prior_weight < math.inf:
        raise TimbrelError("--prior-weight must be 0 or more, such as 0.5.")
    paths, failures = [Path(str(found.audio)) for found in expand(arguments.sources)], 0
    beam = arguments.beam or (None if arguments.prior in (None, "none") else _BEAM_FOR_A_PRIOR)
    place, device = user_path(arguments.recognizer), choose_device(arguments.device)
    transcriber = Transcriber(place, device, beam, arguments.prior, arguments.prior_weight)
    for path in paths:
        try:
            print(f"{str(path).translate(_ESCAPES)}\t{transcriber.read(path)}", file=results, flush=True)
        except UnreadableAudioError as error:
            print(f"warning: {error}", file=sys.stderr)
            failures += 1
    if failures:
        raise TimbrelError(f"{failures} of {len(paths)} recordings could not be read, for the reasons above.")
