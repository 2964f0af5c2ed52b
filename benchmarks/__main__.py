"""Time each stage beside its baseline, or score a voice: python -m benchmarks --data voices/"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import conversion, encoders, epochs, large_corpus, live, loading, preparation, quality, steps
from benchmarks.harness.job import DECODERS, Job
from dataset.recordings import DEMO_CORPUS
from util.devices import choose_device, describe_device
from util.errors import TimbrelError

STAGES = {
    "steps": steps.run,
    "preparation": preparation.run,
    "loading": loading.run,
    "epochs": epochs.run,
    "conversion": conversion.run,
    "encoders": encoders.run,
    "large_corpus": large_corpus.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--stages",
        nargs="+",
        choices=[*STAGES, "quality", "live"],
        default=list(STAGES),
        help="default: all but those two",
    )
    parser.add_argument("--decoders", nargs="+", choices=DECODERS, default=DECODERS, help="default: all")
    parser.add_argument("--data", type=Path, default=DEMO_CORPUS, help="default: the demo corpus")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    parser.add_argument("--compile", action="store_true", help="time steps with compile=true too")
    parser.add_argument("--items", type=int, default=500_000, help="of the large corpus (500000)")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every config; put them first")
    quality.add_arguments(parser)
    live.add_arguments(parser)
    given = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="timbrel-benchmarks-") as folder:
            device = choose_device(given.device)
            data = given.data.resolve()
            job = Job(data, Path(folder), device, given.decoders, given.overrides, given.compile, given.items)
            print(f"{describe_device(device)}; torch {torch.__version__}", flush=True)
            for stage in given.stages:
                if stage == "quality":
                    quality.run(given, device)
                elif stage == "live":
                    live.run(given)
                else:
                    STAGES[stage](job)
    except TimbrelError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
