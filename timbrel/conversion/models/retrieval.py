"""Retrieval: moving content towards the target's nearest frames, and the kNN residual correction of the mel."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from model.files.frames import FILE_NAME, Frames, frames_in
from model.files.tensors import damaged
from model.stored import StoredVoice
from timbrel.conversion.pipeline import FrameFeatures
from util.audio.features import FrameClock
from util.errors import TimbrelError

_NEIGHBOURS = 4
_QUERIES_AT_ONCE = 512  # bounds the matrix of similarities

_MEL_WEIGHT = 0.7  # of the decoder's own mel in finding them, against the content
_SMOOTHING_FRAMES = 3

_FRAMES_AT_ONCE = 400

Scale = tuple[Tensor, Tensor] | None  # each channel's mean and deviation (D,), where the content is raw


def standardised(content: Tensor, scale: Scale) -> Tensor:
    """Else a few large channels would decide which frames are nearest."""
    return content.float() if scale is None else (content.float() - scale[0]) / scale[1]


def nearest_mean(queries: Tensor, keys: Tensor, values: Tensor, count: int = _NEIGHBOURS) -> Tensor:
    """For each of `queries` (Q, D), the mean of the `values` (N, C) whose `keys` (N, D) give the greatest products."""
    count = min(count, len(keys))
    return torch.cat(
        [values[(part @ keys.T).topk(count).indices].mean(dim=1) for part in queries.split(_QUERIES_AT_ONCE)]
    )


class NearestRows:
    """`nearest_mean` by Euclidean distance."""

    def __init__(self, keys: Tensor, values: Tensor, count: int = _NEIGHBOURS) -> None:
        # With this last column, the greatest product is the least distance.
        self._keys = torch.cat([keys, -keys.square().sum(dim=1, keepdim=True) / 2], dim=1)
        self._values, self._count = values, count

    def __call__(self, queries: Tensor) -> Tensor:
        return nearest_mean(nn.functional.pad(queries, (0, 1), value=1), self._keys, self._values, self._count)


def content_at_frames(content: np.ndarray, own_clock: FrameClock, clock: FrameClock, frames: int) -> Tensor:
    """(U, D) as (frames, D), at the times of `clock`."""
    positions = own_clock.positions(clock.times(0, frames)).clip(0, len(content) - 1)
    before, after = (torch.tensor(content[edge(positions).astype(int)]).float() for edge in (np.floor, np.ceil))
    return before.lerp(after, torch.tensor(positions % 1).float()[:, None])


def checked_ratio(ratio: object) -> float | None:
    if ratio is None:
        return None
    if not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
        raise TimbrelError(f"retrieval is a ratio from 0 to 1, such as 0.5, and not {ratio!r}.")
    return float(ratio)


class Retrieval:
    """As in RVC: each content frame goes `ratio` of the way to the mean of the target's nearest frames."""

    def __init__(self, pools: Iterable[tuple[Tensor, float]], ratio: float, scale: Scale = None) -> None:
        """Each speaker of the target has frames (N, D), and a share."""
        self._ratio, self._scale = ratio, scale
        self._pools = [
            (nn.functional.normalize(standardised(one, scale), dim=1), one.float(), share) for one, share in pools
        ]

    def __call__(self, content: Tensor) -> Tensor:
        """(U, D) to the same."""
        content = content.float()
        nearest = [
            share * nearest_mean(standardised(content, self._scale), keys, frames)
            for keys, frames, share in self._pools
        ]
        return content.lerp(torch.stack(nearest).sum(dim=0), self._ratio)


class Strength(NamedTuple):
    neighbours: int
    gain: float


FOR_REFERENCES = Strength(5, 1.0)
FOR_TRAINING_SPEECH = Strength(2, 1.3)  # there is more to choose from, and the decoder misses less of it


class ResidualCorrection:
    """Brings a decoder's mel spectrograms nearer to the target's real ones, without training it.

    The decoder reconstructs some of the target's speech, and its residual there is added to the nearest frames of a
    conversion. That restores the detail which it smooths away, and what a speaker embedding does not tell.
    """

    def __init__(
        self,
        said: Iterable[tuple[FrameFeatures, Tensor]],
        decode: Callable[[FrameFeatures], Tensor],
        clock: FrameClock,
        how: Strength,
        scale: Scale = None,
    ) -> None:
        """Each chunk comes with its real log-mel (T, n_mels) on `clock`, and `decode` gives the decoder's."""
        self._clock, self._scale, keys, missed = clock, scale, [], []
        for features, real in said:
            decoded = decode(features)
            keys.append(self._keys(features, decoded)[features.voice])
            missed.append(how.gain * (real - decoded)[features.voice])
        self._missed = NearestRows(torch.cat(keys), torch.cat(missed), how.neighbours)

    def __call__(self, features: FrameFeatures, decoded: Tensor) -> Tensor:
        """What to add to the log-mel (T, n_mels)."""
        missed = self._missed(self._keys(features, decoded)).T
        return nn.functional.avg_pool1d(missed, _SMOOTHING_FRAMES, 1, 1, count_include_pad=False).T

    def _keys(self, features: FrameFeatures, decoded: Tensor) -> Tensor:
        content = standardised(
            content_at_frames(features.content, features.clock, self._clock, len(decoded)), self._scale
        )
        return torch.cat([content / content.size(1) ** 0.5, _MEL_WEIGHT * decoded / decoded.size(1) ** 0.5], dim=1)


class NoFramesError(TimbrelError):
    pass


class RetrievalFrames:
    def __init__(self, stored: StoredVoice, speaker: int) -> None:
        self._spectrum, file = stored.settings.spectrum, stored.frames
        self._frames: Frames = {} if file is None else frames_in(file, speaker)
        content = self._frames.get("content")
        if file is None or content is None or content.shape[1:] != (stored.statistics.content_dim,) or not len(content):
            raise NoFramesError(
                f"Retrieval needs frames of {stored.statistics.speakers[speaker]}, and {stored.path} comes without "
                f"them. A run keeps those of its data in {FILE_NAME}. Give the run's folder, or --retrieval 0."
            )
        self.content, self.has_mels = content, "mel" in self._frames
        if self.has_mels and not self._is_whole():
            raise damaged(file.path)

    def said(self) -> Iterator[tuple[FrameFeatures, Tensor]]:
        """Stretches of it, each with its log-mel (T, n_mels)."""
        content, (period, first) = self.content.numpy(), self._frames["clock"].tolist()
        for start in range(0, len(self._frames["mel"]), _FRAMES_AT_ONCE):
            prosody, mel = (self._frames[name][start : start + _FRAMES_AT_ONCE].float() for name in ("prosody", "mel"))
            clock = FrameClock(period, first - start * self._spectrum.clock.period)
            yield FrameFeatures(content, clock, prosody.numpy(), np.ones(len(mel), bool), start), mel

    def _is_whole(self) -> bool:
        count = max(1, self._frames["mel"].numel() // self._spectrum.n_mels)
        expected = {"clock": (2,), "prosody": (count, 3), "mel": (count, self._spectrum.n_mels)}
        fits = all(name in self._frames and self._frames[name].shape == shape for name, shape in expected.items())
        return fits and bool(self._frames["clock"].isfinite().all() and self._frames["clock"][0] > 0)
