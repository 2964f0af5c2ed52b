"""From a recording to the same words and F0 contour in another voice."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np

from model.voice_file import open_voice
from timbrel.conversion.analysis.sources import AudioLike, Source, fingerprint
from timbrel.conversion.controls import Pitch, Scale, checked_formant
from timbrel.conversion.files import Found, Sources, convert_files, expand, plan_outputs
from timbrel.conversion.job import Job, Progress
from timbrel.conversion.live.stream import Stream
from timbrel.conversion.models.knn import NAME as KNN
from timbrel.conversion.models.knn import NearestModel
from timbrel.conversion.models.references import References
from timbrel.conversion.models.retrieval import checked_ratio
from timbrel.conversion.models.trained import TrainedModel
from timbrel.conversion.pipeline import Pipeline, Synthesizer
from timbrel.conversion.timing.casting import cast_segments
from timbrel.conversion.timing.f0_curve import F0Curve
from util.audio.metadata import Keep
from util.audio.writer import HIGHEST_RATE, LOWEST_RATE
from util.devices import choose_device
from util.errors import TimbrelError, name_choices
from util.files import user_path
from util.log import log
from util.text import nfc

_FULL_BAND = 0.7  # of the output's; lossy codecs and resamplers cut about there

Place = str | os.PathLike[str]


class Converter:
    """A voice: a run's folder, a checkpoint, an exported file, or "knn", which needs no training.

    `device` defaults to a GPU if there is one. `sampling` changes keys of the config's `decoder_params.sampling`, such
    as {"steps": 4}. `vocoder` replaces the voice's own: a vocoder's run, hub name or folder, or "griffin_lim".
    """

    def __init__(
        self,
        voice: str | os.PathLike[str],
        *,
        device: str | None = None,
        sampling: Mapping[str, Any] | None = None,
        vocoder: str | os.PathLike[str] | None = None,
    ) -> None:
        where, vocoder = choose_device(device), None if vocoder is None else os.fspath(vocoder)
        self._device = device
        self._model: TrainedModel | NearestModel
        if voice == KNN:
            if sampling:
                raise TimbrelError(f"{KNN} has no sampling settings. Leave out {', '.join(map(str, sampling))}.")
            self._model = NearestModel.default(vocoder, where)
        else:
            stored = open_voice(user_path(voice))
            log.info(f"Using {stored.path}, from step {stored.steps}.")
            self._model = TrainedModel(stored.changed(sampling, vocoder), where)
        self._last: tuple[object, Synthesizer] | None = None  # encoding references takes as long as converting them

    @property
    def speakers(self) -> tuple[str, ...]:
        return self._model.speakers

    def convert(
        self,
        source: Sources,
        output: str | os.PathLike[str] | None = None,
        *,
        speaker: str | Mapping[str, float] | None = None,
        reference: Sources | None = None,
        pitch: str | float = "target",
        mode: Literal["auto", "speech", "song"] = "auto",
        retrieval: float | None = None,
        rate: int | None = None,
        format: str | None = None,
        overwrite: bool = False,
        seed: int = 0,
        start: float | str | None = None,
        end: float | str | None = None,
        segments: Place | None = None,
        map: Mapping[str, "Place | Converter"] | None = None,
        track: int | None = None,
        background: Literal["auto", "silence", "keep"] = "auto",
        accompaniment: AudioLike | None = None,
        formant: float = 0.0,
        scale: str | None = None,
        snap: float | None = None,
        f0: Place | None = None,
        loudness: Literal["source", "voice"] = "source",
        bits: int | None = None,
        skip_existing: bool = False,
        keep_metadata: bool = False,
        keep_tracks: bool = False,
        progress: Callable[[float], object] | None = None,
    ) -> tuple[np.ndarray, int] | None:
        """Write `source` in the target's voice to `output`, or without one return (float32 samples, rate).

        `source` and `reference` are each a file, a folder, a glob or (samples, rate), or a list of those.
        The target is a `speaker`, a blend such as {"anna": 3, "ben": 1}, or the voice in `reference`.
        `pitch` is "target" for the target's range, "keep", a number of semitones, or both, as in "target+2".
        "target" moves singing by whole octaves, so that the melody stays. `mode` says that all is "speech" or "song".
        `retrieval`, from 0 to 1, mixes in the target's nearest frames. By default it is as in the voice's config.
        `format` is the extension of the files in a folder. Another `seed` gives another take.
        `progress` is called with the share that is done, from 0 to 1. To cancel, raise any exception in it: that
        reaches the caller, finished files stay, and the unfinished one is removed.
        The other arguments are the flags of `timbrel convert`, which docs/conversion.md explains.
        """
        sources, references = expand(source), None if reference is None else expand(reference)
        wanted, retrieval, report = Pitch.parse(pitch), checked_ratio(retrieval), _shielded(progress)
        _check_choices(
            mode=(mode, "auto", "speech", "song"),
            background=(background, "auto", "silence", "keep"),
            loudness=(loudness, "source", "voice"),
        )
        if output is None and len(sources) > 1:
            raise TimbrelError(f"{len(sources)} sources need an output folder.")
        if overwrite and skip_existing:
            raise TimbrelError("--overwrite replaces what exists, and --skip-existing keeps it. Leave one out.")
        if references is not None and speaker is not None:
            raise TimbrelError("Name the target with either --speaker or --reference, and not with both.")
        if track is not None and not (isinstance(track, int | np.integer) and track >= 1):
            raise TimbrelError(f"track counts a file's sound tracks from 1, and cannot be {track!r}.")
        of_one = {"--segments": segments, "--f0": f0, "--accompaniment": accompaniment}
        if len(sources) > 1 and (flag := next((name for name, one in of_one.items() if one is not None), None)):
            raise TimbrelError(f"{flag} goes with one recording, but there are {len(sources)}. Convert them apart.")
        backing = [] if accompaniment is None else expand(accompaniment)
        if len(backing) > 1:
            raise TimbrelError(f"--accompaniment is one recording, but {accompaniment} has {len(backing)}.")
        others = [*(references or ()), *backing]
        outputs = (
            {}
            if output is None
            else plan_outputs(sources, os.fspath(output), format, overwrite or skip_existing, others)
        )

        is_named = speaker is not None or references is not None
        turns, targets = cast_segments(segments, start, end, map or {}, self.speakers, is_named)
        options: dict[str, Any] = {
            "pitch": wanted,
            "seed": operator.index(seed),
            "is_song": None if mode == "auto" else mode == "song",
            "scale": Scale.parse(scale, snap),
            "formant": checked_formant(formant),
            "follows_loudness": loudness == "source",
            "keeps_background": None if background == "auto" else background == "keep",
        }
        curve, rate = None if f0 is None else F0Curve.read(user_path(f0)), _checked_rate(rate)
        pipelines = {
            one: self._pipeline(one, speaker, references, retrieval, options) for one in dict.fromkeys(targets.values())
        }
        model = self._model
        gives_pitch = wanted != Pitch() or mode == "song" or options["scale"] or curve
        self._tell_limits(bool(gives_pitch), rate or model.rate, is_mixed=turns is not None or background == "keep")
        job = Job(
            {label: pipelines[target] for label, target in targets.items()},
            model.rate,
            turns,
            curve,
            next((Source.of_any(one.audio) for one in backing), None),
            track,
            rate,
            bits,
            Keep(keep_metadata, keep_tracks),
        )
        try:
            report(0.0)
            result = job.to_array(sources[0].audio, report) if output is None else None
            convert_files(job, outputs, overwrite, skip_existing, report)
            report(1.0)
        except _Cancelled as cancelled:
            raise cancelled.args[0] from None
        return result

    def stream(
        self, rate: int = 48000, *, speaker: str | Mapping[str, float] | None = None, pitch: str | float = "target"
    ) -> Stream:
        """For one talker's live audio at `rate`. The voice must be one of configs/live.yaml."""
        if not isinstance(self._model, TrainedModel):
            raise TimbrelError(f"{KNN} cannot run live. Train a voice that can, with configs/live.yaml.")
        return Stream(self._model, rate, speaker, pitch)

    def _pipeline(
        self,
        target: "Place | Converter | None",
        speaker: str | Mapping[str, float] | None,
        references: Sequence[Found] | None,
        retrieval: float | None,
        options: Mapping[str, Any],
    ) -> Pipeline:
        """To a `target` of `map`, or without one to the `speaker` or the `references`."""
        model = self._model
        if target is None and references is not None:
            synthesizer = self._imitating([one.audio for one in references], retrieval)
        elif target is None or (isinstance(target, str) and nfc(target) in self.speakers):
            synthesizer = model.as_speakers(speaker if target is None else target, retrieval)
        elif isinstance(target, Converter) or user_path(target).exists():
            other = target if isinstance(target, Converter) else Converter(target, device=self._device)
            if len(other.speakers) != 1:
                raise TimbrelError(
                    f"A further voice in --map must have one speaker, but {target} has {len(other.speakers)}."
                )
            model, synthesizer = other._model, other._model.as_speakers(None, retrieval)
        else:
            raise TimbrelError(
                f"--map: '{target}' is no speaker of this voice, and no other voice's file or run. "
                + name_choices(os.fspath(target), self.speakers)
            )
        return Pipeline(model.extractor, synthesizer, **options)

    def _imitating(self, references: Sequence[Any], retrieval: float | None) -> Synthesizer:
        self._model.check_takes_references()
        key = [*map(fingerprint, references), retrieval]
        if self._last is None or self._last[0] != key:
            self._last = key, self._model.as_references(References(references, self._model.extractor), retrieval)
        return self._last[1]

    def _tell_limits(self, gives_pitch: bool, rate: int, is_mixed: bool) -> None:
        own = self._model.extractor.spectrum.sample_rate
        if gives_pitch and not self._model.follows_pitch:
            log.warning("This voice cannot follow a given pitch: that takes a decoder with pitch in prosody_inputs.")
        is_chosen = rate == self._model.rate != own  # as the least that holds it all
        if not is_mixed and (rate > own or (self._model.top_hz < _FULL_BAND * rate / 2 and not is_chosen)):
            log.warning(
                f"The output is only upsampled to {rate} Hz: this voice has nothing above "
                f"{self._model.top_hz / 1000:.0f} kHz. For more, train `voice` on recordings that have more."
            )


class _Cancelled(BaseException):
    """Carries the callback's exception past the handlers that would take it for one file's failure."""


def _shielded(progress: Progress | None) -> Progress:
    def report(share: float) -> None:
        try:
            if progress is not None:
                progress(share)
        except Exception as error:
            raise _Cancelled(error) from error

    return report


def _check_choices(**given: tuple[str, ...]) -> None:
    for name, (value, *first, last) in given.items():
        if value not in (*first, last):
            raise TimbrelError(f"{name} is {', '.join(first)} or {last}, and not {value!r}.")


def _checked_rate(rate: object) -> int | None:
    if rate is not None and not (isinstance(rate, Integral) and LOWEST_RATE <= int(rate) <= HIGHEST_RATE):
        raise TimbrelError(f"rate is in Hz, from {LOWEST_RATE} to {HIGHEST_RATE}, such as 48000, and not {rate!r}.")
    return None if rate is None else int(rate)
