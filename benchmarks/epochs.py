"""An epoch of real, uneven lengths, in batches of like lengths against shuffled ones."""

from collections.abc import Sequence

import numpy as np

from benchmarks.harness.job import Job
from benchmarks.harness.rig import Rig
from benchmarks.harness.table import heading, row
from dataset.sampler import BatchLimit, BucketSampler

_ITEMS_A_BATCH = 8
_TIMED_STEPS = {"cpu": 12, "cuda": 200}


def run(job: Job) -> None:
    lengths = [item.frames for item in job.prepared(job.settings("fastspeech2")).items["train"]]
    sampler = BucketSampler(lengths, BatchLimit(_ITEMS_A_BATCH), shares=1, seed=0)
    order = np.random.default_rng(0).permutation(lengths).tolist()
    epochs = {
        "Shuffled": [order[first : first + _ITEMS_A_BATCH] for first in range(0, len(order), _ITEMS_A_BATCH)],
        "Bucketed": [[lengths[item] for item, _ in sampler.step(0, step)[0]] for step in range(sampler.steps_in(0))],
    }
    heading(
        f"An epoch of paper/fastspeech2: {len(lengths)} whole items.", "Batches", "Padding", "Timed steps", "Seconds"
    )
    rig = Rig(job.settings("paper/fastspeech2"))
    rig.seconds_of_steps([rig.batch(epochs["Shuffled"][0])])
    for name, batches in epochs.items():
        # An even sample of the epoch's sizes stands for it, by its share of the padded frames.
        timed = sorted(batches, key=max)[:: max(1, len(batches) // _TIMED_STEPS[job.device.type])]
        seconds = sum(rig.seconds_of_steps(map(rig.batch, timed))) * _padded(batches) / _padded(timed)
        row(name, f"{1 - sum(map(sum, batches)) / _padded(batches):.1%}", f"{len(timed)} of {len(batches)}", seconds)


def _padded(batches: Sequence[Sequence[int]]) -> int:
    return sum(len(batch) * max(batch) for batch in batches)
