from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataset.corpus import Item
from dataset.recordings import Recording
from dataset.sampler import BatchLimit, BucketSampler, Mixture

LENGTHS = np.random.default_rng(0).integers(100, 1000, 2000)


def epoch_of(sampler, epoch):
    """Items by step and share."""
    steps = (sampler.step(epoch, step) for step in range(sampler.steps_in(epoch)))
    return [[[item for item, _ in batch] for batch in step] for step in steps]


def items_of(sampler, epoch):
    return [item for step in epoch_of(sampler, epoch) for batch in step for item in batch]


@given(
    st.lists(st.integers(1, 50), min_size=1, max_size=300),
    st.builds(BatchLimit, st.integers(1, 5), st.none() | st.integers(50, 120)),
    st.integers(1, 4),
    st.sampled_from(["shuffled", "short_to_long", "long_to_short"]),
)
def test_an_epoch_holds_every_item_within_the_limit_and_leaves_no_process_idle(lengths, limit, shares, order):
    sampler = BucketSampler(lengths, limit, shares, seed=0, first_epoch=order)
    drawn = items_of(sampler, 0)
    assert set(drawn) == set(range(len(lengths))) and len(drawn) < len(lengths) + shares
    for step in epoch_of(sampler, 0):
        assert len(step) == shares and all(step)
        for batch in step:
            padded = len(batch) * max(lengths[item] for item in batch)
            assert len(batch) <= limit.items if limit.frames is None else padded <= limit.frames


@pytest.mark.parametrize("limit", [BatchLimit(16), BatchLimit(1, frames=8000)])
def test_buckets_keep_padding_low_and_change_between_epochs(limit):
    sampler = BucketSampler(LENGTHS.tolist(), limit, 1, seed=0)
    first, second = ([sorted(step[0]) for step in epoch_of(sampler, epoch)] for epoch in (0, 1))
    assert sum(len(batch) * LENGTHS[batch].max() for batch in first) < 1.05 * LENGTHS.sum()
    assert not any(batch in second for batch in first)
    assert limit.frames is None or LENGTHS.sum() > 0.9 * limit.frames * len(first)


@pytest.mark.parametrize("order", ["short_to_long", "long_to_short"])
def test_only_the_first_epoch_is_ordered(order):
    sampler = BucketSampler(LENGTHS.tolist(), BatchLimit(16), 1, seed=0, first_epoch=order, crop_frames=50)
    first, second = (LENGTHS[items_of(sampler, epoch)].tolist() for epoch in (0, 1))
    assert first == sorted(LENGTHS, reverse=order == "long_to_short") != second


def test_starting_later_gives_the_rest_of_the_same_stream():
    sampler = BucketSampler(range(10), BatchLimit(2), 2, seed=0)  # three steps an epoch
    assert list(islice(sampler.batches(1, 2, [1]), 5)) == list(islice(sampler.batches(0, 0, [1]), 10))[5:]


@pytest.mark.parametrize(
    ("weights", "balance", "shares"),
    [(None, True, [1 / 3] * 3), ([1, 3], False, [0.225, 0.025, 0.75]), ([1, 3], True, [0.125, 0.125, 0.75])],
)
def test_a_mixture_gives_each_its_share_and_goes_through_all_items_evenly(weights, balance, shares):
    sizes = {(0, 0): 90, (0, 1): 10, (1, 2): 3}  # by corpus and speaker
    items = [
        Item(Recording(Path(), "", "", None, corpus), "", speaker, 0, 1)
        for (corpus, speaker), size in sizes.items()
        for _ in range(size)
    ]
    sampler = BucketSampler([1] * len(items), BatchLimit(4), 1, seed=0, mixture=Mixture(items, weights, balance))
    draws = Counter(item for epoch in range(40) for item in items_of(sampler, epoch))
    for speaker, share in enumerate(shares):
        own = [draws[index] for index, item in enumerate(items) if item.speaker == speaker]
        assert sum(own) / draws.total() == pytest.approx(share, abs=0.002) and max(own) - min(own) <= 1
