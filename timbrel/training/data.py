"""Joining a config to its recordings: finding them, extracting their features, and drawing batches."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from dataset import get_dataloader
from dataset.cache import cache_root
from dataset.corpora import folders_of, weights_of
from dataset.corpus import Corpus
from dataset.extraction import Extractors
from dataset.index.listings import ListingIndex
from dataset.layouts import find_recordings
from dataset.ledger import Resumed
from dataset.mixture import Mixture
from dataset.preparation import prepare_corpus
from dataset.recordings import Listing, Recording
from dataset.report import Report
from dataset.sampler import BucketSampler
from dataset.sources import find_sources
from dataset.statistics import mel_statistics, pitch_ranges, speaker_vectors
from model.voice import Statistics
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import Hardware
from timbrel.training.position import Position
from timbrel.training.settings import RunSettings
from util.batch import Batch
from util.errors import TimbrelError
from util.log import log


@dataclass(frozen=True)
class Recordings:
    data: Listing
    valid_sets: dict[str, list[Recording]]


def list_recordings(settings: RunSettings, trusts_index: bool = True) -> Recordings:
    if settings.data is None:
        log.info("No --data given: using the demo corpus, three voices of synthetic speech.")
    if settings.sources is not None:
        find_sources(settings.sources, ())  # a wrong path is refused before any features are extracted
    valid_sets = {name: find_recordings(Path(place)) for name, place in settings.valid_sets.items()}
    index = ListingIndex(folders_of(settings.data), cache_root(Path(settings.dump_dir)))
    return Recordings(index.listing(trusts_index), valid_sets)


def prepare_data(
    settings: RunSettings, recordings: Recordings, device: torch.device, resumed: Resumed | None = None
) -> Corpus:
    return prepare_and_report(settings, recordings, device, resumed, trusts_index=True)[0]


def prepare_and_report(
    settings: RunSettings,
    recordings: Recordings,
    device: torch.device,
    resumed: Resumed | None = None,
    report_path: Path | None = None,
    trusts_index: bool = False,
) -> tuple[Corpus, Report | None]:
    """With a GPU as `device`, the others that `ngpu` allows help."""
    wanted = max(settings.valid_previews, settings.valid_conversions if settings.judged_figures else 0)
    wanted *= settings.trainer_class.converts
    gpus = range(torch.cuda.device_count())[: None if settings.ngpu == "auto" else settings.ngpu]
    others = [torch.device("cuda", index) for index in gpus if device.type == "cuda" and index != (device.index or 0)]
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
        learns_voices=settings.trainer_class.output != "text",
    )


def build_extractors(settings: RunSettings, device: torch.device) -> Extractors:
    content, prosody = settings.content.build(device), settings.prosody.build(settings.spectrum)
    speaker = settings.speaker.build(device) if settings.speaker.takes_references else None
    return Extractors(content, prosody, settings.spectrum, speaker, settings.perturbation)


def measure(corpus: Corpus) -> Statistics:
    mean, deviation = mel_statistics(corpus)
    return Statistics(
        speakers=corpus.speakers,
        pitch_ranges=tuple(pitch_ranges(corpus)),
        content_dim=corpus.content_dim,
        mel_mean=tuple(mean.tolist()),
        mel_deviation=tuple(deviation.tolist()),
        speaker_vectors=tuple(tuple(vector.tolist()) for vector in speaker_vectors(corpus)),
    )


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
    position: Position,
    features: Collection[str],
    hardware: Hardware,
    ranks: Ranks,
) -> DataLoader[Batch]:
    """This process's batches from `position` on, without end."""
    return get_dataloader(
        corpus,
        corpus.items["train"],
        sampler.batches(position.epochs, position.step_in_epoch, range(ranks.rank, sampler.shares, ranks.size)),
        features,
        crop_frames=settings.crop_frames,
        for_training=True,
        num_workers=settings.num_workers,
        pin_memory=hardware.kind == "cuda",
    )
