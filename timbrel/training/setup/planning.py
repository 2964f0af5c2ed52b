"""Making a run's Plan. The quick checks come first, so that no mistake waits for feature extraction."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from dataset.corpus import Corpus
from dataset.layouts.tables import trained_on
from dataset.split_record import Resumed
from dataset.statistics import content_statistics, content_units
from model.base import base_statistics, misfits
from model.content.causal import CausalContentSettings
from model.content.huggingface import WhisperSettings
from model.content.stored import StoredEncoder
from model.files.bases import shipped_bases
from model.recognizer.settings import RecognizerSettings
from model.stored import StoredModel
from model.voice import Statistics
from timbrel.training.checkpoints.resume import ResumePoint, log_changes
from timbrel.training.config.loading import Config
from timbrel.training.config.settings import RunSettings
from timbrel.training.data.easyvc import with_available_speaker_encoder
from timbrel.training.data.predicted_mel import with_predicted_mel
from timbrel.training.data.prepare import Recordings, list_recordings, measure, prepare_data
from timbrel.training.distributed.group import choose_backend
from timbrel.training.hardware import Hardware, check_compiler
from timbrel.training.setup.plan import Plan
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.setup.transcripts import check_sources, with_alphabet
from timbrel.training.setup.versions import current_versions
from timbrel.training.validation.metrics import load_evaluation_models
from util.errors import TimbrelError, name_few
from util.log import log


@dataclass(frozen=True)
class CheckedRun:
    """A run whose settings, recordings and starting weights fit together, before any features are extracted."""

    config: Config
    start: ResumePoint | None
    hardware: Hardware
    recordings: Recordings
    encoder: StoredEncoder | None  # read now, since its file may change before the run has copied it
    base: StoredModel | None
    recognizer: RecognizerSettings | None  # of a run that learns from transcripts

    @classmethod
    def checked(cls, config: Config, start: ResumePoint | None, hardware: Hardware) -> "CheckedRun":
        """List the recordings, pin the encoders, and check that the checkpoint or base fits the settings."""
        settings = config.settings
        for notice in config.notices:
            log.warning(notice)
        if start is not None:
            settings = start.with_same_speakers(settings)
            if settings.single_speaker != config.settings.single_speaker:
                log.warning("Ignoring single_speaker: a resumed run keeps its speakers. Start afresh to regroup them.")
        with trained_on(start.statistics.own_speakers if start is not None and start.resumes else ()):
            recordings = list_recordings(settings)
        if start is not None and (name := start.name_for_all(settings, recordings.data.recordings)):
            recordings = recordings.all_by(name)
        settings = with_available_speaker_encoder(
            settings, start is not None and start.config["speaker"]["type"] == "table"
        )
        if start is not None:
            settings = start.with_same_encoder(settings)
        settings = settings.pinned()
        if start is not None:
            if settings.base is not None and config.sets("base") and not start.resumes:
                log.warning(f"Ignoring base: the weights come from {start.path}.")
            settings = settings.model_copy(update={"base": start.config["base"]})
            start.check_settings(settings)
            start.check_speakers({recording.speaker for recording in recordings.data.recordings})
        if hardware.processes > 1:
            choose_backend(settings.distributed, hardware.kind)
        load_evaluation_models(settings)
        recognizer = params if isinstance(params := settings.decoder_settings(), RecognizerSettings) else None
        if recognizer is not None:
            check_sources(settings, recognizer, recordings, start)
        if settings.compile:
            check_compiler(hardware.current_device())
        base = None if start is not None else _fitting_base(replace(config, settings=settings))
        config = replace(config, settings=settings if start or base else settings.model_copy(update={"base": None}))
        return cls(config, start, hardware, recordings, settings.own_encoder(), base, recognizer)

    def prepared(self, folder: RunFolder, is_compared: bool) -> Plan:
        """Extract the features that are not yet cached, and settle the model's statistics."""
        settings, start, resumed = self.config.settings, self.start, None
        if self.encoder is not None:
            settings = settings.with_encoder_in(self.encoder.copy_into(folder.path))
        if start is not None and start.resumes:
            resumed = Resumed(
                start.statistics.own_speakers, None if start.changes(settings, ["split"]) else start.split_record
            )
        corpus = prepare_data(settings, self.recordings, self.hardware.encoder_device(), resumed)
        if settings.mel_from is not None:
            corpus = with_predicted_mel(corpus, Path(settings.mel_from), self.hardware.current_device())
        torch.cuda.empty_cache()  # the encoder's memory goes back before training wants it
        if not corpus.items["valid"]:
            log.warning("No recording can be held out, so validation uses training items and will flatter the model.")
        if start is not None and start.resumes:
            start.check_speakers(corpus.speakers)
            log_changes(start, settings, corpus, self.hardware)
            statistics = start.statistics
        else:
            statistics = _new_statistics(settings, corpus, start, self.base)
        if self.recognizer is not None:
            statistics = with_alphabet(statistics, settings, self.recognizer, corpus, start)
        config, versions = replace(self.config, settings=settings), current_versions(settings.trainer)
        return Plan(config, folder, folder.run_id(), start, self.hardware, corpus, statistics, versions, is_compared)


def _new_statistics(
    settings: RunSettings, corpus: Corpus, start: ResumePoint | None, base: StoredModel | None
) -> Statistics:
    """Measure the corpus for a run that does not resume. What its starting weights depend on stays as it was."""
    known = start.statistics if start is not None and not start.changes(settings, ["content"]) else None
    found: dict[str, object] = {}
    if isinstance(settings.content, WhisperSettings | CausalContentSettings):
        if known is None:
            mean, deviation = (tuple(one.tolist()) for one in content_statistics(corpus))
        else:
            mean, deviation = known.content_mean, known.content_deviation
        found |= {"content_mean": mean, "content_deviation": deviation}
    if settings.content_units is not None:
        is_known = start is not None and not start.changes(settings, ["content_units"])
        found["units"] = known.units if known and is_known else content_units(corpus, settings.content_units)
    statistics = measure(corpus).model_copy(update=found | (base_statistics(base) if base else {}))
    if start is not None and settings.keep_speakers and settings.task.learns_voices:
        if statistics.speaker_vectors and start.changes(settings, ["speaker"]):
            log.info("The checkpoint's speakers are not kept, since they have no embeddings by this encoder.")
        else:
            statistics = statistics.with_speakers_of(start.statistics)
    if statistics.inherited:
        log.info(
            f"Keeping {name_few(statistics.inherited)}, whom the data lacks: those voices will drift as the "
            "weights change. keep_speakers=false drops them."
        )
    return statistics


def _fitting_base(config: Config) -> StoredModel | None:
    """Open the run's base. A recipe's shipped base is left out if the model has been changed; any other must fit."""
    if (name := config.settings.base) is None:
        return None
    if not (differences := misfits(base := StoredModel.of_base(name), config.settings)):
        return base
    if name not in shipped_bases() or config.sets("base"):
        raise TimbrelError(
            f"The base {name} does not fit this config (base -> config):\n"
            + "".join(f"  {difference}\n" for difference in differences)
            + "Use the settings that it was trained with, or start from fresh weights with base=null."
        )
    log.warning(f"Leaving out the base {name}, which was trained with other settings: {'; '.join(differences)}.")
    return None
