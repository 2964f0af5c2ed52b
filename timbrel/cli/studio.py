"""Make, hear and use voices in the browser."""

import argparse

from util.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="FOLDER", nargs="?", default=".", help="where the voices and runs are (default: .)"
    )
    parser.add_argument("--port", metavar="N", type=int, default=7870, help="0 takes a free one (default: 7870)")
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 opens it to the network (default: 127.0.0.1)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.web.server import serve

    serve(user_path(arguments.folder), arguments.host, arguments.port, not arguments.no_browser)
