"""Write a voice as one file, which converts on any machine."""

import argparse

from timbrel.cli.options import add_sampling, add_vocoder, add_voice, read_sampling
from util.errors import TimbrelError
from util.files import clear_partial_files, output_path, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_voice(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="such as anna.safetensors")
    add_vocoder(parser)
    add_sampling(parser)
    parser.add_argument("--no-retrieval", action="store_true", help="leave out the speakers' frames, most of its size")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run(arguments: argparse.Namespace) -> None:
    from dataset.cache.folders import size_text
    from model.voice_file import export_voice, open_voice
    from util.log import log

    if (output := output_path(arguments.output)).exists() and not arguments.overwrite:
        raise TimbrelError(f"{output} exists. Choose another -o, or add --overwrite.")
    stored = open_voice(user_path(arguments.voice)).changed(read_sampling(arguments), arguments.vocoder)
    clear_partial_files(output.parent)
    export_voice(stored, output, with_frames=not arguments.no_retrieval, replace=arguments.overwrite)
    log.info(f"Wrote {output} ({size_text(output.stat().st_size)}), from step {stored.steps} of {stored.path}.")
