"""Finding who speaks when in a recording, and which of those people a sample is of."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import find_objects, label

from model.speaker.base import SpeakerNetwork
from model.speaker.named import open_embedding
from timbrel.conversion.analysis.sources import AudioLike, Source
from timbrel.conversion.speakers.clustering import MOST_SPEAKERS, SAME_SPEAKER, Clusters, cluster
from timbrel.conversion.speakers.segmentation import FIRST_TIME, PERIOD, WINDOW_FRAMES, Pieces, session, window_spans
from timbrel.conversion.timing.segments import Segment
from util.audio.core import Audio
from util.audio.writer import UnwritableAudioError
from util.errors import TimbrelError
from util.log import log, with_progress

_LONGEST_PAUSE_SECONDS = 1.5  # within a turn
_PAUSE_MARGIN_SECONDS = 0.4  # that a turn takes of the pause beside it, for a breath and the room's decay
_SAFETY_SECONDS = 0.3  # that a replaced person's turn takes of anything beside it, since overlaps are often missed
_OTHER_SESSION = 1.2  # the distance up to which a sample is of the nearest speaker
_AS_NEAR = 0.3  # by which another may be further from the sample, and count as the same person
_HEARD_SECONDS, _WINDOWS_FOR_A_BAR = 10.0, 24


@dataclass(frozen=True, eq=False)
class Diarization:
    """The speakers of a recording, by their numbers in `clusters`."""

    pieces: Pieces
    clusters: Clusters
    seconds: float

    @cached_property
    def votes(self) -> np.ndarray:
        """The weight (T, K) of the windows that hear each speaker in each frame. A window's edges count for least."""
        votes = np.zeros((self.pieces.bounds.max(), len(self.clusters.seconds)), np.float32)
        for window, (start, end), speaker in zip(
            self.pieces.window, self.pieces.bounds, self.clusters.labels, strict=True
        ):
            votes[start:end, speaker] += _taper(np.arange(start, end) - window)
        return votes

    @cached_property
    def speaks(self) -> np.ndarray:
        """Whether each speaker is heard in each frame, (T, K). Two are where most windows hear two."""
        total = np.zeros(len(self.votes) + WINDOW_FRAMES + 1, np.float32)
        for window in np.unique(self.pieces.window):
            total[window : window + WINDOW_FRAMES] += _taper(np.arange(WINDOW_FRAMES))
        count = (self.votes.sum(axis=1) / total[: len(self.votes)].clip(1e-6)).round().clip(1, 2).astype(int)
        ranked = np.sort(np.pad(self.votes, ((0, 0), (1, 0))), axis=1)
        return (self.votes >= ranked[np.arange(len(count)), -count, None]) & (self.votes > 0)

    def turns(self) -> list[Segment]:
        """List the turns in order. Labels are SPEAKER_00 and so on, in the order in which people first speak."""
        order = sorted(np.flatnonzero(self.speaks.any(axis=0)), key=lambda one: self.speaks[:, one].argmax())
        spans = (self.spans(self.speaks[:, speaker]) for speaker in order)
        return sorted(Segment(*span, f"SPEAKER_{number:02d}") for number, some in enumerate(spans) for span in some)

    def turns_of(self, samples: Mapping[str, Clusters], name: object) -> list[Segment]:
        """List the turns of the people in `samples`, under their labels. What may be their speech counts as theirs."""
        distances = np.hstack([self.clusters.distances(one) for one in samples.values()])
        turns, names = list[Segment](), list(samples)
        for number, (sample, own) in enumerate(zip(names, distances.T, strict=True)):
            nearest = int(own.argmin())
            if own[nearest] > _OTHER_SESSION or distances[nearest].argmin() != number:
                rival = (
                    f" but the one in {names[distances[nearest].argmin()]}" if own[nearest] <= _OTHER_SESSION else ""
                )
                raise UnwritableAudioError(
                    f"Nobody in {name}{rival} sounds like the person in {sample}.",
                    "Cut the sample from this recording, or use `timbrel speakers` and --segments.",
                    "only",
                )
            if own[nearest] > SAME_SPEAKER:
                log.warning(
                    f"Even the nearest speaker in {name} sounds only a little like the person in {sample}. "
                    "Check that the right one is converted, or cut the sample from this recording."
                )
            # The clustering may have divided one person in two.
            theirs = (own <= own[nearest] + _AS_NEAR) & (distances.argmin(axis=1) == number)
            turns += [Segment(*span, sample) for span in self.spans(self.votes @ theirs > 0)]
        return with_margins(turns)

    def spans(self, own: np.ndarray, beyond: float = 0.0) -> list[tuple[float, float]]:
        """Turn a speaker's frames (T,) into spans in seconds, with their pauses and `beyond` seconds on each side."""
        anyone, own = np.r_[self.speaks.any(axis=1), np.zeros(WINDOW_FRAMES, bool)], np.pad(own, (0, WINDOW_FRAMES))
        margin, heard = round(_PAUSE_MARGIN_SECONDS / PERIOD), own.copy()
        for (pause,) in find_objects(label(~anyone)[0]):
            is_inner, frames = pause.start > 0 and pause.stop < len(own), pause.stop - pause.start
            before, after = pause.start > 0 and heard[pause.start - 1], pause.stop < len(own) and heard[pause.stop]
            reach = min(margin, frames // 2 if is_inner else frames)
            own[pause] |= before and after and frames * PERIOD < _LONGEST_PAUSE_SECONDS
            own[pause.start : pause.start + reach] |= before
            own[pause.stop - reach : pause.stop] |= after
        edges = np.flatnonzero(np.diff(own, prepend=False, append=False)).reshape(-1, 2)
        times = np.where(edges > 0, edges * PERIOD + FIRST_TIME, 0) + np.array([-beyond, beyond])
        return [(start, end) for start, end in times.clip(0, self.seconds).round(3).tolist() if end > start]


def with_margins(turns: Sequence[Segment]) -> list[Segment]:
    """Widen the turns of those who are replaced. The later turn speaks, so none reaches back into another."""
    reached, widened = 0.0, []
    for start, end, name in sorted(turns):
        widened.append(Segment(min(start, max(start - _SAFETY_SECONDS, reached)), end + _SAFETY_SECONDS, name))
        reached = max(reached, end)
    return widened


def _taper(places: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * (places + 0.5) / WINDOW_FRAMES) ** 2 + 0.05


class Diarizer:
    """Diarizes with the speaker embedding of this name, which is loaded on first use."""

    def __init__(self, embedding: str, device: torch.device) -> None:
        self._name, self._device = embedding, device

    @cached_property
    def embedding(self) -> SpeakerNetwork:
        return open_embedding(self._name, self._device)

    def load(self) -> None:
        _ = self.embedding, session()

    @cached_property
    def is_available(self) -> bool:
        """Whether the models load. A check that nobody has asked for goes without them, after a warning."""
        try:
            self.load()
        except TimbrelError as error:
            log.warning(error.prefixed("Taking all speech for one person's.").problem)
            return False
        return True

    def __call__(
        self,
        source: Source,
        count: int | None = None,
        quickly: bool = False,
        progress: Callable[[float], object] = lambda share: None,
    ) -> Diarization | None:
        """Find `count` speakers, or as many as there are. The result is None if nobody speaks."""
        spans = window_spans(source.length, source.rate, overlapping=not quickly)
        firsts = list(spans)
        shown = with_progress(firsts, "Finding the speakers", "window") if len(firsts) >= _WINDOWS_FOR_A_BAR else firsts

        def windows() -> Iterator[tuple[int, Audio]]:
            for number, window in enumerate(zip(shown, source.read(list(spans.values())), strict=True)):
                progress(number / len(firsts))
                yield window

        pieces = Pieces.of(windows(), self.embedding)
        return Diarization(pieces, cluster(pieces, count), source.seconds) if len(pieces) else None

    def person_in(self, sample: AudioLike) -> Clusters:
        """Embed the person who speaks most in a sample."""
        if (found := self(source := Source.of(sample))) is None:
            raise TimbrelError(f"Nobody speaks in {source.path}.", "Give five seconds or more of the person alone.")
        every, most = found.clusters, [found.clusters.seconds.argmax()]
        if len(every.seconds) > 1:
            log.warning(f"{source.path} seems to have several people. Taking the one who speaks most.")
        return Clusters(np.zeros(0, int), every.centroids[most], every.seconds[most], every.variance)


def check_count(count: object) -> None:
    if count is not None and not (isinstance(count, int) and 1 <= count <= MOST_SPEAKERS):
        raise TimbrelError(f"count cannot be {count!r}.", f"Give a whole number from 1 to {MOST_SPEAKERS}.")


class Speaker(NamedTuple):
    """A person's share of the speech, and a span in seconds in which to hear them."""

    label: str
    share: float
    start: float
    end: float


def summarise(turns: Sequence[Segment]) -> list[Speaker]:
    seconds = defaultdict[str, float](float)
    for start, end, name in turns:
        seconds[name] += end - start
    spans = {name: max(spans_alone(turns, name), key=lambda one: one[1] - one[0]) for name in sorted(seconds)}
    return [
        Speaker(name, seconds[name] / sum(seconds.values()), start, min(end, start + _HEARD_SECONDS))
        for name, (start, end) in spans.items()
    ]


def spans_alone(turns: Sequence[Segment], name: str) -> list[tuple[float, float]]:
    """List the spans in which only the speaker of this label is heard, or if there is none, their turns."""
    events = sorted((time, step, one.label) for one in turns for time, step in ((one.start, 1), (one.end, -1)))
    own, others, spans = 0, 0, []
    for (time, step, who), (later, _, _) in pairwise(events):
        own, others = own + step * (who == name), others + step * (who != name)
        if own and not others and later > time:
            spans.append((time, later))
    return spans or [(one.start, one.end) for one in turns if one.label == name]
