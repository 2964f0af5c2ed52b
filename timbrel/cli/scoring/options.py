"""Arguments that the scoring commands share."""

import argparse
from typing import Any

from timbrel.cli.options import whole_number
from util.errors import TimbrelError

_MODEL_FLAGS = {"asr": "asr", "language": "language", "speaker_model": "speaker", "naturalness": "naturalness"}


def add_output(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", required=required, help="a folder for the report")


def add_selection(parser: argparse.ArgumentParser, data_default: str) -> None:
    what = parser.add_argument_group("what is converted")
    what.add_argument("--data", metavar="PATH", help=f"a subfolder for each speaker (default: {data_default})")
    what.add_argument("--sources", metavar="PATH", help="others' speech to convert as well: a folder or a file")
    what.add_argument("--targets", metavar="PATH", help="speakers never trained on, to convert to by reference")
    what.add_argument("--test-list", metavar="FILE", help="recordings to use in place of the test split, one per line")
    what.add_argument("--pairs", metavar="FILE", help="the conversions themselves: a recording and a target per line")
    what.add_argument(
        "--count", type=whole_number, default=60, help="the most conversions from seen, and from unseen speakers (60)"
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the decoders' noise in conversion")


def read_selection(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags of `add_selection` that choose the test set, as keywords."""
    return {key: getattr(arguments, key) for key in ("data", "sources", "targets", "test_list", "pairs", "count")}


def add_judges(parser: argparse.ArgumentParser) -> None:
    models = parser.add_argument_group("evaluation models", "These replace the config's `judges`. Each can be none.")
    models.add_argument("--asr", metavar="MODEL", help="a Whisper model: a hub name or a folder (openai/whisper-base)")
    models.add_argument("--language", metavar="CODE", help="such as en (default: Whisper detects it in the sources)")
    models.add_argument("--speaker-model", metavar="MODEL", help="ge2e, ecapa, wavlm, a hub name or a folder")
    models.add_argument("--naturalness", choices=["distill_mos", "utmos", "dnsmos", "none"])
    parser.add_argument("--device", help="to convert and score on: cpu, cuda or cuda:N (default: a GPU if any)")


def read_judges(arguments: argparse.Namespace) -> dict[str, str]:
    return {key: value for flag, key in _MODEL_FLAGS.items() if (value := getattr(arguments, flag))}


def add_systems(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--system",
        metavar="NAME=FOLDER",
        action="append",
        default=[],
        required=required,
        help="another tool's conversions, in files named after their sources; repeat it for several",
    )


def read_systems(arguments: argparse.Namespace) -> dict[str, str]:
    systems = {}
    for word in arguments.system:
        name, _, folder = word.partition("=")
        if not name.strip() or not folder:
            raise TimbrelError(f"Cannot read --system {word}. Write a name and a folder: --system rvc=rvc_output")
        if name.strip() in systems:
            raise TimbrelError(f"Two systems are named {name}. Give each its own name.")
        systems[name.strip()] = folder
    return systems
