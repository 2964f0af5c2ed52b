"""Find how many people speak in a recording, and when."""

import argparse

from timbrel.cli.options import add_conversion_options, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="an audio or video file")
    parser.add_argument("-o", "--output", metavar="FILE", help="an RTTM file, which `convert --segments` reads")
    parser.add_argument("--count", metavar="N", type=whole_number, help="the number of people, if you know it")
    parser.add_argument("--clips", metavar="FOLDER", help="write each person's speech here, to listen to or to clone")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add_conversion_options(parser, ["embedding", "track", "overwrite"])


def run(arguments: argparse.Namespace) -> None:
    from timbrel.conversion.speakers.diarizer import summarise
    from timbrel.speakers import find_speakers

    options = {key: getattr(arguments, key) for key in ("count", "clips", "embedding", "track", "device", "overwrite")}
    people = summarise(find_speakers(arguments.source, arguments.output, **options))
    print(f"{len(people)} speaker(s):")
    for one in people:
        print(f"  {one.label}  {one.share:4.0%}  hear them from {_clock(one.start)} to {_clock(one.end)}")


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return (f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)) + f":{tenths / 10:04.1f}"
