"""Command-line arguments that several commands share."""

import argparse
import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from util.errors import TimbrelError
from util.text import nfc

_NUMBER_TYPES: dict[object, type] = {int: int, int | None: int, float: float, float | None: float}


def add_config(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "-c",
        "--model_config",
        required=required,
        metavar="CONFIG",
        help="a YAML file, or a shipped config's name: vits",
    )
    parser.add_argument(
        "--data", metavar="PATH", help="a folder of recordings, a manifest or one file (default: demo corpus)"
    )
    parser.add_argument(
        "--sources", metavar="PATH", help="for a single speaker, others' speech to convert in validation (demo corpus)"
    )
    add_overrides(parser)


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key.path=value", help="changes to the config")
    add_json_overrides(parser)


def add_json_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overrides",
        dest="flagged_overrides",
        metavar="JSON",
        action="append",
        default=[],
        help="""changes to the config as JSON, such as '{"optimizer": {"lr": 1e-4}}'; key.path=value wins over it""",
    )


def read_overrides(arguments: argparse.Namespace) -> list[str]:
    return [*arguments.flagged_overrides, *arguments.overrides]


def add_log_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-l", "--log_dir", default="exp", help="where runs are kept (default: exp)")


def add_dump_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dump_dir", default="dump", metavar="DIR", help="the config's dump_dir (default: dump)")


def add_voice(parser: argparse.ArgumentParser, also: str = "") -> None:
    parser.add_argument(
        "voice", metavar="VOICE", help=f"a run's folder (its best checkpoint), a checkpoint, an exported file{also}"
    )


def add_conversion_options(parser: argparse.ArgumentParser, names: Iterable[str] | None = None) -> None:
    """Add a flag for each of these fields of `ConversionOptions`, or for all of them under their headings."""
    from timbrel.conversion.options import GROUPS, ConversionOptions, Flag  # late: other commands need no pydantic

    groups = {title: parser if names else parser.add_argument_group(title) for title in GROUPS}
    for name in names or ConversionOptions.model_fields:
        field = ConversionOptions.model_fields[name]
        flag = next(one for one in field.metadata if isinstance(one, Flag))
        how: dict[str, Any] = {"action": flag.action, "metavar": flag.metavar, "nargs": flag.nargs}
        if field.annotation is bool:
            how = {"action": "store_true"}
        elif choices := ConversionOptions.choices(name):
            how |= {"choices": choices, "type": type(choices[0])}
        else:
            how["type"] = _NUMBER_TYPES.get(field.annotation)
        text = f"{field.description} Repeat it for several." if flag.action == "append" else field.description
        groups[flag.group].add_argument(f"--{name.replace('_', '-')}", default=field.default, help=text, **how)


def add_retrieval(parser: argparse.ArgumentParser) -> None:
    add_conversion_options(parser, ["retrieval"])


def read_speakers(arguments: argparse.Namespace, speakers: Collection[str]) -> dict[str, float] | None:
    """Read the `--speaker` flags as names with weights. A speaker's own name may hold an equals sign."""
    weights = {}
    for word in arguments.speaker or ():
        name, _, weight = word.rpartition("=")
        if nfc(word) in speakers or not name:
            weights[word] = 1.0
            continue
        try:
            weights[name] = float(weight)
        except ValueError:
            raise TimbrelError(
                f"Cannot read --speaker {word}.", "For a blend, write: --speaker anna=3 --speaker ben=1"
            ) from None
    return weights or None


def add_vocoder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vocoder", metavar="NAME", help="in place of the voice's: a vocoder's run, hub name or folder, or griffin_lim"
    )


def read_sampling(arguments: argparse.Namespace) -> dict[str, Any]:
    from util.config.tree import parse_overrides

    return parse_overrides(arguments.sampling, example="--sampling steps=4")


def add_sampling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sampling",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a key of the config's decoder_params.sampling, such as steps=4; repeat it for several",
    )


def whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"write a whole number above 0, not '{text}'")
    return int(text)


def positive_number(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"write a number above 0, such as 5 or 0.5, not '{text}'")
