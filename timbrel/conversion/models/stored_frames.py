"""A speaker's stored frames, for retrieval.

In their spoken order, frames give their sentences away. So an exported voice holds only means of similar frames from
different parts of the speech, sorted by value. A run holds the frames and their groups, and converts with the same
means, so that it sounds as its export will.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from model.content.causal import CausalContentSettings
from model.export import export_voice
from model.files.frames import FILE_NAME, Frames, frames_in
from model.files.tensors import TensorFile, damaged
from model.stored import StoredModel
from model.voice import Voice
from timbrel.conversion.analysis.features import FrameFeatures
from timbrel.conversion.models.retrieval import (
    FOR_MERGED_FRAMES,
    FOR_SINGLE_FRAMES,
    Moments,
    Reconstruction,
    ResidualCorrection,
    can_correct,
    content_at_frames,
    decoded_mel,
    reconstructed,
    standardised,
)
from util.audio.features import FrameClock
from util.errors import TimbrelError
from util.log import log

_GROUP = 8  # frames in a mean; with 4, a model of what follows what still chains over a second of speech
_MEL_WEIGHT = 0.7  # in grouping, against the content: the mean of two pitches has the harmonics of neither
_FRAMES_AT_ONCE, _SEEDS_AT_ONCE = 400, 512
_MERGED = ("centroids", "decoded", "residual")  # the names of the merged fields of a Reconstruction


class NoFramesError(TimbrelError):
    """A voice comes without the frames that retrieval needs for a speaker."""


def similar_groups(frames: Frames, clock: FrameClock, moments: Moments) -> Tensor:
    """Group every eighth frame with its nearest in each other eighth of the speech, as rows (K, 8) of indices."""
    keys = nn.functional.normalize(standardised(_content_rows(frames, clock), moments), dim=1)
    if "mel" in frames:
        mel = frames["mel"].float()
        keys = torch.cat([keys, _MEL_WEIGHT * nn.functional.normalize(mel - mel.mean(dim=0), dim=1)], dim=1)
    parts = [part for part in torch.arange(len(keys)).tensor_split(_GROUP) if len(part)]
    nearest = [
        torch.cat([(seeds @ own.T).argmax(dim=1) for seeds in keys[::_GROUP].split(_SEEDS_AT_ONCE)]) + part[0]
        for part in parts
        for own in [keys[part]]
    ]
    return torch.stack(nearest, dim=1).unique(dim=0).int()


def merged_rows(rows: Sequence[Tensor], groups: Tensor) -> Frames:
    """Average the groups of the content (N, D), and of any other fields of a `Reconstruction`, and sort the means."""
    means = [one[groups.long()].float().mean(dim=1).half() for one in rows]
    # By value, since a seeded shuffle could be undone, and with all columns, since a tie would keep its order.
    order = torch.from_numpy(np.lexsort(means[0].numpy().T))
    return {name: one[order] for name, one in zip(_MERGED, means, strict=False)}


class SpeakerFrames:
    """One speaker's frames from `file`, which came with the voice at `origin`."""

    def __init__(self, voice: Voice, speaker: int, file: TensorFile | None, origin: Path) -> None:
        self._voice, self._speaker = voice, speaker
        self._clock, self._moments = voice.settings.spectrum.clock, voice.statistics.of_content()
        self._frames: Frames = {} if file is None else frames_in(file, speaker)
        content = self._frames.get("centroids", self._frames.get("content"))
        if file is None or content is None or content.shape[1:] != (voice.statistics.content_dim,) or not len(content):
            raise NoFramesError(
                f"Retrieval needs frames of {voice.statistics.speakers[speaker]}, and {origin} comes without them.",
                f"A run keeps those of its data in {FILE_NAME}. Give the run's folder, or --retrieval 0.",
                "retrieval",
            )
        if not _is_whole(self._frames, voice.settings.spectrum.n_mels):
            raise damaged(file.path)
        self._corrects = can_correct(voice) and ("residual" if "centroids" in self._frames else "mel") in self._frames

    def for_retrieval(self) -> tuple[Tensor, ResidualCorrection | None]:
        """Return the content (N, D), and a mel decoder's correction. Frames stored without groups stay single."""
        if self._frames.keys().isdisjoint({"centroids", "groups"}):
            content, strength = self._frames["content"], FOR_SINGLE_FRAMES
            target = self._reconstruction() if self._corrects else None
        else:
            merged = self.merged()
            content, strength = merged["centroids"], FOR_MERGED_FRAMES
            target = Reconstruction(*(merged[name].float() for name in _MERGED)) if self._corrects else None
        return content, target and ResidualCorrection(target, self._clock, strength, self._moments)

    def merged(self) -> Frames:
        """Merge the groups into `centroids` (K, D), with a mel decoder's `decoded` and `residual` (K, n_mels)."""
        frames = self._frames
        if "centroids" in frames:
            return {name: frames[name] for name in frames.keys() & set(_MERGED)}
        groups = frames["groups"] if "groups" in frames else similar_groups(frames, self._clock, self._moments)
        rows = self._reconstruction() if self._corrects else [_content_rows(frames, self._clock)]
        return merged_rows(rows, groups)

    def _reconstruction(self) -> Reconstruction:
        return reconstructed(self._chunks(), partial(decoded_mel, self._voice, self._speaker, None), self._clock)

    def _chunks(self) -> Iterator[tuple[FrameFeatures, Tensor]]:
        """Cut the stored speech into chunks, each with its log-mel (T, n_mels)."""
        content, (period, first) = self._frames["content"].numpy(), self._frames["clock"].tolist()
        for start in range(0, len(self._frames["mel"]), _FRAMES_AT_ONCE):
            prosody, mel = (self._frames[name][start : start + _FRAMES_AT_ONCE].float() for name in ("prosody", "mel"))
            clock = FrameClock(period, first - start * self._clock.period)
            yield FrameFeatures(content, clock, prosody.numpy(), np.ones(len(mel), bool), start), mel


