"""The path from one recording to its output. `Converter`, validation, evaluation and EasyVC's commands all take it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from timbrel.conversion.analysis.recording import SourceAnalysis
from timbrel.conversion.analysis.routing import Routing
from timbrel.conversion.analysis.separation import Separation, Stems
from timbrel.conversion.analysis.sources import AudioLike, Source
from timbrel.conversion.mixing import Output, Part, Stretch, accompanied, overlaid
from timbrel.conversion.options import ConversionOptions
from timbrel.conversion.room import in_room_of, noise_around
from timbrel.conversion.speakers.diarizer import Diarizer
from timbrel.conversion.speakers.ranges import with_own_ranges
from timbrel.conversion.synthesis import Curve, Synthesizer
from timbrel.conversion.talkers import Take, Talker
from timbrel.conversion.timing.f0_curve import F0Curve
from timbrel.conversion.timing.segments import Segment
from util.audio.reader import AudioReader
from util.audio.streams import BlockReader, limited
from util.audio.writer import (
    SYNTHETIC_COMMENT,
    Keep,
    UnwritableAudioError,
    check_video,
    output_format,
    output_rate,
    write_blocks,
)
from util.errors import Problem, TimbrelError
from util.log import log

_ARRAY = Path("array.wav")  # an array has the limits of a WAV file: any rate, full scale and no picture
_GAP_SECONDS = 0.3  # of silence between the joined stretches of a label
_FULL_BAND_RATE = 44100
_LATE_SECONDS = 1.0  # past the source's end, from where a segment seems to be of another recording
_LONGEST_CURVE = 10  # times the source's duration
_MUCH_OUT_OF_RANGE = 0.15  # a share of the voiced frames
ANALYSIS_SHARE = 0.25  # of a conversion's time

Progress = Callable[[float], object]  # is told the share that is done
# The turns to convert, or what finds them in each recording's dialogue. None converts everything to the only target.
Turns = Sequence[Segment] | Callable[[Source, Progress], Sequence[Segment]] | None


class Analysed(NamedTuple):
    """What a first pass over a whole source has found."""

    routing: Routing
    analysis: SourceAnalysis
    take: Take | None


@dataclass(frozen=True)
class Pipeline:
    """Decides which stretches and channels of a recording go to which target, what stays, and the output's rate."""

    synthesizers: Mapping[str, Synthesizer]  # by label
    options: ConversionOptions = field(default_factory=ConversionOptions)
    turns: Turns = None
    curve: F0Curve | None = None
    backing: Source | None = None
    talker: Talker | None = None  # None takes the usual F0 and effort of each recording or label for calm
    diarizer: Diarizer | None = None  # None takes a whole recording for one talker's
    separation: Separation | None = None  # None loses any music under the voice
    # Validation converts the same sources after each update. It keeps their analyses here, and gets no warnings.
    analyses: dict[Source, SourceAnalysis] | None = None

    @classmethod
    def of(cls, synthesizer: Synthesizer, **options: Any) -> Self:
        """Make a pipeline that converts whole recordings to one target."""
        return cls({"": synthesizer}, ConversionOptions.parse(options))

    def check(self, source: AudioLike, path: Path) -> None:
        """Refuse an output that cannot be written, without decoding the source."""
        form = output_format(path, self.options.bits)
        output_rate(path, self._first.rate, self.options.rate)
        if form.holds_video and isinstance(source, Path):
            with closing(AudioReader(source, self.options.track)) as reader:
                check_video(path, reader.track, self._keep)
        self._check_timing(form.holds_video)

    def open(self, given: AudioLike) -> Source:
        return self._first.extractor.open(given, self.options.track)

    def analyse(self, source: Source, progress: Progress = lambda share: None) -> Analysed:
        routing, (analysed, _) = (
            Routing.of(source, self._first.extractor.for_singing),
            _counters(source.seconds, progress),
        )
        analysis = self._analysis(routing.dialogue(), self._first, self.options.background, analysed)
        return Analysed(routing, analysis, self._first.take_of(analysis))

    def to_array(self, source: Source, progress: Progress = lambda share: None) -> tuple[np.ndarray, int]:
        """Return the samples (N,), or (N, channels) if there are several, and their rate."""
        self._check_timing(is_video=False)
        output = self._convert(source, _ARRAY, progress)
        samples = np.concatenate([block.reshape(-1, output.channels) for block in output.blocks])
        return samples if output.channels > 1 else samples[:, 0], output.rate

    def to_file(self, given: Source | Analysed, path: Path, progress: Progress = lambda share: None) -> None:
        source, known = (given.routing.source, given) if isinstance(given, Analysed) else (given, None)
        output = self._convert(source, path, progress, known)
        write_blocks(
            path,
            output.blocks,
            output.rate,
            output.length,
            SYNTHETIC_COMMENT,
            replace=self.options.overwrite,
            channels=output.channels,
            bits=self.options.bits,
            like=source.track,
            keep=self._keep,
        )

    @property
    def _first(self) -> Synthesizer:
        return next(iter(self.synthesizers.values()))

    @property
    def _keep(self) -> Keep:
        return Keep(self.options.keep_metadata, self.options.keep_tracks)

    def _check_timing(self, is_video: bool) -> None:
        must_keep_time = is_video or self.turns or self.backing or self.options.background == "keep"
        if must_keep_time and any(one.decides_length for one in self.synthesizers.values()):
            raise TimbrelError(
                "This voice chooses its own timing, so it cannot keep in step with a picture or with the rest of a "
                "recording.",
                "Use another decoder.",
            )

    def _convert(self, source: Source, path: Path, progress: Progress, known: Analysed | None = None) -> Output:
        if self.curve is not None and self.curve.seconds[-1] > _LONGEST_CURVE * source.seconds:
            raise TimbrelError(
                f"The F0 curve runs to {self.curve.seconds[-1]:g} s, and {source.path} only to {source.seconds:.2f} s.",
                "Give its times in seconds, and not in frames or milliseconds.",
            )
        routing = known.routing if known else Routing.of(source, self._first.extractor.for_singing)
        if self.turns is None:
            output = self._convert_whole(routing, known.analysis if known else None, path, progress)
        else:
            output = self._convert_turns(routing, path, progress)
        return output if self.backing is None else accompanied(output, source, self.backing, output_format(path).peak)

    def _convert_whole(self, routing: Routing, known: SourceAnalysis | None, path: Path, progress: Progress) -> Output:
        source, synthesizer, form, options = routing.source, self._first, output_format(path), self.options
        analysed, synthesised = _counters(source.seconds, progress)
        is_soundtrack = form.holds_video or routing.has_other_sound
        mix = known or self._analysis(routing.dialogue(), synthesizer, options.background, analysed)
        layers = self._layers(mix, lambda: source, synthesizer, options.background, is_soundtrack, analysed)
        analysis, talker = self._by_talker(layers.voice, synthesizer)
        is_overlay = layers.presence is not None or form.holds_video
        # A source of a low rate must not narrow the new voice, unless the user has asked for the source's sound.
        is_wide = options.background == "keep" or source.rate >= min(synthesizer.rate, _FULL_BAND_RATE)
        rate = self._rate(source.rate if is_overlay and is_wide else synthesizer.rate, path)
        curve = self.curve.applied if self.curve else None
        blocks = synthesizer.blocks(analysis, options, rate, form.peak, curve, talker, synthesised)
        if not is_overlay:
            return Output(blocks, rate, source.length_at(rate), 1)
        part = Part(BlockReader(blocks), layers.presence, layers.presence is None, layers.music(rate))
        return overlaid(routing, [Stretch(0, source.length_at(rate), "", 0)], lambda _: part, rate, form.peak)

    def _convert_turns(self, routing: Routing, path: Path, progress: Progress) -> Output:
        """Join each label's stretches, convert them as one recording with one F0 range, and put them back."""
        source, dialogue, form = routing.source, routing.dialogue(), output_format(path)
        rate, is_soundtrack = self._rate(source.rate, path), form.holds_video or routing.has_other_sound
        turns = self.turns(dialogue, lambda share: progress(0.0)) if callable(self.turns) else self.turns
        gap, spans = round(_GAP_SECONDS * source.rate), _spans_by_label(turns or (), source)
        offsets = {label: [0, *accumulate(end - start + gap for start, end in some)] for label, some in spans.items()}
        analysed, synthesised = _counters(sum(some[-1] for some in offsets.values()) / source.rate, progress)

        def part_of(label: str) -> Part:
            synthesizer, joined = self.synthesizers[label], dialogue.joined(spans[label], gap)
            joined = replace(joined, path=Path(f"{source.path} ({label})")) if label else joined
            synthesizer.extractor.check_can_encode(joined)
            # A label says that this person speaks here, even if music drowns the voice.
            background = "silence" if label and self.options.background == "auto" else self.options.background
            mix = self._analysis(joined, synthesizer, background, analysed)
            channels = partial(source.joined, spans[label], gap, as_mono=False)
            layers = self._layers(mix, channels, synthesizer, background, is_soundtrack, analysed)
            starts = np.array(offsets[label][:-1]) / source.rate
            original_starts = np.array(spans[label])[:, 0] / source.rate
            curve = _on_joined_times(self.curve, starts, original_starts) if self.curve else None
            voice, talker = (layers.voice, self.talker) if label else self._by_talker(layers.voice, synthesizer)
            blocks = synthesizer.blocks(voice, self.options, rate, form.peak, curve, talker, synthesised)
            if not self.options.dry:
                is_quiet = layers.stems is not None or self.options.background == "silence"  # the music has the noise
                noise = 0.0 if is_quiet else noise_around(dialogue, spans[label])
                blocks = limited(in_room_of(layers.voice.source, blocks, rate, noise), rate, form.peak)
            return Part(BlockReader(blocks), layers.presence, music=layers.music(rate))

        def at_rate(sample: int) -> int:
            return source.length_at(rate) if sample == source.length else round(sample * rate / source.rate)

        stretches = [
            Stretch(at_rate(start), at_rate(end), label, round(offset * rate / source.rate))
            for label, some in spans.items()
            for (start, end), offset in zip(some, offsets[label], strict=False)
        ]
        return overlaid(routing, sorted(stretches, key=lambda one: one.start), part_of, rate, form.peak)

    def _by_talker(self, voice: SourceAnalysis, synthesizer: Synthesizer) -> tuple[SourceAnalysis, Talker | None]:
        """Give several talkers an F0 range each. A lone one keeps any that is known from their other files."""
        options = self.options
        finds_talkers = options.talkers == "auto" and options.calibration is None and options.parsed_pitch.to_target
        if finds_talkers and self.diarizer and (moved := with_own_ranges(voice, synthesizer, self.diarizer)):
            return moved, None
        return voice, self.talker

    def _rate(self, least: int, path: Path) -> int:
        return output_rate(path, max(least, self.backing.rate if self.backing else 0), self.options.rate)

    def _analysis(
        self, source: Source, synthesizer: Synthesizer, background: str, advance: Callable[[float], None]
    ) -> SourceAnalysis:
        mode, extractor = self.options.mode, synthesizer.extractor
        analysis = (self.analyses or {}).get(source) or SourceAnalysis(
            source,
            extractor if mode == "speech" else extractor.for_singing,
            overlapping=not synthesizer.decides_length,
            is_song=None if mode == "auto" else mode == "song",
            # A song is taken for a lone vocal, unless the user has said that there is more.
            takes_any_note=mode == "song" and background != "keep",
            keeps_content=self.analyses is not None,
            advance=advance,
        )
        if self.analyses is not None:
            self.analyses[source] = analysis
        return analysis

    def _layers(
        self,
        mix: SourceAnalysis,
        channels: Callable[[], Source],
        synthesizer: Synthesizer,
        background: str,
        is_soundtrack: bool,
        advance: Callable[[float], None],
    ) -> "_Layers":
        """Separate any music from the voice, and decide what stays. By default, plain speech loses its noise."""
        stems, voice = None, mix
        if self.separation and not mix.source.dumped:
            stems = self.separation.stems(mix, channels, lambda: advance(0.0))
        if stems is not None:
            voice = self._analysis(
                stems.voice, synthesizer, background, lambda seconds: advance(0.0)
            ).without_remains_of(mix)
        may_keep = self.options.background != "silence" and not synthesizer.decides_length
        stems_kept = stems if may_keep and self.backing is None else None
        has_background = (is_soundtrack or mix.has_background or stems_kept is not None) and may_keep
        keeps_background = has_background if background == "auto" else background == "keep"
        if self.analyses is None:
            self._warn_of_limits(mix, synthesizer, keeps_background or stems_kept is not None)
        return _Layers(voice, mix.presence(voice if stems else None) if keeps_background else None, stems_kept)

    def _warn_of_limits(self, analysis: SourceAnalysis, synthesizer: Synthesizer, keeps_background: bool) -> None:
        path, may_be_song = analysis.source.path, analysis.has_background and self.options.mode != "song"
        advice = ("If that is singing, add --mode song.", "mode") if may_be_song else ()
        if not analysis.has_voice:
            outcome = "nothing is converted" if keeps_background else "its conversion is silent"
            log.warning(Problem(f"Found no voice in {path}, so {outcome}.", *advice))
        elif analysis.has_background:
            outcome = "stay as they are" if keeps_background else "are silent"
            found = f"{analysis.background_seconds:.1f} seconds of {path} sound like music or effects, and {outcome}."
            (log.info if keeps_background else log.warning)(Problem(found, *advice))
        share = synthesizer.share_out_of_range(analysis, self.options.parsed_pitch, self.talker)
        if share > _MUCH_OUT_OF_RANGE and synthesizer.pitch_range:
            found = (
                f"{share:.0%} of the pitch of {path} is far from the {np.exp(synthesizer.pitch_range.centre):.0f} Hz "
                "that this voice has learnt, and may come out rough or out of tune."
            )
            remedy = "Move it with --pitch, or train `voice`, whose oscillator sings any note."
            log.warning(Problem(found, remedy, "pitch"))


