"""Filling the store with the features that it lacks, on all cores or GPUs."""

import math
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import torch

from dataset.cache.folders import bytes_in, size_text
from dataset.cache.store import FeatureStore
from dataset.corpus import Corpus
from dataset.extractors import Extractors, extract_each
from dataset.prepare.checks import Segment
from util.audio.reader import OpenFile
from util.errors import TimbrelError, is_out_of_memory
from util.log import log, with_progress
from util.process.workers import cores, in_workers

_SECONDS_FOR_A_WORKER = 120  # of audio; less than this is extracted in the time that a worker takes to start
_WORKERS_FOR_A_GPU = 4  # with only one, the GPU would wait while it computes F0 and mels on the CPU
_SEGMENTS_FOR_A_GPU_BATCH = 16  # a CPU gains less from batches than their padding costs
_BYTES_FOR_A_WORKER = 2_000_000_000  # a process with torch and a base-sized encoder takes about half
_BYTES_FOR_A_FILE = 2200  # its header, and half a block of the disk
EXTRACTING = "Extracting features"


@dataclass(frozen=True)
class FeatureExtraction:
    """Fills a store, in this process if there is little to do, and otherwise in workers on `devices`."""

    store: FeatureStore
    extractors: Extractors  # this process's
    build: Callable[[torch.device], Extractors]  # a worker's; it must be picklable
    devices: Sequence[torch.device]

    def empty_corpus(self) -> Corpus:
        content, perturbation = self.extractors.content, self.extractors.perturbation
        splice = perturbation.splice if perturbation else None
        return Corpus(
            (), {}, self.store, self.extractors.spectrum, content.clock, content.dim, [], splice_seconds=splice
        )

    def fill(self, segments: Sequence[Segment]) -> set[str]:
        """Extract and store what the segments lack, and return the keys of those that lacked anything."""
        lacking = {segment: names for segment in segments if (names := self.store.missing(segment.key))}
        if not lacking:
            return set()
        in_order, seconds = sorted(lacking, key=lambda one: (one.path, one.start)), sum(one.seconds for one in lacking)
        size = 1 if self.devices[0].type == "cpu" else _SEGMENTS_FOR_A_GPU_BATCH
        tasks = [tuple(in_order[first : first + size]) for first in range(0, len(in_order), size)]
        self._check_room(lacking, seconds)
        if seconds < _SECONDS_FOR_A_WORKER:
            with closing(_Worker(self.store, lambda _: self.extractors, self.devices[0])) as here:
                for task in with_progress(tasks, EXTRACTING):
                    here(task)
        else:
            works = [_Worker(self.store, self.build, device) for device in self._worker_devices(seconds)]
            for _ in in_workers(works, tasks, EXTRACTING, _files_of):
                pass
        return {segment.key for segment in lacking}

    def _worker_devices(self, seconds: float) -> list[torch.device]:
        """Return a device for each worker. Their number is limited by the cores, the memory and the work."""
        count = min(cores(), math.ceil(seconds / _SECONDS_FOR_A_WORKER))
        with suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
            count = min(count, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // _BYTES_FOR_A_WORKER)
        with suppress(ValueError, OSError):  # a container's limit
            count = min(count, int(Path("/sys/fs/cgroup/memory.max").read_text()) // _BYTES_FOR_A_WORKER)
        if self.devices[0].type != "cpu":
            count = min(count, _WORKERS_FOR_A_GPU * len(self.devices))
        return list(islice(cycle(self.devices), max(count, 1)))

    def _check_room(self, lacking: Mapping[Segment, Sequence[str]], seconds: float) -> None:
        rates, root = self.extractors.bytes_per_second(), self.store.root
        needed = sum(one.seconds * rates[name] + _BYTES_FOR_A_FILE for one, names in lacking.items() for name in names)
        free = shutil.disk_usage(root).free
        if needed > free:
            raise TimbrelError(
                f"The features need about {size_text(needed)} in {root}, where {size_text(free)} are free.",
                "Set dump_dir to a larger disk, or make room: `timbrel cache --prune` clears what is unused of the "
                f"{size_text(bytes_in(root))} there.",
                key="dump_dir",
            )
        log.info(
            f"Extracting features of {seconds / 60:.1f} minutes: about {size_text(needed)}, of {size_text(free)} free."
        )


class _Worker:
    """Extracts and stores the features of a batch of segments. It builds its extractors when it first needs them."""

    def __init__(self, store: FeatureStore, build: Callable[[torch.device], Extractors], device: torch.device) -> None:
        self._store, self._build, self._device, self._file = store, build, device, OpenFile()

    def __call__(self, segments: Sequence[Segment]) -> None:
        # A run that shares the cache may have come first.
        if not (lacking := {segment: names for segment in segments if (names := self._store.missing(segment.key))}):
            return
        audios, wanted = [one.read(self._file) for one in lacking], set().union(*lacking.values())
        extractors = {name: one for name, one in self._extractors.by_name.items() if name in wanted}
        try:
            extracted = extract_each(audios, extractors)
        except Exception as error:
            if is_out_of_memory(error):
                raise TimbrelError(
                    f"Out of memory on {_files_of(segments)}.",
                    "Set OMP_NUM_THREADS=1 for fewer workers, or ngpu=0 for the CPU.",
                    key="ngpu",
                ) from error
            error.add_note(f"This was in preparing {_files_of(segments)}.")
            raise
        for (segment, names), features in zip(lacking.items(), extracted, strict=True):
            self._store.write(segment.key, {name: features[name] for name in names})

    def close(self) -> None:
        self._file.close()

    @cached_property
    def _extractors(self) -> Extractors:
        return self._build(self._device)


def _files_of(segments: Sequence[Segment]) -> str:
    return " or ".join(dict.fromkeys(str(segment.path) for segment in segments))
