"""Conversion without training, after kNN-VC: each frame becomes the mean of the target's frames of nearest content."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from util.clock import FrameClock
from util.extractor import Features

_NEIGHBOURS = 4
_QUERIES_AT_ONCE = 512  # bounds the matrix of similarities


class NearestFrames:
    """kNN-VC averages the matched features for a vocoder trained on them. This averages their mel frames."""

    def __init__(self, references: Iterable[Features], content_clock: FrameClock, mel_clock: FrameClock) -> None:
        """`references` are the target's recordings, each with its "content" and "mel"."""
        self._content_clock, self._mel_clock = content_clock, mel_clock
        keys, mels = [], []
        for features in references:
            mels.append(torch.tensor(np.array(features["mel"])))
            keys.append(self._keys(features["content"], len(mels[-1])))
        self._pool, self._mel = torch.cat(keys), torch.cat(mels)

    def __call__(self, content: np.ndarray, frames: int) -> Tensor:
        """Log-mel (frames, n_mels) for a source's `content` (U, D)."""
        count = min(_NEIGHBOURS, len(self._pool))
        queries = self._keys(content, frames).split(_QUERIES_AT_ONCE)
        return torch.cat([self._mel[(chunk @ self._pool.T).topk(count).indices].mean(dim=1) for chunk in queries])

    def _keys(self, content: np.ndarray, frames: int) -> Tensor:
        """Unit vectors (frames, D): the content at the time of each mel frame."""
        positions = self._content_clock.positions(self._mel_clock.times(0, frames)).clip(0, len(content) - 1)
        before, after = (torch.tensor(content[edge(positions).astype(int)]).float() for edge in (np.floor, np.ceil))
        return nn.functional.normalize(before.lerp(after, torch.tensor(positions % 1).float()[:, None]), dim=1)