@dataclass(frozen=True)
class _Layers:
    """The voice to convert, where it replaces the source (None is everywhere), and the music that stays under it."""

    voice: SourceAnalysis
    presence: Callable[[np.ndarray], np.ndarray] | None
    stems: Stems | None

    def music(self, rate: int) -> BlockReader | None:
        return BlockReader(self.stems.music(rate)) if self.stems else None


def _spans_by_label(turns: Sequence[Segment], source: Source) -> dict[str, list[tuple[int, int]]]:
    """Collect the start and end of each label's turns, in samples of the source."""
    spans: dict[str, list[tuple[int, int]]] = {}
    for turn in turns:
        start, end = (round(min(time, source.seconds) * source.rate) for time in turn[:2])
        if end > start:
            spans.setdefault(turn.label, []).append((start, end))
    late = sum(turn.start > source.seconds + _LATE_SECONDS for turn in turns)
    if not spans or 2 * late >= len(turns):
        raise UnwritableAudioError(
            f"{source.path} ends at {source.seconds:.2f} s, before most of what is to be converted.",
            "Give times in seconds, or as 1:15.5.",
        )
    if late:
        log.warning(f"{late} segment(s) begin after the end of {source.path}. Are they of another recording?")
    return spans


def _on_joined_times(curve: F0Curve, starts: np.ndarray, original_starts: np.ndarray) -> Curve:
    """Apply the curve to joined stretches, which begin at `starts` seconds and came from `original_starts`."""
    shifts = original_starts - starts
    return lambda hz, times: curve.applied(hz, times + shifts[np.searchsorted(starts, times, "right").clip(1) - 1])


def _counters(seconds: float, progress: Progress) -> tuple[Callable[[float], None], Callable[[float], None]]:
    """Make two functions that are told how many more seconds were analysed and synthesised, and report `progress`."""
    done = 0.0

    def advance(more: float) -> None:
        nonlocal done
        done += more
        progress(min(done / seconds, 1.0))

    return lambda more: advance(ANALYSIS_SHARE * more), lambda more: advance((1 - ANALYSIS_SHARE) * more)
