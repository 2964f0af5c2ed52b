"""The start of a run on a large prepared corpus, and the memory of its loader worker.

Preparing so many recordings would take days. So the recordings are empty files, their features are links to those of
real ones, and the index is written directly. From the command on, the run is a real one.
"""

import os
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.harness.job import Job
from benchmarks.harness.runs import training
from benchmarks.harness.table import heading, row
from dataset.cache.folders import digest_of, entry_name, entry_path
from dataset.corpus import Corpus, Item, Selection
from dataset.prepare.index import ItemIndex, ListingIndex
from dataset.recordings import Listing, Recording
from dataset.splits import SplitSettings

_CONFIG, _ITEMS_A_SPEAKER, _STEPS = "fastspeech2", 500, 100
_TEXT = "A transcript of about the usual length, which has the number {} to set it apart from the others."


def run(job: Job) -> None:
    real = job.prepared(job.settings(_CONFIG))
    heading("A large prepared corpus.", "Items", "Seconds to the first step", "Training process, GB", "Worker, GB")
    for count in (job.items // 100, job.items):
        data = job.folder / f"corpus_{count}"
        _pretend_prepared(data, count, real, job.settings(_CONFIG).split)
        with training(_CONFIG, data, job.folder / f"run_{count}", job.words("num_workers=1"), _STEPS) as watched:
            trainer = psutil.Process(watched.process.pid)
            worker = max(child.memory_info().rss for child in trainer.children())
            row(count, watched.seconds_to_first_step, trainer.memory_info().rss / 1e9, worker / 1e9)


def _pretend_prepared(data: Path, count: int, real: Corpus, split: SplitSettings) -> None:
    store, models, items = real.store, real.items["train"], []
    folders = [store.root / name for name in store.folders]
    for folder in folders:
        for start in range(256):
            entry_path(folder, f"{start:02x}", "").parent.mkdir(exist_ok=True)
    for number in range(count):
        speaker, model, key = number // _ITEMS_A_SPEAKER, models[number % len(models)], digest_of([count, number])[:32]
        name = f"{speaker:05}/{number:07}.wav"
        if number % _ITEMS_A_SPEAKER == 0:
            (data / name).parent.mkdir(parents=True)
        (data / name).touch(exist_ok=False)
        for folder in folders:
            os.link(entry_name(folder, model.audio_hash, ".npy"), entry_name(folder, key, ".npy"))
        recording = Recording(data / name, name, f"{speaker:05}", _TEXT.format(number))
        items.append(replace(model, recording=recording, audio_hash=key, speaker=speaker, cut_from=None))
    listing = ListingIndex([data], store.root).keep(Listing([item.recording for item in items]))
    ItemIndex(listing, split, store, resumed=None).keep(_divided(items))


def _divided(items: list[Item]) -> Selection:
    speakers = tuple(sorted({item.recording.speaker for item in items}))
    train = [item for number, item in enumerate(items) if number % 20 < 18]
    return Selection(speakers, {"train": train, "valid": items[18::20], "test": items[19::20]}, {})
