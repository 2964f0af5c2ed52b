"""Train a voice-conversion model: python train.py -c configs/vits.yaml -e exp1 -m vits"""

import sys

from timbrel.cli import run_command
from timbrel.cli.train import add_arguments, run

if __name__ == "__main__":
    sys.exit(run_command("python train.py", __doc__, add_arguments, run, sys.argv[1:]))
