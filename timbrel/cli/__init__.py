"""The `timbrel` command. Each subcommand is a file that imports its heavy parts only when it runs."""

import argparse
import io
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from timbrel.cli import (
    cache,
    clone,
    convert,
    demo,
    doctor,
    easy_inference,
    export,
    inference,
    live,
    prepare,
    speakers,
    studio,
    train,
    transcribe,
)
from timbrel.cli.scoring import compare, evaluate, score, study
from timbrel.doctor.imports import broken_torch_explained
from timbrel.version import __version__
from util.errors import Interrupted, TimbrelError

_COMMANDS = {
    "demo": demo,
    "studio": studio,
    "clone": clone,
    "train": train,
    "prepare": prepare,
    "convert": convert,
    "speakers": speakers,
    "live": live,
    "export": export,
    "transcribe": transcribe,
    "evaluate": evaluate,
    "compare": compare,
    "score": score,
    "study": study,
    "cache": cache,
    "doctor": doctor,
    "easy_inference": easy_inference,
    "inference": inference,
}
_USER_ERROR, _SIGNALLED = 2, 128


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="timbrel",
        description="Train voice-conversion models and convert recordings with them.",
        epilog="commands:\n" + "\n".join(f"  {name:15} {module.__doc__}" for name, module in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"timbrel {__version__}")
    parser.add_argument("command", choices=_COMMANDS, help="`timbrel COMMAND --help` says more")
    # Not argparse's subparsers: they cannot take overrides mixed in among the flags.
    name = parser.parse_args(words[:1]).command
    command = _COMMANDS[name]
    return run_command(f"timbrel {name}", command.__doc__, command.add_arguments, command.run, words[1:])


def run_command(
    program: str,
    description: str | None,
    add_arguments: Callable[[argparse.ArgumentParser], None],
    run: Callable[[argparse.Namespace], None],
    words: Sequence[str],
) -> int:
    """Parse the words, run the command and return its exit status. A user's mistake is shown without a traceback."""
    parser = argparse.ArgumentParser(prog=program, description=description)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name in any script must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        add_arguments(parser)
        arguments = parser.parse_intermixed_args(words)
        from util.log import log_to_terminal, verbosity

        # The imports alone may take long enough for a line of progress, before any config is read.
        at_first = verbosity("quiet") if "verbosity=quiet" in words else nullcontext()
        with log_to_terminal(), at_first, broken_torch_explained():
            run(arguments)
    except TimbrelError as error:
        print(f"error: {error}", file=sys.stderr)
        return _USER_ERROR
    except ModuleNotFoundError as error:
        print(f"error: {error}. In Timbrel's folder, run: {sys.executable} -m pip install -e .", file=sys.stderr)
        return _USER_ERROR
    except KeyboardInterrupt as interruption:
        print("Interrupted.", file=sys.stderr)
        return _SIGNALLED + (interruption.signal_number if isinstance(interruption, Interrupted) else signal.SIGINT)
    return 0
