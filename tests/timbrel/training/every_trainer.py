"""A script that trains every tiny model, so that one start of Python serves them all: STAGE DATA DUMP_DIR."""

import sys

import timbrel
from tests.helpers import CONFIGS, TINY_MODELS

SHIPPED = CONFIGS.parents[1] / "configs"
MODELS = [
    model
    for model in [*TINY_MODELS, "vocoder", "recognizer", "causal_encoder", "separator"]
    if (SHIPPED / f"{model}.yaml").is_file() or model == "adaptive"  # whose shipped config is voice.yaml
]
_WITH_A_WORKER = ("vits", "recognizer")  # between them they load every kind of feature; a worker takes seconds to start


def main(stage, data, dump_dir):
    def train(model, exp_name, *overrides, **options):
        # Dropout, accumulation and a late phase are on. A step has 4 items with one process, and 8 with two.
        overrides = [f"dump_dir={dump_dir}", "batch_size=2", "accumulate=2", "epochs=null", "max_steps=7", *overrides]
        overrides += ["valid_freq=100", "valid_items=1"]
        timbrel.train(CONFIGS / f"{model}.yaml", data=data, exp_name=exp_name, overrides=overrides, **options)

    for model in MODELS:
        if stage == "begin":
            train(model, "unbroken", "save_freq=5 steps")
        else:
            start = f"exp/{model}/unbroken/ckpt/step_5.pth"
            train(model, "broken", f"num_workers={int(model in _WITH_A_WORKER)}", pretrained_model=start)


if __name__ == "__main__":
    main(*sys.argv[1:])
