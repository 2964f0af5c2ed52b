"""Write a voice as one file, which converts on any machine. Also as ONNX, or as a base to train from."""

import argparse

from timbrel.cli.options import add_sampling, add_vocoder, add_voice, read_sampling
from util.errors import TimbrelError
from util.files import clear_partial_files, output_path, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_voice(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="such as anna.safetensors")
    add_vocoder(parser)
    add_sampling(parser)
    parser.add_argument("--no-retrieval", action="store_true", help="leave out the speakers' merged frames")
    parser.add_argument("--onnx", action="store_true", help="a live voice's step, for other programs")
    parser.add_argument("--as-base", action="store_true", help="any run without its speakers, for the setting base=")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run(arguments: argparse.Namespace) -> None:
    from dataset.cache.folders import size_text
    from model.base import export_base
    from model.files.checkpoints import find_checkpoint
    from model.files.tensors import is_tensor_file
    from model.voice_file import export_voice, open_voice
    from timbrel.conversion.live.onnx import export_onnx
    from timbrel.conversion.models.stored_frames import export_with_frames
    from util.log import log

    if (output := output_path(arguments.output)).exists() and not arguments.overwrite:
        raise TimbrelError(f"{output} exists. Choose another -o, or add --overwrite.")
    clear_partial_files(output.parent)
    place = user_path(arguments.voice)
    if arguments.as_base:
        if arguments.onnx or arguments.vocoder or arguments.sampling or is_tensor_file(place):
            raise TimbrelError("--as-base takes a run or a checkpoint, and no --onnx, --vocoder or --sampling.")
        steps = export_base(place := find_checkpoint(place), output, arguments.overwrite).iters
    else:
        stored = open_voice(place).changed(read_sampling(arguments), arguments.vocoder)
        steps, place = stored.steps, stored.path
        if arguments.onnx:
            export_onnx(stored.voice(), output, arguments.overwrite)
        elif arguments.no_retrieval:
            export_voice(stored, output, None, arguments.overwrite)
        else:
            export_with_frames(stored, output, arguments.overwrite)
    log.info(f"Wrote {output} ({size_text(output.stat().st_size)}), from step {steps} of {place}.")
