"""Convert recordings joined to several lengths, and report the time, the peak memory and the output's length."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile

from dataset.layouts.folders import audio_files
from util.audio.reader import read_audio
from util.audio.streams import with_length
from util.audio.writer import write_blocks

_RATE = 44100


def joined(folder: Path, samples: int) -> Iterator[np.ndarray]:
    for path in cycle(sorted(audio_files(folder))):
        yield (wave := read_audio(path).at_rate(_RATE))
        if (samples := samples - len(wave)) <= 0:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other flags go to `timbrel convert`. For Linux.")
    parser.add_argument("voice")
    parser.add_argument("recordings", type=Path, help="a folder")
    parser.add_argument("--minutes", type=float, nargs="+", default=[6, 60])
    arguments, flags = parser.parse_known_args()
    for minutes in arguments.minutes:
        with tempfile.TemporaryDirectory() as folder:
            source, output, samples = Path(folder, "in.flac"), Path(folder, "out.flac"), round(minutes * 60 * _RATE) + 1
            write_blocks(source, with_length(joined(arguments.recordings, samples), samples), _RATE, samples)
            words = ["convert", arguments.voice, str(source), "-o", str(output), "--rate", str(_RATE), *flags]
            began = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "timbrel", *words]).pid, 0)
            if status:
                sys.exit("The conversion failed.")
            print(
                f"{minutes:g} minutes: {time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 2**20:.2f} GiB, "
                f"{samples} samples in and {soundfile.info(output).frames} out"
            )


if __name__ == "__main__":
    main()
