"""Turn recordings into another voice."""

import argparse
import os
import sys

from timbrel.cli.options import (
    add_retrieval,
    add_sampling,
    add_speakers,
    add_vocoder,
    add_voice,
    read_sampling,
    read_speakers,
)
from util.errors import TimbrelError
from util.process.workers import NO_KERNEL_CACHE

_PASSED_ON = (
    *("reference", "pitch", "mode", "retrieval", "rate", "format", "overwrite", "skip_existing", "bits", "seed"),
    *("track", "start", "end", "segments", "background", "formant", "scale", "snap", "f0", "loudness", "accompaniment"),
    *("keep_metadata", "keep_tracks"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_voice(parser, also=", or knn, which needs only --reference")
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="audio or video files, folders or globs")
    add_speakers(parser)
    parser.add_argument("--reference", metavar="AUDIO", nargs="+", action="extend", help="recordings of the target")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="a file for one source, else a folder")
    parser.add_argument("--format", metavar="EXT", help="of the files in a folder: wav (default), flac, mp3, mp4, ...")
    parser.add_argument("--rate", metavar="HZ", type=int, help="of the output (default: the model's)")
    parser.add_argument(
        "--mode", choices=["auto", "speech", "song"], default="auto", help="auto tells singing from speech by itself"
    )
    add_retrieval(parser)
    add_vocoder(parser)
    add_sampling(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the decoder's noise; another gives another take")
    parser.add_argument("--overwrite", action="store_true", help="replace output files that exist")
    parser.add_argument("--skip-existing", action="store_true", help="keep them, to go on with an interrupted batch")
    parser.add_argument("--bits", type=int, choices=[16, 24, 32], help="of WAV, FLAC or AIFF (16); 32 is floats")
    parser.add_argument("--keep-metadata", action="store_true", help="copy the source's tags: place, time, names, ...")
    parser.add_argument("--keep-tracks", action="store_true", help="copy a video's other sound tracks, unconverted")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")

    parts = parser.add_argument_group("what is converted", "The rest stays as it was.")
    parts.add_argument("--track", metavar="N", type=int, help="among a file's sound tracks, from 1 (its default one)")
    parts.add_argument("--start", metavar="TIME", help="seconds, or as in 1:15.5")
    parts.add_argument("--end", metavar="TIME")
    parts.add_argument("--segments", metavar="FILE", help="Audacity labels, RTTM, SRT, or a CSV of start, end, speaker")
    parts.add_argument(
        "--map", metavar="LABEL=VOICE", action="append", default=[], help="a speaker or another voice; repeat it"
    )
    parts.add_argument(
        "--background",
        choices=["auto", "silence", "keep"],
        default="auto",
        help="what becomes of sound that is no voice; auto keeps music and effects",
    )
    sound = parser.add_argument_group("how it sounds")
    sound.add_argument("--formant", metavar="SEMITONES", type=float, default=0.0, help="up sounds smaller, down larger")
    sound.add_argument("--scale", help="snap the pitch to a key ('F# minor'), to notes (C,D,E,G,A), or chromatic")
    sound.add_argument("--snap", metavar="STRENGTH", type=float, help="0 to 1: how far it goes to the note (1)")
    sound.add_argument("--f0", metavar="FILE", help="the pitch to give it: rows of seconds and Hz")
    sound.add_argument(
        "--loudness",
        choices=["source", "voice"],
        default="source",
        help="follow the source's, or leave the voice's own",
    )
    sound.add_argument("--accompaniment", metavar="FILE", help="a backing track to mix under it")


def run(arguments: argparse.Namespace) -> None:
    if "torch" not in sys.modules:  # so the process is the command's own
        os.environ.update({**NO_KERNEL_CACHE, **os.environ})
    from timbrel.conversion.converter import Converter

    sampling = read_sampling(arguments)
    converter = Converter(arguments.voice, device=arguments.device, sampling=sampling, vocoder=arguments.vocoder)
    converter.convert(
        arguments.sources,
        arguments.output,
        speaker=read_speakers(arguments, converter.speakers),
        map=dict(map(_label_and_voice, arguments.map)),
        **{key: getattr(arguments, key) for key in _PASSED_ON},
    )


def _label_and_voice(word: str) -> tuple[str, str]:
    label, _, voice = word.partition("=")
    if not voice:
        raise TimbrelError(f"Cannot read --map {word}. Write: --map SPEAKER_00=anna")
    return label, voice