def export_with_frames(stored: StoredModel, path: Path, replace: bool = True) -> None:
    """Export a voice with each speaker's merged frames. One of configs/live.yaml gets none, unless it retrieves."""
    if isinstance(stored.settings.content, CausalContentSettings) and not stored.settings.retrieval:
        return export_voice(stored, path, None, replace)
    voice, merged = stored.voice(), {}
    for speaker, name in enumerate(stored.statistics.speakers):
        try:
            merged[speaker] = SpeakerFrames(voice, speaker, stored.frames, stored.path).merged()
        except NoFramesError:
            log.warning(f"The frames of {name} for retrieval are not with {stored.path}, so the file will lack them.")
    return export_voice(stored, path, merged, replace)


def _content_rows(frames: Frames, clock: FrameClock) -> Tensor:
    """Return the content (N, D) that the groups index, which is at the mel frames if there are any."""
    if "mel" not in frames:
        return frames["content"]
    own = FrameClock(*frames["clock"].tolist())
    return content_at_frames(frames["content"].numpy(), own, clock, len(frames["mel"]))


def _is_whole(frames: Frames, n_mels: int) -> bool:
    """Whether the tensors of a file, which may be damaged, fit one another."""
    expected: dict[str, tuple[int, ...]] = {}
    count = len(frames["centroids" if "centroids" in frames else "content"])
    if "residual" in frames and "centroids" in frames:
        expected = {"decoded": (count, n_mels), "residual": (count, n_mels)}
    elif "mel" in frames and "centroids" not in frames:
        count = max(1, frames["mel"].numel() // n_mels)
        expected = {"clock": (2,), "prosody": (count, 3), "mel": (count, n_mels)}
    if any(name not in frames or frames[name].shape != shape for name, shape in expected.items()):
        return False
    clock, groups = frames.get("clock", torch.ones(2)), frames.get("groups", torch.zeros(1, 1))
    has_clock = clock.shape == (2,) and clock.isfinite().all() and clock[0] > 0
    return bool(has_clock and groups.ndim == 2 and groups.numel() and 0 <= groups.min() <= groups.max() < count)
