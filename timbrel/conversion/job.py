"""One recording's way to its output: which stretches go to which voice, what stays, and how it is written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from timbrel.conversion.analysis.features import Input
from timbrel.conversion.analysis.recording import SourceAnalysis
from timbrel.conversion.analysis.routing import Routing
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
_FULL_BAND_RATE = 44100
_SLACK_SECONDS, _MOST_OVERHANG = 1.0, 10

Progress = Callable[[float], object]  # told the share that is done


@dataclass(frozen=True)
class _Output:
    blocks: Iterator[np.ndarray]
    rate: int
    length: int
    channels: int


@dataclass(frozen=True)
class _Form:
    """What the output's format allows."""

    rate_near: Callable[[int], int]
    peak: float = PEAK_LIMIT
    is_video: bool = False


@dataclass(frozen=True)
class _Soundtrack:
    source: Source
    dialogue: Input  # what is to be converted of it
    routing: Routing | None  # if its channels differ

    @property
    def has_more(self) -> bool:
        return self.source.channels > 2 or (self.routing is not None and self.routing.has_more)

    def overlaid(self, rate: int, peak: float, stretches: Sequence[Stretch], part_of: Callable[[str], Part]) -> _Output:
        source, blocks = self.source, overlaid(self.source, rate, stretches, part_of, self.routing)
        # Loud music keeps its very samples, unless resampling or a lossy codec would make it clip.
        is_exact = rate == source.rate and peak == PEAK_LIMIT
        return _Output(
            blocks if is_exact else limited(blocks, rate, peak), rate, source.length_at(rate), source.channels
        )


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
        output = self._output(self._open(source), _Form(lambda own: self.rate or own), progress)
        samples = np.concatenate([block.reshape(-1, output.channels) for block in output.blocks])
        return samples if output.channels > 1 else samples[:, 0], output.rate

    def to_file(self, source: AudioLike, path: Path, overwrite: bool, progress: Progress) -> None:
        given, form = self._open(source), output_format(path)
        rate_near = partial(output_rate, path, chosen=self.rate)
        made = self._output(given, _Form(rate_near, form.peak, form.holds_video), progress)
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

    def _check_timing(self, is_video: bool) -> None:
        is_free = any(one.synthesizer.decides_length for one in self.pipelines.values())
        if is_free and (is_video or self.turns is not None or self._first.keeps_background or self.backing):
            raise TimbrelError(
                "This voice chooses its own timing, so it cannot keep in step with a picture or with the rest of a "
                "recording. Use another decoder."
            )

    def _open(self, source: AudioLike) -> Input:
        return self._first.extractor.open_any(source, self.track)

    def _output(self, given: Input, form: _Form, progress: Progress) -> _Output:
        source, backing = given.source, self.backing
        if self.curve is not None and self.curve.seconds[-1] > _MOST_OVERHANG * source.seconds:
            raise TimbrelError(
                f"The F0 curve runs to {self.curve.seconds[-1]:g} s, and {source.path} only to {source.seconds:.2f} s. "
                "Give its times in seconds, and not in frames or milliseconds."
            )
        routing = None if source.is_mono else Routing.of(source, self._first.extractor.for_singing)
        dialogue = Input(routing.dialogue(source)) if routing and not given.is_dumped else given
        track = _Soundtrack(source, dialogue, routing)
        made = (self._whole if self.turns is None else self._in_turns)(track, form, progress)
        if backing is None:
            return made
        if min(made.channels, backing.channels) > 1 and made.channels != backing.channels:
            raise UnwritableAudioError(
                f"{source.path} has {made.channels} channels, and {backing.path} {backing.channels}. "
                "Give both the same."
            )
        rate, length = made.rate, max(made.length, backing.length_at(made.rate))
        blocks = limited(accompanied(made.blocks, backing, rate, length), rate, form.peak)
        return _Output(blocks, rate, length, max(made.channels, backing.channels))

    def _rate(self, least: int, form: _Form) -> int:
        return form.rate_near(max(least, self.backing.rate if self.backing else 0))

    def _whole(self, track: _Soundtrack, form: _Form, progress: Progress) -> _Output:
        source, curve = track.source, self.curve.applied if self.curve else None
        pipeline = replace(self._first, curve=curve, advance=_counting(source.seconds, progress))
        analysis, keeps_background = _analysed(pipeline, track.dialogue, form.is_video or track.has_more)
        is_overlay = keeps_background or form.is_video
        # A source of a low rate must not narrow the new voice.
        is_wide = pipeline.keeps_background or source.rate >= min(self.own_rate, _FULL_BAND_RATE)
        rate = self._rate(source.rate if is_overlay and is_wide else self.own_rate, form)
        blocks, length = pipeline.blocks(analysis, rate, form.peak), source.length_at(rate)
        if not is_overlay:
            return _Output(blocks, rate, length, 1)
        part = Part(BlockReader(blocks), analysis.presence() if keeps_background else None, not keeps_background)
        return track.overlaid(rate, form.peak, [Stretch(0, length, "", 0)], lambda _: part)

    def _in_turns(self, track: _Soundtrack, form: _Form, progress: Progress) -> _Output:
        source, rate = track.source, self._rate(track.source.rate, form)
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
            joined = track.dialogue.source.joined(spans[label], gap)
            joined = replace(joined, path=Path(f"{source.path} ({label})")) if label else joined
            if label and pipeline.keeps_background is None:  # this person speaks here, even if music drowns it
                pipeline = replace(pipeline, keeps_background=False)
            given = pipeline.extractor.computable(joined)
            analysis, keeps_background = _analysed(pipeline, given, form.is_video or track.has_more)
            presence = analysis.presence() if keeps_background else None
            return Part(BlockReader(pipeline.blocks(analysis, rate, form.peak)), presence)

        def at_rate(sample: int) -> int:
            return source.length_at(rate) if sample == source.length else round(sample * rate / source.rate)

        stretches = [
            Stretch(at_rate(start), at_rate(end), label, round(offset * rate / source.rate))
            for label, some in spans.items()
            for (start, end), offset in zip(some, offsets[label], strict=False)
        ]
        return track.overlaid(rate, form.peak, sorted(stretches, key=lambda one: one.start), part_of)

    def _spans(self, source: Source) -> dict[str, list[tuple[int, int]]]:
        """Each label's stretches, in samples of the source."""
        assert self.turns is not None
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


def _analysed(pipeline: Pipeline, given: Input, is_soundtrack: bool) -> tuple[SourceAnalysis, bool]:
    """The analysis, and whether the background stays. By default only plain speech loses it: it is steady noise."""
    analysis, keeps_background = pipeline.analysed(given), pipeline.keeps_background
    if keeps_background is None:
        keeps_background = (is_soundtrack or analysis.has_background) and not pipeline.synthesizer.decides_length
    pipeline.tell_limits(analysis, keeps_background)
    return analysis, keeps_background


def _counting(seconds: float, progress: Progress) -> Callable[[float], None]:
    done = 0.0

    def advance(more: float) -> None:
        nonlocal done
        done += more
        progress(min(done / seconds, 1.0))

    return advance
