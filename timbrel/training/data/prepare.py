"""Joining a config to its recordings: finding them, extracting their features, and drawing batches."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from dataset import get_dataloader
from dataset.cache.folders import cache_root
from dataset.corpora import find_sources, folders_of, weights_of
from dataset.corpus import Corpus
from dataset.extractors import Extractors
from dataset.layouts import find_recordings
from dataset.prepare.index import ListingIndex
from dataset.prepare.preparation import prepare_corpus
from dataset.prepare.report import Report
from dataset.recordings import Listing, Recording
from dataset.sampler import BucketSampler, Mixture
from dataset.split_record import Resumed
from dataset.statistics import mel_statistics, pitch_ranges, speaker_vectors
from model.content.easyvc import EasyVCContentSettings
from model.voice import Statistics
from timbrel.easyvc.corpus import DumpCorpus
from timbrel.training.config.loading import Config
from timbrel.training.config.settings import RunSettings
from timbrel.training.data import easyvc
from timbrel.training.data.other_speakers import without_other_speakers
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import Hardware
from timbrel.training.progress import TrainingProgress
from util.batch import Batch
from util.devices import usable_gpus
from util.errors import TimbrelError
from util.log import log, silenced


@dataclass(frozen=True)
class Recordings:
    """The listed recordings of a run's data and of its named validation sets."""

    data: Listing
    valid_sets: dict[str, list[Recording]]

    def all_by(self, speaker: str) -> "Recordings":
        """Return these recordings with all of them attributed to one speaker."""

        def named(recordings: list[Recording]) -> list[Recording]:
            return [one if one.speaker == speaker else replace(one, speaker=speaker) for one in recordings]

        stamp = self.data.stamp and self.data.stamp + speaker
        data = replace(self.data, recordings=named(self.data.recordings), stamp=stamp)
        return Recordings(data, {name: named(some) for name, some in self.valid_sets.items()})


def list_recordings(settings: RunSettings, trusts_index: bool = True) -> Recordings:
    """List the recordings that the settings name, from the cached index where that is trusted and current."""
    if settings.easyvc is not None and isinstance(settings.data, str):
        listed = Recordings(Listing(easyvc.listed_recordings(settings)), _valid_sets(settings))
        return listed.all_by(listed.data.recordings[0].speaker) if settings.single_speaker is True else listed
    if isinstance(content := settings.content, EasyVCContentSettings):
        raise TimbrelError(
            f"{content.name} goes with the train_meta and dev_meta of an EasyVC config.",
            f"Set those and leave out --data, or choose another encoder. {content.nearest}",
            key="content.type",
        )
    if settings.data is None:
        log.info("No --data given: using the demo corpus, three voices of synthetic speech.")
    if settings.sources is not None:
        find_sources(settings.sources, ())  # a wrong path is refused before any features are extracted
    valid_sets = _valid_sets(settings)
    index = ListingIndex(folders_of(settings.data), cache_root(Path(settings.dump_dir)), settings.merges_speakers)
    recordings = Recordings(index.listing(trusts_index), valid_sets)
    speakers = {one.speaker for one in recordings.data.recordings}
    return recordings.all_by(*speakers) if settings.merges_speakers and len(speakers) == 1 else recordings


def _valid_sets(settings: RunSettings) -> dict[str, list[Recording]]:
    return {name: find_recordings(Path(place)) for name, place in settings.valid_sets.items()}


def prepare_data(
    settings: RunSettings, recordings: Recordings, device: torch.device, resumed: Resumed | None = None
) -> Corpus:
    if isinstance(settings.content, EasyVCContentSettings):
        return easyvc.prepare_dump(settings, recordings.data.recordings, device, resumed)
    return prepare_and_report(settings, recordings, device, resumed, trusts_index=True)[0]


def prepare_only(config: Config, device: torch.device, report_path: Path | None = None) -> Report | None:
    """Prepare what a run would, and return the verdicts. An EasyVC dump gets none, only warnings."""
    for notice in config.notices:
        log.warning(notice)
    recordings = list_recordings(config.settings, trusts_index=False)
    settings = easyvc.with_available_speaker_encoder(config.settings)
    if not isinstance(settings.content, EasyVCContentSettings):
        return prepare_and_report(settings, recordings, device, report_path=report_path)[1]
    if report_path is not None:
        raise TimbrelError(f"A run on {settings.content.name} has no verdicts to write. Leave out -o.")
    prepare_data(settings, recordings, device)
    return None


