"""One recording's way to its output: which stretches go to which voice, what stays, and how it is written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from timbrel.conversion.analysis.features import Input
from timbrel.conversion.analysis.sources import AudioLike, Source
from timbrel.conversion.pipeline import Pipeline
from timbrel.conversion.timing.f0_curve import F0Curve
from timbrel.conversion.timing.mixing import Part, Stretch, accompanied, overlaid
from timbrel.conversion.timing.segments import Segment
from util.audio.core import PEAK_LIMIT
from util.audio.metadata import NOTHING, Keep
from util.audio.reader import AudioReader
from util.audio.streams import BlockReader, limited
from util.audio.writer import (
    SYNTHETIC_COMMENT,
    UnwritableAudioError,
    check_video,
    output_format,
    output_rate,
    write_blocks,
)
from util.errors import TimbrelError
from util.log import log

_GAP_SECONDS = 0.3  # of silence between the joined stretches of a label
_SLACK_SECONDS, _MOST_OVERHANG = 1.0, 10

Progress = Callable[[float], object]  # told the share that is done


@dataclass(frozen=True)
class _Output:
    blocks: Iterator[np.ndarray]
    rate: int
    length: int
    channels: int


@dataclass(frozen=True)
class Job:
    """Without `turns`, the whole recording goes through the only pipeline."""

    pipelines: Mapping[str, Pipeline]  # by label
    own_rate: int  # of the voice
    turns: Sequence[Segment] | None = None
    curve: F0Curve | None = None
    backing: Source | None = None
    track: int | None = None
    rate: int | None = None
    bits: int | None = None
    keep: Keep = NOTHING

    def check(self, source: AudioLike, path: Path) -> None:
        """Refuse what cannot be written, without decoding anything."""
        form = output_format(path, self.bits)
        output_rate(path, self.own_rate, self.rate)
        if form.holds_video and isinstance(source, Path):
            with closing(AudioReader(source, self.track)) as reader:
                check_video(path, reader.track, self.keep)
        self._check_timing(form.holds_video)

    def to_array(self, source: AudioLike, progress: Progress) -> tuple[np.ndarray, int]:
        """Samples (N,), or (N, channels) if there are several."""
        self._check_timing(is_video=False)
        output = self._output(self._open(source), lambda own: self.rate or own, PEAK_LIMIT, progress)
        samples = np.concatenate([block.reshape(-1, output.channels) for block in output.blocks])
        return samples if output.channels > 1 else samples[:, 0], output.rate

    def to_file(self, source: AudioLike, path: Path, overwrite: bool, progress: Progress) -> None:
        given = self._open(source)
        made = self._output(given, lambda own: output_rate(path, own, self.rate), output_format(path).peak, progress)
        like = given.source.track
        write_blocks(
            path,
            made.blocks,
            made.rate,
            made.length,
            SYNTHETIC_COMMENT,
            overwrite,
            made.channels,
            self.bits,
            like,
            self.keep,
        )

    @property
    def _first(self) -> Pipeline:
        return next(iter(self.pipelines.values()))

    @property
    def _is_overlay(self) -> bool:
        return self.turns is not None or self._first.keeps_background

    def _check_timing(self, is_video: bool) -> None:
        is_free = any(one.synthesizer.decides_length for one in self.pipelines.values())
        if is_free and (is_video or self._is_overlay or self.backing):
            raise TimbrelError(
                "This voice chooses its own timing, so it cannot keep in step with a picture or with the rest of a "
                "recording. Use another decoder."
            )

    def _open(self, source: AudioLike) -> Input:
        return self._first.extractor.open_any(source, self.track)

    def _output(self, given: Input, rate_near: Callable[[int], int], peak: float, progress: Progress) -> _Output:
        source, backing = given.source, self.backing
        if self.curve is not None and self.curve.seconds[-1] > _MOST_OVERHANG * source.seconds:
            raise TimbrelError(
                f"The F0 curve runs to {self.curve.seconds[-1]:g} s, and {source.path} only to {source.seconds:.2f} s. "
                "Give its times in seconds, and not in frames or milliseconds."
            )
        rate = rate_near(max(source.rate if self._is_overlay else self.own_rate, backing.rate if backing else 0))
        if self._is_overlay:
            blocks, channels = self._overlaid(source, rate, peak, progress), source.channels
        else:
            curve = self.curve.applied if self.curve else None
            pipeline = replace(self._first, curve=curve, advance=_counting(source.seconds, progress))
            blocks, channels = pipeline.blocks(pipeline.analysed(given), rate, peak), 1
        if backing is None:
            return _Output(blocks, rate, source.length_at(rate), channels)
        if min(channels, backing.channels) > 1 and channels != backing.channels:
            raise UnwritableAudioError(
                f"{source.path} has {channels} channels, and {backing.path} {backing.channels}. Give both the same."
            )
        length = max(source.length_at(rate), backing.length_at(rate))
        return _Output(
            limited(accompanied(blocks, backing, rate, length), rate, peak),
            rate,
            length,
            max(channels, backing.channels),
        )

    def _overlaid(self, source: Source, rate: int, peak: float, progress: Progress) -> Iterator[np.ndarray]:
        gap, spans = round(_GAP_SECONDS * source.rate), self._spans(source)
        offsets = {label: [0, *accumulate(end - start + gap for start, end in some)] for label, some in spans.items()}
        advance = _counting(sum(some[-1] for some in offsets.values()) / source.rate, progress)

        def part_of(label: str) -> Part:
            starts = np.array(offsets[label][:-1]) / source.rate
            shifts = np.array(spans[label])[:, 0] / source.rate - starts

            def curve(hz: np.ndarray, times: np.ndarray) -> np.ndarray:
                assert self.curve is not None
                return self.curve.applied(hz, times + shifts[np.searchsorted(starts, times, "right").clip(1) - 1])

            pipeline = replace(self.pipelines[label], curve=curve if self.curve else None, advance=advance)
            joined = source.joined(spans[label], gap)
            joined = replace(joined, path=Path(f"{source.path} ({label})")) if label else joined
            analysis = pipeline.analysed(pipeline.extractor.computable(joined))
            presence = analysis.presence() if pipeline.keeps_background else None
            return Part(BlockReader(pipeline.blocks(analysis, rate, peak)), presence)

        def at_rate(sample: int) -> int:
            return source.length_at(rate) if sample == source.length else round(sample * rate / source.rate)

        stretches = [
            Stretch(at_rate(start), at_rate(end), label, round(offset * rate / source.rate))
            for label, some in spans.items()
            for (start, end), offset in zip(some, offsets[label], strict=False)
        ]
        return overlaid(source, rate, sorted(stretches, key=lambda one: one.start), part_of)

    def _spans(self, source: Source) -> dict[str, list[tuple[int, int]]]:
        """Each label's stretches, in samples of the source."""
        if self.turns is None:
            return {label: [(0, source.length)] for label in self.pipelines}
        spans: dict[str, list[tuple[int, int]]] = {}
        for turn in self.turns:
            start, end = (round(min(time, source.seconds) * source.rate) for time in turn[:2])
            if end > start:
                spans.setdefault(turn.label, []).append((start, end))
        late = sum(turn.start > source.seconds + _SLACK_SECONDS for turn in self.turns)
        if not spans or 2 * late >= len(self.turns):
            raise UnwritableAudioError(
                f"{source.path} ends at {source.seconds:.2f} s, before most of what is to be converted. "
                "Give times in seconds, or as 1:15.5."
            )
        if late:
            log.warning(f"{late} segment(s) begin after the end of {source.path}. Are they of another recording?")
        return spans


def _counting(seconds: float, progress: Progress) -> Callable[[float], None]:
    done = 0.0

    def advance(more: float) -> None:
        nonlocal done
        done += more
        progress(min(done / seconds, 1.0))

    return advance
