"""Joining the figures that a trainer has tallied."""

from collections.abc import Sequence

from decoder.base import Step
from timbrel.training.distributed.ranks import Ranks


def tallied_means(names: Sequence[str], steps: Sequence[Step], ranks: Ranks) -> dict[str, float]:
    """Over these steps of all processes. A figure that has counted nothing is left out."""
    if not names:
        return {}
    totals, counts = (
        ranks.sum({name: sum(step.tallies.get(name, (0, 0))[part] for step in steps) for name in names})
        for part in range(2)
    )
    return {name: totals[name] / counts[name] for name in names if counts[name]}
