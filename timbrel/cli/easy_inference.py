"""Convert one recording, with the flags of EasyVC's easy_inference.py."""

import argparse
from pathlib import Path

from util.files import clear_partial_files, file_identity, output_path, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model_ckpt", metavar="CKPT", required=True, help="a checkpoint that Timbrel has trained")
    parser.add_argument("--model_config", metavar="CONFIG", help="not read: the checkpoint holds every setting")
    parser.add_argument("--source_wav", metavar="AUDIO", required=True)
    parser.add_argument("--target_wav_list", metavar="AUDIO", nargs="+", required=True, help="the target's recordings")
    parser.add_argument("--output_wav_path", metavar="OUT", required=True, help="an audio file; it is replaced")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")


def run(arguments: argparse.Namespace) -> None:
    from timbrel.conversion.easyvc import ReferenceConverter
    from util.audio.writer import output_format
    from util.errors import TimbrelError
    from util.log import log

    source, *references = (user_path(path) for path in (arguments.source_wav, *arguments.target_wav_list))
    output = output_path(arguments.output_wav_path)
    output_format(output)
    if file_identity(output) in map(file_identity, (source, *references)):
        raise TimbrelError(f"{output} is one of the inputs. Choose another --output_wav_path.")
    if arguments.model_config:
        log.info("--model_config is not read: the checkpoint holds every setting.")
    converter = ReferenceConverter(Path(arguments.model_ckpt), arguments.device)
    clear_partial_files(output.parent)
    converter.convert(source, references, output)
    log.info(f"Wrote {output}")
