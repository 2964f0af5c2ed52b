"""From a command's arguments to a Plan. Quick checks come first, so that no mistake waits for feature extraction."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from dataset.split_record import Resumed
from dataset.statistics import content_statistics, content_units
from model.base import Base
from model.content.causal import CausalContentSettings
from model.content.huggingface import WhisperSettings
from model.content.stored import StoredEncoder
from model.files.bases import shipped_bases
from timbrel.training.checkpoints.resume import ResumePoint, tell_changes
from timbrel.training.config.loading import Config
from timbrel.training.data.easyvc import with_speakers_at_hand
from timbrel.training.data.predicted_mel import with_predicted_mel
from timbrel.training.data.prepare import Recordings, list_recordings, measure, prepare_data
from timbrel.training.distributed.group import choose_backend
from timbrel.training.hardware import Hardware, check_compiler
from timbrel.training.setup.plan import Plan
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.setup.transcripts import check_sources, check_transcripts, choose_alphabet
from timbrel.training.setup.versions import current_versions
from timbrel.training.validation.metrics import load_evaluation_models
from util.errors import TimbrelError, name_few
from util.log import log


@dataclass(frozen=True)
class CheckedRun:
    """A run that has passed the quick checks."""

    config: Config
    start: ResumePoint | None
    hardware: Hardware
    recordings: Recordings
    encoder: StoredEncoder | None  # held, since its file may move or change before the run has its copy
    base: Base | None

    @classmethod
    def checked(cls, config: Config, start: ResumePoint | None, hardware: Hardware) -> "CheckedRun":
        settings = config.settings
        for notice in config.notices:
            log.warning(notice)
        if start is not None:
            settings = start.with_same_speakers(settings)
            if settings.single_speaker != config.settings.single_speaker:
                log.warning("Ignoring single_speaker: a resumed run keeps its speakers. Start afresh to regroup them.")
        recordings = list_recordings(settings)
        if start is not None and (name := start.name_for_all(settings, recordings.data.recordings)):
            recordings = recordings.all_by(name)
        settings = with_speakers_at_hand(settings, start is not None and start.config["speaker"]["type"] == "table")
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
        check_sources(settings, recordings, start)
        if settings.compile:
            check_compiler(hardware.current_device())
        base = None if start is not None else _fitting_base(replace(config, settings=settings))
        config = replace(config, settings=settings if start or base else settings.model_copy(update={"base": None}))
        return cls(config, start, hardware, recordings, settings.own_encoder(), base)

    def prepared(self, folder: RunFolder, is_compared: bool) -> Plan:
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
            tell_changes(start, settings, corpus, self.hardware)
            statistics = start.statistics
        else:
            statistics = measure(corpus).model_copy(update={"alphabet": choose_alphabet(settings, corpus, start)})
            if isinstance(settings.content, WhisperSettings | CausalContentSettings):
                mean, deviation = (tuple(one.tolist()) for one in content_statistics(corpus))
                if start is not None and not start.changes(settings, ["content"]):  # which the weights know
                    mean, deviation = start.statistics.content_mean, start.statistics.content_deviation
                statistics = statistics.model_copy(update={"content_mean": mean, "content_deviation": deviation})
            if settings.content_units is not None:
                if start is not None and not start.changes(settings, ["content", "content_units"]):
                    units = start.statistics.units  # which the weights know
                else:
                    units = content_units(corpus, settings.content_units)
                statistics = statistics.model_copy(update={"units": units})
            if self.base is not None:
                statistics = statistics.model_copy(update=self.base.known_statistics())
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
        check_transcripts(settings, corpus, statistics.alphabet, start)
        config, versions = replace(self.config, settings=settings), current_versions(settings.trainer)
        return Plan(config, folder, folder.run_id(), start, self.hardware, corpus, statistics, versions, is_compared)


def _fitting_base(config: Config) -> Base | None:
    """A recipe does without its shipped base where the model has been changed. One that was asked for must fit."""
    if (name := config.settings.base) is None:
        return None
    if not (misfits := (base := Base.named(name)).misfits(config.settings)):
        return base
    if name not in shipped_bases() or config.sets("base"):
        raise TimbrelError(
            f"The base {name} does not fit this config (base -> config):\n"
            + "".join(f"  {misfit}\n" for misfit in misfits)
            + "Use the settings that it was trained with, or start from fresh weights with base=null."
        )
    log.warning(f"Leaving out the base {name}, which was trained with other settings: {'; '.join(misfits)}.")
    return None
