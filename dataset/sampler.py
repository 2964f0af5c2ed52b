"""Choosing the items of each training step. The order is a pure function of the seed and the epoch."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import Literal

import numpy as np

from dataset.corpus import Item
from util.seeds import derive_seed

# Items are sorted by length within pools of this many steps: little padding, yet new batch-mates each epoch.
_STEPS_PER_POOL = 32

Draw = tuple[int, int]  # an item's index, and the seed of its crop and noise
Order = Literal["shuffled", "short_to_long", "long_to_short"]


class Mixture:
    """Draws items from weighted groups. Each group is shuffled, and is reshuffled only once it is used up.

    So a group that gets fewer draws than it has items is still seen in full, over several epochs.
    """

    def __init__(self, items: Sequence[Item], corpus_weights: Sequence[float] | None, balance_speakers: bool) -> None:
        """Form the groups. Speakers are balanced within each corpus if those have weights, and else over all."""
        groups: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            corpus = item.recording.corpus if corpus_weights else 0
            groups[corpus, item.speaker if balance_speakers else 0].append(index)
        groups_in = Counter(corpus for corpus, _ in groups)
        weights = [(corpus_weights or [1.0])[corpus] / groups_in[corpus] for corpus, _ in groups]
        self._groups = [np.array(group) for group in groups.values()]
        self._draws_per_epoch = [len(items) * weight / sum(weights) for weight in weights]

    def draw(self, epoch: int, seed: int) -> np.ndarray:
        """Return the indices of an epoch's items, group by group. They are about as many as there are items."""
        drawn = []
        for number, (group, quota) in enumerate(zip(self._groups, self._draws_per_epoch, strict=True)):
            first, end = (math.floor(quota * epochs + 0.5) for epochs in (epoch, epoch + 1))
            for cycle in range(first // len(group), math.ceil(end / len(group))):
                shuffled = np.random.default_rng(derive_seed(seed, "pack", number, cycle)).permutation(group)
                drawn.append(shuffled[max(0, first - cycle * len(group)) : end - cycle * len(group)])
        return np.concatenate(drawn)


@dataclass(frozen=True)
class BatchLimit:
    """A batch holds this many `items`, or if `frames` is given, as many as fit in that once they are padded."""

    items: int
    frames: int | None = None

    def cut(self, order: Sequence[int], lengths: Sequence[int], shares: int = 1) -> list[list[int]]:
        """Cut `order` into runs that each make `shares` batches. An item too long for any batch gets its own."""
        runs: list[list[int]] = []
        longest = 0
        for item in order:
            longest = max(longest, lengths[item])
            if not runs or not self._holds(len(runs[-1]) // shares + 1, longest):
                runs.append([])
                longest = lengths[item]
            runs[-1].append(item)
        return runs

    def _holds(self, count: int, longest: int) -> bool:
        return count <= self.items if self.frames is None else count == 1 or count * longest <= self.frames


class BucketSampler:
    """Divides each step's items, of similar `lengths`, into `shares` batches: one per process and accumulation."""

    def __init__(
        self,
        lengths: Sequence[int],
        limit: BatchLimit,
        shares: int,
        seed: int,
        *,
        crop_frames: int | None = None,
        first_epoch: Order = "shuffled",
        mixture: Mixture | None = None,
    ) -> None:
        self.shares = shares
        self._whole_lengths, self._lengths = lengths, [min(length, crop_frames or length) for length in lengths]
        self._limit, self._seed, self._first_epoch, self._mixture = limit, seed, first_epoch, mixture
        self._steps = lru_cache(maxsize=2)(self._lay_out)  # the loader is often an epoch ahead of the loop

    def steps_in(self, epoch: int) -> int:
        """Count an epoch's steps, which vary a little if batches are limited by frames or drawn from a mixture."""
        return len(self._steps(epoch))

    def step(self, epoch: int, step: int) -> list[list[Draw]]:
        """Return the draws of each share of a step."""
        items = self._steps(epoch)[step]
        draws = [(item, derive_seed(self._seed, "item", epoch, step, place)) for place, item in enumerate(items)]
        return [draws[share :: self.shares] for share in range(self.shares)]

    def batches(self, epoch: int, step: int, shares: Sequence[int]) -> Iterator[list[Draw]]:
        """Yield the given shares of every step from this position on, through all later epochs."""
        for later_epoch in itertools.count(epoch):
            for later_step in range(step if later_epoch == epoch else 0, self.steps_in(later_epoch)):
                dealt = self.step(later_epoch, later_step)
                yield from (dealt[share] for share in shares)

    def _lay_out(self, epoch: int) -> list[list[int]]:
        """Return the items of each step. An item is repeated only to keep a share of the last step from being empty."""
        random = np.random.default_rng(derive_seed(self._seed, "order", epoch))
        drawn = np.arange(len(self._lengths)) if self._mixture is None else self._mixture.draw(epoch, self._seed)
        order = random.permutation(drawn).tolist()
        if is_sorted := epoch == 0 and self._first_epoch != "shuffled":
            order.sort(key=self._whole_lengths.__getitem__, reverse=self._first_epoch == "long_to_short")
            steps = self._limit.cut(order, self._lengths, self.shares)
        else:
            steps = self._pooled(order)
        steps[-1] += itertools.islice(itertools.cycle(steps[-1] if is_sorted else order), self._lacking(steps[-1]))
        if not is_sorted:
            random.shuffle(steps)
        return steps

    def _pooled(self, order: Sequence[int]) -> list[list[int]]:
        limit = self._limit
        batch_size = limit.items if limit.frames is None else math.ceil(limit.frames / fmean(self._lengths))
        size = batch_size * self.shares * _STEPS_PER_POOL
        steps: list[list[int]] = []
        for start in range(0, len(order), size):
            unfilled = steps.pop() if steps and limit.frames is not None else []
            pool = sorted([*unfilled, *order[start : start + size]], key=self._lengths.__getitem__)
            steps += limit.cut(pool, self._lengths, self.shares)
        return steps

    def _lacking(self, step: Sequence[int]) -> int:
        return max(0, self.shares - len(step))