def prepare_and_report(
    settings: RunSettings,
    recordings: Recordings,
    device: torch.device,
    resumed: Resumed | None = None,
    report_path: Path | None = None,
    trusts_index: bool = False,
) -> tuple[Corpus, Report | None]:
    """Check the recordings and cache their features. If `device` is a GPU, the others that `ngpu` allows help."""
    wanted = max(settings.valid_previews, settings.valid_conversions if settings.model_metrics else 0)
    wanted *= settings.task.has_targets
    with silenced():  # choosing the hardware has told of one that does not work
        gpus = usable_gpus(None if settings.ngpu == "auto" else settings.ngpu) if device.type == "cuda" else 0
    others = [torch.device("cuda", index) for index in range(gpus) if index != (device.index or 0)]
    return prepare_corpus(
        recordings.data,
        Path(settings.dump_dir),
        partial(build_extractors, settings.pinned()),
        [device, *others],
        settings.split,
        lambda speakers: find_sources(settings.sources, speakers)[:wanted],
        recordings.valid_sets,
        resumed,
        report_path,
        trusts_index,
        learns_voices=settings.task.learns_voices,
        screen=without_other_speakers if settings.skip_other_speakers and settings.task.has_targets else None,
    )


def build_extractors(settings: RunSettings, device: torch.device) -> Extractors:
    content, prosody = settings.content.build(device), settings.prosody.build(settings.spectrum)
    speaker = settings.speaker.build(device) if settings.speaker.takes_references else None
    live = settings.live_content.build(device) if settings.live_content else None
    return Extractors(content, prosody, settings.spectrum, speaker, settings.perturbation, live)


def measure(corpus: Corpus) -> Statistics:
    """Measure the speakers' pitch ranges and embeddings, and the mean and deviation of the mel spectrograms."""
    mean, deviation = mel_statistics(corpus)
    statistics = Statistics(
        speakers=corpus.speakers,
        pitch_ranges=tuple(pitch_ranges(corpus)),
        content_dim=corpus.content_dim,
        mel_mean=tuple(mean.tolist()),
        mel_deviation=tuple(deviation.tolist()),
        speaker_vectors=tuple(tuple(vector.tolist()) for vector in speaker_vectors(corpus)),
    )
    return easyvc.with_dumped_statistics(statistics, corpus) if isinstance(corpus, DumpCorpus) else statistics


def training_sampler(settings: RunSettings, corpus: Corpus, processes: int) -> BucketSampler:
    items, weights = corpus.items["train"], weights_of(settings.data)
    lengths = [item.frames for item in items]
    longest = min(max(lengths), settings.crop_frames or max(lengths))
    if settings.batch_frames is not None and settings.batch_frames < longest:
        raise TimbrelError(
            f"Bad setting batch_frames: the longest item alone has {longest} frames, more than "
            f"{settings.batch_frames}. Raise it, or set crop_frames to no more than it."
        )
    present = {item.recording.corpus for item in items}
    for index, folder in enumerate(folders_of(settings.data)):
        if index not in present:
            log.warning(f"Nothing in {folder} is trained on.")
    return BucketSampler(
        lengths,
        settings.batch_limit,
        processes * settings.accumulate,
        settings.seed,
        crop_frames=settings.crop_frames,
        first_epoch=settings.first_epoch,
        mixture=Mixture(items, weights, settings.balance_speakers) if weights or settings.balance_speakers else None,
    )


def training_loader(
    settings: RunSettings,
    corpus: Corpus,
    sampler: BucketSampler,
    progress: TrainingProgress,
    features: Collection[str],
    hardware: Hardware,
    ranks: Ranks,
) -> DataLoader[Batch]:
    """Return an endless loader of this process's batches, from `progress` on."""
    return get_dataloader(
        corpus,
        corpus.items["train"],
        sampler.batches(progress.epochs, progress.step_in_epoch, range(ranks.rank, sampler.shares, ranks.size)),
        features,
        crop_frames=settings.crop_frames,
        for_training=True,
        num_workers=settings.num_workers,
        pin_memory=hardware.kind == "cuda",
    )
