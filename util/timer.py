"""Sharing out the time of a piece of work among its stages."""

import time
from collections import defaultdict
from itertools import pairwise

import torch


class Timer:
    """On a GPU the marks are events in its queue, so that timing never makes the host wait."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._marks: list[tuple[str, float | torch.cuda.Event]] = []
        self.lap("")

    def lap(self, stage: str) -> None:
        """The time since the last mark belongs to `stage`."""
        if self._on_gpu:
            event = torch.cuda.Event(enable_timing=True)
            event.record()
            self._marks.append((stage, event))
        else:
            self._marks.append((stage, time.perf_counter()))

    def seconds(self) -> dict[str, float]:
        """By stage. This waits for the GPU to reach the last mark."""
        totals: dict[str, float] = defaultdict(float)
        for (_, began), (stage, ended) in pairwise(self._marks):
            if isinstance(began, float) and isinstance(ended, float):
                totals[stage] += ended - began
            elif not isinstance(began, float) and not isinstance(ended, float):
                ended.synchronize()
                totals[stage] += began.elapsed_time(ended) / 1000
        return dict(totals)
