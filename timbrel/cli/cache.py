"""Show the size of the feature cache, or prune it."""

import argparse
from pathlib import Path

from timbrel.cli.options import add_dump_dir
from util.errors import TimbrelError

_USUAL_DAYS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dump_dir(parser)
    parser.add_argument(
        "--prune",
        nargs="?",
        type=float,
        const=_USUAL_DAYS,
        metavar="DAYS",
        help=f"remove what no run has used for this many days (default: {_USUAL_DAYS}; 0 for everything)",
    )


def run(arguments: argparse.Namespace) -> None:
    from dataset.cache.folders import bytes_in, cache_root, entry_folders, prune, size_text
    from util.log import log

    root = cache_root(Path(arguments.dump_dir))
    if arguments.prune is not None:
        if not arguments.prune >= 0:
            raise TimbrelError("--prune takes a number of days, 0 or more.")
        log.info(f"Freed {size_text(prune(root, arguments.prune))}.")
    if not (sizes := {folder.name: bytes_in(folder) for folder in entry_folders(root)}):
        log.info(f"There are no features in {root}. --dump_dir names another cache.")
        return
    for name, size in sizes.items():
        log.info(f"{size_text(size):>10}  {name}")
    log.info(f"{size_text(sum(sizes.values())):>10}  in {root}")
