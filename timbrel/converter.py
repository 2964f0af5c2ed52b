"""`Converter`, the public API of conversion: it loads a voice, resolves the targets, and works through the sources."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from model.live.level import DEFAULT_THRESHOLD
from model.stored import open_voice, ready_voices
from timbrel.conversion.analysis.separation import Separation
from timbrel.conversion.analysis.sources import AudioLike, Source, fingerprint
from timbrel.conversion.batch import convert_files
from timbrel.conversion.files import Sources, expand, plan_outputs
from timbrel.conversion.live.stream import Stream, check_stream
from timbrel.conversion.models.references import References
from timbrel.conversion.models.retrieval import Retrieval
from timbrel.conversion.models.trained import TrainedModel
from timbrel.conversion.options import ConversionOptions, Pitch
from timbrel.conversion.pipeline import Pipeline, Progress, Turns
from timbrel.conversion.speakers.clustering import Clusters
from timbrel.conversion.speakers.diarizer import Diarizer
from timbrel.conversion.synthesis import Synthesizer
from timbrel.conversion.talkers import Talker
from timbrel.conversion.timing.casting import cast_segments, converted_turns, time_range
from timbrel.conversion.timing.f0_curve import F0Curve
from timbrel.conversion.timing.segments import Segment
from util.audio.writer import UnwritableAudioError
from util.devices import choose_device
from util.errors import Problem, TimbrelError, name_choices, name_few
from util.files import user_path
from util.log import log
from util.text import nfc

if TYPE_CHECKING:
    from timbrel.conversion.live.step import LiveStep

KNN = "knn"  # the voice that clones its references
_FULL_BAND = 0.7  # of the output's band; lossy codecs and resamplers cut about there

Place = str | os.PathLike[str]


class Converter:
    """Converts recordings with a voice: a run's folder, a checkpoint, a cloned or exported file, or a name.

    The names are "ready", for the voices that ship, and "knn", which clones the `reference` of each conversion.
    `device` defaults to a GPU if there is one. `sampling` changes keys of the config's `decoder_params.sampling`, such
    as {"steps": 4}. `vocoder` replaces the voice's own: a vocoder's run, hub name or folder, or "griffin_lim".
    """

    def __init__(
        self,
        voice: Place,
        *,
        device: str | None = None,
        sampling: Mapping[str, Any] | None = None,
        vocoder: Place | None = None,
    ) -> None:
        where, vocoder = choose_device(device), None if vocoder is None else os.fspath(vocoder)
        self._device, self._clones, self._sampling = device, voice == KNN, sampling
        stored = ready_voices() if self._clones else open_voice(user_path(voice))
        if not self._clones:
            log.info(f"Using {stored.path}, from step {stored.steps}.")
        self._model = TrainedModel.load(stored.changed(sampling, vocoder), where)
        # The last references are remembered, since encoding them takes as long as converting them.
        self._diarizer, self._separation = cache(Diarizer), cache(Separation)  # so that each loads once
        self._last_references: tuple[object, Synthesizer] | None = None

    @property
    def speakers(self) -> tuple[str, ...]:
        return () if self._clones else self._model.speakers

    def convert(
        self, source: Sources, output: Place | None = None, *, progress: Progress | None = None, **options: Any
    ) -> tuple[np.ndarray, int] | None:
        """Write `source` in the target's voice to `output`, or without one return (float32 samples, rate).

        The `options` are the flags of `timbrel convert`, and the fields of `ConversionOptions`. The target is a
        `speaker`, a blend such as {"anna": 3, "ben": 1}, or the voice in `reference`. `source` and `reference` are each
        a file, a folder, a glob or (samples, rate), or a list of those.

        `progress` is called with the share that is done, from 0 to 1. To cancel, raise any exception in it: that
        reaches the caller, finished files stay, and the unfinished one is removed.
        """
        chosen, sources, report = ConversionOptions.parse(options), expand(source), _shielded(progress)
        references, backing = _recordings(chosen.reference), _recordings(chosen.accompaniment)
        if output is None and len(sources) > 1:
            raise TimbrelError(f"{len(sources)} sources need an output folder.")
        for name in ("segments", "f0", "accompaniment"):
            if len(sources) > 1 and getattr(chosen, name) is not None:
                raise TimbrelError(
                    f"--{name} goes with one recording, but there are {len(sources)}.", "Convert them apart."
                )
        if len(backing) > 1:
            raise TimbrelError(f"--accompaniment is one recording, but {chosen.accompaniment} has {len(backing)}.")
        others = [*references, *backing, *(calm := _recordings(chosen.calibration))]
        others += [one for sample, _ in _samples(chosen.only).values() for one in _recordings(sample)]
        outputs = {} if output is None else plan_outputs(sources, os.fspath(output), chosen, others)
        pipeline, result = self._pipeline(chosen, references, backing), None
        if calm:
            pipeline = replace(pipeline, talker=_calibrated(pipeline.synthesizers, calm))
        try:
            report(0.0)
            if output is None:
                result = pipeline.to_array(pipeline.open(sources[0].audio), report)
            else:
                convert_files(pipeline, outputs, report)
            report(1.0)
        except _Cancelled as cancelled:
            raise cancelled.args[0] from None
        return result

    def stream(
        self,
        rate: int = 48000,
        *,
        speaker: str | Mapping[str, float] | None = None,
        pitch: str | float = "target",
        calibration: Sources | None = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> Stream:
        """Start converting live audio at `rate`. The voice must be cloned, or of configs/voice.yaml.

        `calibration` is a calm recording that fixes the talker's F0 range. Input below `threshold` dBFS is muted.
        """
        check_stream(rate, threshold)  # first, since preparing the step may take seconds
        step, calm = self._live_step, _recordings(calibration)
        talker = _calibrated({"": self._model.as_speakers(speaker, 0)}, calm).pitch if calm else None
        return Stream(step, rate, speaker, pitch, talker, threshold)

    @cached_property
    def _live_step(self) -> "LiveStep":
        """The function that converts 20 ms, which all streams of this voice share."""
        from timbrel.conversion.live.step import LiveStep  # late: converting files needs no onnx

        if self._clones:
            raise TimbrelError(f"{KNN} cannot run live.", "Make a voice of the references: timbrel clone", "live")
        return LiveStep(self._model.voice)

    def _pipeline(
        self, options: ConversionOptions, references: Sequence[AudioLike], backing: Sequence[AudioLike]
    ) -> Pipeline:
        device = self._model.voice.device
        is_named, diarizer = options.speaker is not None or bool(references), self._diarizer(options.embedding, device)
        turns: Turns
        if samples := _samples(options.only):
            within = time_range(options.start, options.end)
            people = {label: diarizer.person_in(sample) for label, (sample, _) in samples.items()}
            turns = partial(_turns_of, diarizer, people, *within)
            targets = {label: target for label, (_, target) in samples.items()}
        else:
            turns, targets = cast_segments(
                options.segments, options.start, options.end, options.map or {}, self.speakers, is_named
            )
        curve = None if options.f0 is None else F0Curve.read(user_path(options.f0))
        synthesizers = {one: self._synthesizer(one, options, references) for one in dict.fromkeys(targets.values())}
        self._warn_of_limits(options, is_mixed=turns is not None or options.background == "keep")
        by_label = {label: synthesizers[target] for label, target in targets.items()}
        separation, track = (
            self._separation(options.separator and str(options.separator), device),
            map(Source.of, backing),
        )
        return Pipeline(by_label, options, turns, curve, next(track, None), diarizer=diarizer, separation=separation)

    def _synthesizer(
        self,
        target: "Place | Converter | tuple[Place, str] | None",
        options: ConversionOptions,
        references: Sequence[AudioLike],
    ) -> Synthesizer:
        """Set the model to a `target` from the `map` option, or without one to the speaker or the references."""
        if target is None and references:
            return self._synthesizer_for_references(references, options.retrieval)
        if target is None and self._clones:
            raise TimbrelError(f"{KNN} has no speakers. Give ten seconds or more of the target with --reference.")
        if target is None or (isinstance(target, str) and nfc(target) in self.speakers):
            return self._model.as_speakers(options.speaker if target is None else target, options.retrieval)
        if isinstance(target, tuple):
            return Converter(target[0], device=self._device)._model.as_speakers(target[1], options.retrieval)
        if not isinstance(target, Converter) and not user_path(target).exists():
            raise TimbrelError(
                f"'{target}' is no speaker of this voice, and no other voice's file or run.",
                name_choices(os.fspath(target), self.speakers),
            )
        other = target if isinstance(target, Converter) else Converter(target, device=self._device)
        if len(other.speakers) != 1:
            raise TimbrelError(
                f"A further voice in --map or --only must have one speaker, but {target} has {len(other.speakers)}."
            )
        return other._model.as_speakers(None, options.retrieval)

    def _synthesizer_for_references(self, references: Sequence[AudioLike], retrieval: float | None) -> Synthesizer:
        key = [*map(fingerprint, references), retrieval]
        if self._last_references is None or self._last_references[0] != key:
            self._last_references = (
                key,
                (self._cloned if self._clones else self._model.as_references)(references, retrieval),
            )
        return self._last_references[1]

    def _cloned(self, given: Sequence[AudioLike], retrieval: float | None) -> Synthesizer:
        from timbrel.cloning import cloned  # late: other voices need none of training

        if retrieval:
            raise TimbrelError(f"{KNN} chooses its own retrieval. Leave out --retrieval.")
        extractor, device = self._model.extractor, self._model.voice.device
        (references := References(given, extractor)).warn_if_short()
        stored, frames = cloned(references, KNN, device, lambda share: None)
        (voice := stored.changed(self._sampling, None).voice()).trainer.to(device)
        ratio, moments = voice.settings.retrieval if retrieval is None else 0, voice.statistics.of_content()
        retrieve = Retrieval([(frames["centroids"], 1)], ratio, moments) if frames and ratio else None
        model = TrainedModel(voice, extractor, lambda: None, stored.path)
        return model.synthesizer(0, None, voice.statistics.pitch_ranges[0], retrieve)

    def _warn_of_limits(self, options: ConversionOptions, is_mixed: bool) -> None:
        model, rate = self._model, options.rate or self._model.rate
        sets_pitch = options.parsed_pitch != Pitch() or options.mode == "song" or options.parsed_scale or options.f0
        if sets_pitch and not model.follows_pitch:
            log.warning("This voice cannot follow a given pitch: that takes a decoder with pitch in prosody_inputs.")
        decoder_rate = model.extractor.spectrum.sample_rate
        is_narrow = rate > decoder_rate or model.top_hz < _FULL_BAND * rate / 2
        is_own_choice = rate == model.rate and model.voice.trainer.output == "wave"  # by `Trainer.output_rate`
        if is_narrow and not is_mixed and not is_own_choice:
            cause = (
                f"The output is only upsampled to {rate} Hz: this voice has nothing above "
                f"{model.top_hz / 1000:.0f} kHz."
            )
            log.warning(Problem(cause, "For more, train `voice` on recordings that have more.", "sample_rate"))


def _recordings(given: Sources | None) -> list[AudioLike]:
    return [] if given is None else [one.audio for one in expand(given)]


def _samples(only: Any) -> dict[str, tuple[AudioLike, Any]]:
    """Read the option `only` as a sample and a target for each label."""
    pairs: Collection[tuple[Any, Any]]
    pairs = only.items() if isinstance(only, Mapping) else [(one, None) for one in _recordings(only)]
    if only is not None and not pairs:
        raise TimbrelError("only names nobody.", "Give a recording of the person to convert.")
    found: dict[str, tuple[AudioLike, Any]] = {}
    for number, (sample, target) in enumerate(pairs, 1):
        is_path = isinstance(sample, str | os.PathLike)
        found[str(sample) if is_path else f"sample {number}"] = sample, target
    return found


def _turns_of(
    diarizer: Diarizer, people: Mapping[str, Clusters], first: float, last: float, dialogue: Source, progress: Progress
) -> list[Segment]:
    found = diarizer(dialogue, progress=progress)
    if not (turns := converted_turns(found.turns_of(people, dialogue.path) if found else [], people, first, last)):
        raise UnwritableAudioError(f"{name_few(people)} cannot be heard in what is converted of {dialogue.path}.")
    for label in people:
        own = [one for one in turns if one.label == label]
        log.info(f"The person in {label} has {len(own)} turn(s), of {sum(one.end - one.start for one in own):.0f} s.")
    return turns


def _calibrated(synthesizers: Mapping[str, Synthesizer], calm: Sequence[AudioLike]) -> Talker:
    if len(synthesizers) > 1:
        raise TimbrelError("--calibration is of one talker, but the segments name several.", "Leave it out.")
    (synthesizer,) = synthesizers.values()
    if synthesizer.decides_length:
        raise TimbrelError("This voice chooses its own timing, so it cannot be calibrated.", "Use another decoder.")
    pipeline = Pipeline.of(synthesizer, mode="speech")
    if not (takes := [take for one in calm if (take := pipeline.analyse(pipeline.open(one)).take)]):
        raise TimbrelError("The calibration holds no voiced speech.", "Give a sentence or more, spoken calmly.")
    return Talker.of(takes)


class _Cancelled(BaseException):
    """Carries the progress callback's exception past the handlers that would take it for one file's failure."""


def _shielded(progress: Progress | None) -> Progress:
    def report(share: float) -> None:
        try:
            if progress is not None:
                progress(share)
        except Exception as error:
            raise _Cancelled(error) from error

    return report
