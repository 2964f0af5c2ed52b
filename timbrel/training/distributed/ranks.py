"""One process's view of the others."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from threading import RLock
from typing import Any

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class Ranks:
    """Collective operations on plain values. All processes must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = None  # gloo, so that no counter ever waits for a GPU
    saving: RLock = field(default_factory=RLock)  # while this is held, another's death does not end this process

    @property
    def writes(self) -> bool:
        """Whether this is the main rank, which alone writes files and prints."""
        return self.rank == 0

    def sum(self, values: Mapping[str, float]) -> dict[str, float]:
        """Sum each value over the processes, which must all give the same keys in the same order."""
        return self.sums(values)[0]

    def sums(self, *mappings: Mapping[str, float]) -> list[dict[str, float]]:
        """Return the `sum` of each mapping, in one reduction."""
        if self.size == 1:
            return list(map(dict, mappings))
        totals = torch.tensor([value for one in mappings for value in one.values()], dtype=torch.float64)
        dist.all_reduce(totals, group=self.group)
        values = iter(totals.tolist())
        return [{key: next(values) for key in one} for one in mappings]

    def by_rank(self, value: float) -> dict[str, float]:
        """Put the value under this rank and zeros under the others, so that a `sum` gathers all processes' values."""
        return {str(rank): value if rank == self.rank else 0 for rank in range(self.size)}

    def each(self, value: float) -> list[float]:
        """Return every process's value, by rank."""
        return list(self.sum(self.by_rank(value)).values())

    def first(self, value: float) -> float:
        """Return the main rank's value."""
        return self.each(value)[0]

    def broadcast(self, data: bytes, source: int = 0) -> bytes:
        if self.size == 1:
            return data
        if not (length := int(self.each(len(data))[source])):
            return b""
        buffer = bytearray(data if self.rank == source else length)
        dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), source, group=self.group)
        return bytes(buffer)

    def gather(self, plain: Any) -> list[Any]:
        """Return every process's value, of any type that JSON holds. It is slow, and for rare events."""
        return [json.loads(self.broadcast(json.dumps(plain).encode(), source)) for source in range(self.size)]

    def wait_for_all(self) -> None:
        self.first(0.0)
