"""From a command's arguments to a Plan. Quick checks come first, so that no mistake waits for feature extraction."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from dataset.ledger import Resumed
from dataset.statistics import content_units
from model.recognizer.stored import StoredEncoder
from timbrel.training.compiling import check_compiler
from timbrel.training.config import Config
from timbrel.training.data import Recordings
from timbrel.training.decoded_mel import with_decoded_mel
from timbrel.training.distributed.group import choose_backend
from timbrel.training.easyvc_data import list_recordings, measure, prepare_data, with_speakers_at_hand
from timbrel.training.hardware import Hardware
from timbrel.training.jury import check_judges
from timbrel.training.plan import Plan
from timbrel.training.resuming import tell_changes
from timbrel.training.run_folder import RunFolder
from timbrel.training.start import Start
from timbrel.training.transcripts import check_sources, check_transcripts, choose_alphabet
from timbrel.training.versions import current_versions
from util.errors import name_few
from util.log import log


@dataclass(frozen=True)
class Draft:
    """A run that has passed the quick checks."""

    config: Config
    start: Start | None
    hardware: Hardware
    recordings: Recordings
    encoder: StoredEncoder | None  # held, since its file may move or change before the run has its copy

    @classmethod
    def checked(cls, config: Config, start: Start | None, hardware: Hardware) -> "Draft":
        settings = config.settings
        for notice in config.notices:
            log.warning(notice)
        recordings = list_recordings(settings)
        settings = with_speakers_at_hand(settings, start is not None and start.config["speaker"]["type"] == "table")
        if start is not None:
            settings = start.with_same_encoder(settings)
        settings = settings.pinned()
        if start is not None:
            start.check_settings(settings)
            start.check_speakers({recording.speaker for recording in recordings.data.recordings})
        if hardware.processes > 1:
            choose_backend(settings.distributed, hardware.kind)
        check_judges(settings)
        check_sources(settings, recordings, start)
        if settings.compile:
            check_compiler(hardware.current_device())
        return cls(replace(config, settings=settings), start, hardware, recordings, settings.own_encoder())

    def prepared(self, folder: RunFolder, is_compared: bool) -> Plan:
        settings, start, resumed = self.config.settings, self.start, None
        if self.encoder is not None:
            settings = settings.with_encoder_in(self.encoder.copy_into(folder.path))
        if start is not None and start.resumes:
            resumed = Resumed(
                start.statistics.own_speakers, None if start.changes(settings, ["split"]) else start.ledger
            )
        corpus = prepare_data(settings, self.recordings, self.hardware.current_device(), resumed)
        if settings.mel_from is not None:
            corpus = with_decoded_mel(corpus, Path(settings.mel_from), self.hardware.current_device())
        torch.cuda.empty_cache()  # the encoder's memory goes back before training wants it
        if not corpus.items["valid"]:
            log.warning("No recording can be held out, so validation uses training items and will flatter the model.")
        if start is not None and start.resumes:
            start.check_speakers(corpus.speakers)
            tell_changes(start, settings, corpus, self.hardware)
            statistics = start.statistics
        else:
            statistics = measure(corpus).model_copy(update={"alphabet": choose_alphabet(settings, corpus, start)})
            if settings.content_units is not None:
                if start is not None and not start.changes(settings, ["content", "content_units"]):
                    units = start.statistics.units  # which the weights know
                else:
                    units = content_units(corpus, settings.content_units)
                statistics = statistics.model_copy(update={"units": units})
            if start is not None and settings.keep_speakers and settings.trainer_class.output != "text":
                if statistics.speaker_vectors and start.changes(settings, ["speaker"]):
                    log.info("The checkpoint's speakers are not kept, since they have no vectors of this encoder.")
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
