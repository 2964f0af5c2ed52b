"""Time the decoders' training steps, score voices, or time a live voice: python -m benchmarks --stages STAGE"""

import argparse
import sys
from pathlib import Path

import torch

from benchmarks import judges, live, mixtures, peers, performance, quality, steps
from dataset.recordings import DEMO_CORPUS
from util.devices import choose_device, describe_device
from util.errors import TimbrelError

STAGES = {
    "steps": steps,
    "quality": quality,
    "peers": peers,
    "performance": performance,
    "mixtures": mixtures,
    "live": live,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=["steps"], help="default: steps")
    parser.add_argument("--data", type=Path, default=DEMO_CORPUS, help="default: the demo corpus")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    for stage in (*STAGES.values(), judges):
        stage.add_arguments(parser)
    given = parser.parse_args()
    try:
        device = choose_device(given.device)
        print(f"{describe_device(device)}; torch {torch.__version__}", flush=True)
        for name in given.stages:
            STAGES[name].run(given, device)
    except TimbrelError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
