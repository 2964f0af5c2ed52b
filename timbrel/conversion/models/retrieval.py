"""Retrieval: moving content towards the target's nearest frames, and the kNN residual correction of the mel."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dataset.batching import Example, collate
from model.voice import Voice
from timbrel.conversion.analysis.features import FrameFeatures, interpolate
from util.audio.features import FrameClock
from util.batch import Batch

_NEIGHBOURS = 4
_QUERIES_AT_ONCE = 512  # bounds the matrix of similarities
_MEL_WEIGHT = 0.7  # of the decoder's own mel against the content, in finding the frames for residual correction
_SMOOTHING_FRAMES = 3

Moments = tuple[Tensor, Tensor] | None  # each channel's mean and deviation (D,), where the content is raw


def standardised(content: Tensor, moments: Moments) -> Tensor:
    """Standardise raw content, in which a few large channels would otherwise decide which frames are nearest."""
    return content.float() if moments is None else (content.float() - moments[0]) / moments[1]


def nearest_mean(queries: Tensor, keys: Tensor, values: Tensor, count: int = _NEIGHBOURS) -> Tensor:
    """For each of `queries` (Q, D), average the `values` (N, C) whose `keys` (N, D) have the greatest dot products."""
    count = min(count, len(keys))
    return torch.cat(
        [values[(part @ keys.T).topk(count).indices].mean(dim=1) for part in queries.split(_QUERIES_AT_ONCE)]
    )


class NearestRows:
    """Averages the `values` whose `keys` are nearest to each query by Euclidean distance."""

    def __init__(self, keys: Tensor, values: Tensor, count: int = _NEIGHBOURS) -> None:
        # With this last column, the greatest product is the least distance.
        self._keys = torch.cat([keys, -keys.square().sum(dim=1, keepdim=True) / 2], dim=1)
        self._values, self._count = values, count

    def __call__(self, queries: Tensor) -> Tensor:
        return nearest_mean(nn.functional.pad(queries, (0, 1), value=1), self._keys, self._values, self._count)


def content_at_frames(content: np.ndarray, own_clock: FrameClock, clock: FrameClock, frames: int) -> Tensor:
    """Interpolate content (U, D) on `own_clock` to (frames, D) on `clock`."""
    return torch.from_numpy(interpolate(content.astype(np.float32), own_clock, clock.times(0, frames)))


class Retrieval:
    """Moves each content frame `ratio` of the way to the mean of the target's nearest frames, as RVC does."""

    def __init__(self, pools: Iterable[tuple[Tensor, float]], ratio: float, moments: Moments = None) -> None:
        """`pools` holds the frames (N, D) and the share of each speaker in the target."""
        self._ratio, self._moments = ratio, moments
        self._pools = [
            (nn.functional.normalize(standardised(one, moments), dim=1), one.float(), share) for one, share in pools
        ]

    def __call__(self, content: Tensor) -> Tensor:
        content = content.float()
        nearest = [
            share * nearest_mean(standardised(content, self._moments), keys, frames)
            for keys, frames, share in self._pools
        ]
        return content.lerp(torch.stack(nearest).sum(dim=0), self._ratio)


class Strength(NamedTuple):
    """How many frames' residuals a correction averages, and by what it multiplies them."""

    neighbours: int
    gain: float


FOR_REFERENCES = Strength(5, 1.0)
FOR_SINGLE_FRAMES = Strength(2, 1.3)  # training speech offers more frames, and leaves smaller residuals
FOR_MERGED_FRAMES = Strength(1, 1.3)


class Reconstruction(NamedTuple):
    """The decoder's reconstruction of some of the target's speech, by mel frame."""

    content: Tensor  # (T, D)
    decoded: Tensor  # (T, n_mels), the decoder's log-mel
    residual: Tensor  # (T, n_mels), the real log-mel minus the decoder's


def reconstructed(
    speech: Iterable[tuple[FrameFeatures, Tensor]], decode: Callable[[FrameFeatures], Tensor], clock: FrameClock
) -> Reconstruction:
    """Reconstruct chunks of speech with `decode`. Each comes with its real log-mel (T, n_mels) on `clock`."""
    chunks = []
    for features, real in speech:
        content, decoded = content_at_frames(features.content, features.clock, clock, len(real)), decode(features)
        chunks.append([one[features.voice] for one in (content, decoded, real - decoded)])
    return Reconstruction(*map(torch.cat, zip(*chunks, strict=True)))


def can_correct(voice: Voice) -> bool:
    """Whether residual correction applies, which takes a mel decoder that keeps the source's timing."""
    return voice.trainer.output == "mel" and not voice.trainer.decides_length


def batch_for(voice: Voice, speaker: int, vector: np.ndarray | None, features: FrameFeatures) -> Batch:
    """Make a batch of one chunk. A speaker embedding, if given as `vector`, replaces the index `speaker`."""
    arrays = {"content": features.content, "prosody": features.prosody}
    arrays |= {} if vector is None else {"speaker": vector}
    example = Example("source", arrays, speaker, 0, len(features.prosody), features.seed)
    batch = collate([example], voice.settings.spectrum, features.clock)
    if features.sung is None or not features.sung.any():
        return batch
    return replace(batch, sung=torch.from_numpy(features.sung)[None])


def decoded_mel(voice: Voice, speaker: int, vector: np.ndarray | None, features: FrameFeatures) -> Tensor:
    """Run a mel decoder on one chunk, and return its log-mel (T, n_mels)."""
    return voice.synthesize(batch_for(voice, speaker, vector, features))[0].cpu()


class ResidualCorrection:
    """Brings a decoder's mel spectrograms nearer to the target's real ones, without training it.

    The decoder reconstructs some of the target's speech, and its residual there is added to the nearest frames of a
    conversion. That restores the detail which it smooths away, and what a speaker embedding does not tell.
    """

    def __init__(self, target: Reconstruction, clock: FrameClock, strength: Strength, moments: Moments = None) -> None:
        self._clock, self._moments = clock, moments
        self._residuals = NearestRows(
            self._keys(target.content, target.decoded), strength.gain * target.residual, strength.neighbours
        )

    def __call__(self, features: FrameFeatures, decoded: Tensor) -> Tensor:
        """Return the residual (T, n_mels) to add to the `decoded` log-mel."""
        content = content_at_frames(features.content, features.clock, self._clock, len(decoded))
        residual = self._residuals(self._keys(content, decoded)).T
        return nn.functional.avg_pool1d(residual, _SMOOTHING_FRAMES, 1, 1, count_include_pad=False).T

    def _keys(self, content: Tensor, decoded: Tensor) -> Tensor:
        content = standardised(content, self._moments)
        return torch.cat([content / content.size(1) ** 0.5, _MEL_WEIGHT * decoded / decoded.size(1) ** 0.5], dim=1)
