"""Copy a folder of recordings as a phone would have made them: with echo and room tone, in AAC."""

import argparse
import shutil
from pathlib import Path

import numpy as np

from dataset.layouts.folders import audio_files
from dataset.perturbation import in_room
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.writer import write_audio
from util.seeds import derive_seed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--decay", type=float, default=0.5, help="seconds in which the echo falls by 60 dB (0.5)")
    parser.add_argument("--snr", type=float, default=15.0, help="of the speech over pink noise, in dB (15)")
    parser.add_argument("--pause", type=float, default=0.0, help="seconds of room tone added at both ends (0)")
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"{arguments.output} exists")
    for path in audio_files(arguments.source):
        name, audio = path.relative_to(arguments.source), read_audio(path)
        padded = Audio(np.pad(audio.samples, round(arguments.pause * audio.rate)), audio.rate)
        wet = in_room(padded, arguments.decay, arguments.snr, np.random.default_rng(derive_seed(name.as_posix())))
        write_audio(arguments.output / name.with_suffix(".m4a"), wet.at_level(audio.level()))
    if (transcripts := arguments.source / "transcripts.tsv").is_file():
        shutil.copy(transcripts, arguments.output)


if __name__ == "__main__":
    main()
