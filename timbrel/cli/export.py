"""Write a voice as one file that converts on any machine, as ONNX, or as a base to train from."""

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
    parser.add_argument("--onnx", action="store_true", help="write a live voice as ONNX, for other programs")
    parser.add_argument("--as-base", action="store_true", help="write a run without its speakers, for base=")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run(arguments: argparse.Namespace) -> None:
    from dataset.cache.folders import size_text
    from model.export import export_base, export_voice
    from model.files.tensors import is_tensor_file
    from model.stored import StoredModel, open_voice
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
        export_base(stored := StoredModel.of_checkpoint(place), output, arguments.overwrite)
    else:
        stored = open_voice(place).changed(read_sampling(arguments), arguments.vocoder)
        if arguments.onnx:
            export_onnx(stored.voice(), output, arguments.overwrite)
        elif arguments.no_retrieval:
            export_voice(stored, output, None, arguments.overwrite)
        else:
            export_with_frames(stored, output, arguments.overwrite)
    log.info(f"Wrote {output} ({size_text(output.stat().st_size)}), from step {stored.steps} of {stored.path}.")
