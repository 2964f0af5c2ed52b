"""A run's data where an EasyVC config names it."""

from dataclasses import replace

import torch

from dataset.recordings import Recording
from dataset.split_record import Resumed
from dataset.splits import Split
from dataset.statistics import pitch_ranges
from model.content.easyvc import EasyVCContentSettings
from model.speaker.easyvc import EasyVCSpeakerSettings
from model.speaker.table import TableSettings
from model.voice import Statistics
from timbrel.easyvc.corpus import DumpCorpus, prepare_dumped
from timbrel.easyvc.dump import Dump
from timbrel.easyvc.features import Gatherer
from timbrel.easyvc.metadata import read_metadata
from timbrel.easyvc.settings import EasyVCSettings
from timbrel.training.config.settings import RunSettings
from util.errors import TimbrelError
from util.log import log

_NEED_PREPARATION = ("split", "valid_sets", "sources", "perturbation")


def listed_recordings(settings: RunSettings) -> list[Recording]:
    """List the recordings of train_meta and dev_meta."""
    content, easyvc = settings.content, settings.easyvc
    assert easyvc is not None and isinstance(settings.data, str)
    recordings = read_metadata(settings.data, easyvc)
    if isinstance(content, EasyVCContentSettings):
        _check_dump(settings, content, _dumps(settings, easyvc)["train"], recordings)
        return recordings
    trained = {one.speaker for one in recordings if one.split == "train"}
    if not any(one.split == "valid" and one.speaker in trained for one in recordings):
        log.warning("dev_meta has none of the training speakers, so the `split` settings divide train_meta instead.")
        recordings = [replace(one, split=None) for one in recordings if one.split == "train"]
    return recordings


def with_available_speaker_encoder(settings: RunSettings, were_learnt: bool = False) -> RunSettings:
    """Use learnt speaker embeddings in place of dumped ones if the dump has none, or a checkpoint's `were_learnt`."""
    speaker, content, easyvc = settings.speaker, settings.content, settings.easyvc
    if not isinstance(speaker, EasyVCSpeakerSettings):
        return settings
    if were_learnt:
        reason = "the checkpoint does not use its embeddings"
    elif easyvc is None or not isinstance(content, EasyVCContentSettings):
        reason = "no dump is read beside a content encoder of Timbrel's own"
    elif not (folder := _dumps(settings, easyvc)["train"].folder / speaker.name).is_dir():
        reason = f"there is no {folder}"
    else:
        log.warning(
            f"Timbrel lacks the speaker encoder {speaker.name}, so this model will convert only to the speakers of "
            "the metadata, and to dumped items."
        )
        return settings
    log.warning(
        f"Timbrel lacks the speaker encoder {speaker.name}, and {reason}. In its place comes a learnt "
        "embedding for each training speaker, who are then the only targets. With one of Timbrel's content encoders, "
        "speaker.type=ge2e or ecapa gives zero-shot conversion."
    )
    return settings.model_copy(update={"speaker": TableSettings(dim=speaker.dim)})


def prepare_dump(
    settings: RunSettings, recordings: list[Recording], device: torch.device, resumed: Resumed | None
) -> DumpCorpus:
    assert settings.easyvc is not None
    wanted = ["content", "mel", *(["prosody"] if settings.prosody_inputs else [])]
    if "wave" in settings.trainer_class.features or settings.model_metrics:
        wanted.append("wave")
    gatherer = Gatherer(settings, settings.easyvc, settings.dump_dir, wanted, device)
    kept = None if resumed is None else resumed.speakers
    return prepare_dumped(recordings, _dumps(settings, settings.easyvc), gatherer, settings, kept)


def with_dumped_statistics(statistics: Statistics, corpus: DumpCorpus) -> Statistics:
    """Add the dump's speaker embeddings, and the pitch ranges of the speakers whom only validation has."""
    validated = pitch_ranges(replace(corpus, items={"train": corpus.items["valid"]}))
    ranges = tuple(own or other for own, other in zip(statistics.pitch_ranges, validated, strict=True))
    return statistics.model_copy(update={"pitch_ranges": ranges, "speaker_vectors": corpus.speaker_vectors})


def _dumps(settings: RunSettings, easyvc: EasyVCSettings) -> dict[Split, Dump]:
    return {
        "train": Dump.of(settings.dump_dir, easyvc, easyvc.train_set),
        "valid": Dump.of(settings.dump_dir, easyvc, easyvc.dev_set),
    }


def _check_dump(settings: RunSettings, content: EasyVCContentSettings, dump: Dump, recordings: list[Recording]) -> None:
    for key in _NEED_PREPARATION:
        if getattr(settings, key) != RunSettings.model_fields[key].get_default(call_default_factory=True):
            raise TimbrelError(
                f"Bad setting {key}: with {content.name}, train_meta and dev_meta are all the data. "
                f"Leave it out, or choose another encoder. {content.nearest}"
            )
    if settings.speaker.takes_references:
        raise TimbrelError(
            f"Bad setting speaker.type: {settings.speaker.type} cannot be joined to a dump of {content.name}. "
            f"Leave it out, or choose another content encoder too. {content.nearest}"
        )
    if content.is_computable:
        return
    if not any(dump.find(content.name, one) for one in recordings if one.split == "train"):
        raise TimbrelError(
            f"Timbrel lacks the encoder {content.name}, and {dump.folder / content.name} holds none of the items. "
            f"Dump them with EasyVC, set dump_dir, or choose another encoder. {content.nearest}"
        )
    log.warning(
        f"Timbrel lacks the encoder {content.name}, so this model will convert dumped items only. "
        f"To convert any audio, train with another. {content.nearest}"
    )
