"""Drawing items by the weight of their corpus or speaker, and not by their number."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from dataset.corpus import Item
from util.seeds import derive_seed


class Mixture:
    """Each group deals its items from a shuffled pack, and is reshuffled only once that is used up.

    So a group that gets fewer draws than it has items is still heard in full, over several epochs.
    """

    def __init__(self, items: Sequence[Item], corpus_weights: Sequence[float] | None, balance_speakers: bool) -> None:
        """Speakers are balanced within each corpus where those have weights, and else over all."""
        groups: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            corpus = item.recording.corpus if corpus_weights else 0
            groups[corpus, item.speaker if balance_speakers else 0].append(index)
        groups_in = Counter(corpus for corpus, _ in groups)
        weights = [(corpus_weights or [1.0])[corpus] / groups_in[corpus] for corpus, _ in groups]
        self._groups = [np.array(group) for group in groups.values()]
        self._draws_per_epoch = [len(items) * weight / sum(weights) for weight in weights]

    def draw(self, epoch: int, seed: int) -> np.ndarray:
        """The indices of an epoch's items, group by group: about as many as there are items."""
        drawn = []
        for number, (group, quota) in enumerate(zip(self._groups, self._draws_per_epoch, strict=True)):
            first, end = (math.floor(quota * epochs + 0.5) for epochs in (epoch, epoch + 1))
            for pack in range(first // len(group), math.ceil(end / len(group))):
                shuffled = np.random.default_rng(derive_seed(seed, "pack", number, pack)).permutation(group)
                drawn.append(shuffled[max(0, first - pack * len(group)) : end - pack * len(group)])
        return np.concatenate(drawn)
