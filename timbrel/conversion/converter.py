"""From a recording to the same words and F0 contour in another voice."""

import operator
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from model.voice_file import open_voice
from timbrel.conversion.analysis.sources import fingerprint
from timbrel.conversion.files import Sources, convert_files, expand, plan_outputs
from timbrel.conversion.models.knn import NAME as KNN
from timbrel.conversion.models.knn import NearestModel
from timbrel.conversion.models.references import References
from timbrel.conversion.models.retrieval import checked_ratio
from timbrel.conversion.models.trained import TrainedModel
from timbrel.conversion.pipeline import Pipeline, Synthesizer
from util.audio.writer import HIGHEST_RATE, LOWEST_RATE
from util.devices import choose_device
from util.errors import TimbrelError
from util.files import user_path
from util.log import log

_MOST_SEMITONES = 48
_FULL_BAND = 0.7  # of the output's; lossy codecs and resamplers cut about there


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
        mode: Literal["speech", "song"] = "speech",
        retrieval: float | None = None,
        rate: int | None = None,
        format: str | None = None,
        overwrite: bool = False,
        seed: int = 0,
    ) -> tuple[np.ndarray, int] | None:
        """Write `source` in the target's voice to `output`, or without one return (float32 samples, rate).

        `source` and `reference` are each a file, a folder, a glob or (samples, rate), or a list of those.
        The target is a `speaker`, a blend such as {"anna": 3, "ben": 1}, or the voice in `reference`.
        `pitch` is "target" for the target's range, "keep", or a number of semitones.
        In the `mode` "song", "target" moves it by whole octaves, so that the melody stays.
        `retrieval`, from 0 to 1, mixes in the target's nearest frames. By default it is as in the voice's config.
        `format` is the extension of the files in a folder. Another `seed` gives another take.
        """
        sources, references = expand(source), None if reference is None else expand(reference)
        semitones, rate, retrieval = _semitones(pitch), _checked_rate(rate), checked_ratio(retrieval)
        if mode not in ("speech", "song"):
            raise TimbrelError(f"mode is speech or song, and not {mode!r}.")
        if output is None and len(sources) > 1:
            raise TimbrelError(f"{len(sources)} sources need an output folder.")
        outputs = (
            {} if output is None else plan_outputs(sources, os.fspath(output), format, overwrite, references or ())
        )
        model = self._model
        if references is None:
            synthesizer = model.as_speakers(speaker, retrieval)
        elif speaker is None:
            synthesizer = self._imitating([one.audio for one in references], retrieval)
        else:
            raise TimbrelError("Name the target with either --speaker or --reference, and not with both.")
        rate = rate or (model.rate if model.rate != model.extractor.spectrum.sample_rate else None)
        self._tell_limits(0 if mode == "song" else semitones, rate)
        extractor = model.extractor.for_singing() if mode == "song" else model.extractor
        pipeline = Pipeline(extractor, synthesizer, semitones, rate, operator.index(seed), mode == "song")
        if output is not None:
            convert_files(pipeline, outputs, overwrite)
            return None
        audio = pipeline.to_audio(model.extractor.open_any(sources[0].audio))
        return audio.samples, audio.rate

    def _imitating(self, references: Sequence[Any], retrieval: float | None) -> Synthesizer:
        self._model.check_takes_references()
        key = [*map(fingerprint, references), retrieval]
        if self._last is None or self._last[0] != key:
            self._last = key, self._model.as_references(References(references, self._model.extractor), retrieval)
        return self._last[1]

    def _tell_limits(self, semitones: float | None, rate: int | None) -> None:
        own = self._model.extractor.spectrum.sample_rate
        if semitones is not None and not self._model.follows_pitch:
            log.warning("This voice cannot follow a given pitch: that takes a decoder with pitch in prosody_inputs.")
        is_chosen = rate == self._model.rate != own  # as the least that holds it all
        if (rate or own) > own or (self._model.top_hz < _FULL_BAND * (rate or own) / 2 and not is_chosen):
            log.warning(
                f"The output is only upsampled to {rate or own} Hz: this voice has nothing above "
                f"{self._model.top_hz / 1000:.0f} kHz. For more, train `voice` on recordings that have more."
            )


def _semitones(pitch: object) -> float | None:
    if isinstance(pitch, str) and pitch in ("target", "keep"):
        return None if pitch == "target" else 0.0
    with suppress(ValueError):
        pitch = float(pitch) if isinstance(pitch, str) else pitch
    if not isinstance(pitch, Real) or not abs(float(pitch)) <= _MOST_SEMITONES:
        raise TimbrelError(
            f"pitch is target, keep, or up to {_MOST_SEMITONES} semitones such as -5, and not {pitch!r}."
        )
    return float(pitch)


def _checked_rate(rate: object) -> int | None:
    if rate is not None and not (isinstance(rate, Integral) and LOWEST_RATE <= int(rate) <= HIGHEST_RATE):
        raise TimbrelError(f"rate is in Hz, from {LOWEST_RATE} to {HIGHEST_RATE}, such as 48000, and not {rate!r}.")
    return None if rate is None else int(rate)
