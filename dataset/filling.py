"""Filling the store with the features that it lacks, on all cores or GPUs."""

import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import torch

from dataset.cache import bytes_in, size_text
from dataset.extraction import Extractors, extract_each
from dataset.store import FeatureStore
from dataset.verdicts import Piece
from dataset.working import room_for_encoders, worked_on
from util.audio import Audio, mix_down
from util.audio_reader import OpenFile
from util.errors import TimbrelError, is_out_of_memory
from util.log import log
from util.progress import with_progress

_SECONDS_FOR_A_WORKER = 120  # of audio; less is done before a worker has loaded its encoder
_WORKERS_FOR_A_GPU = 4  # pitch and spectra are made on the CPU, which one worker would keep the GPU waiting for
_PIECES_FOR_A_GPU_BATCH = 16  # a CPU gains less from batches than their padding costs
_BYTES_FOR_A_FILE = 2200  # its header, and half a block of the disk
_DOING = "Extracting features"


@dataclass(frozen=True)
class Filler:
    store: FeatureStore
    extractors: Extractors  # this process's
    build: Callable[[torch.device], Extractors]  # a worker's; it must be picklable
    devices: Sequence[torch.device]

    def fill(self, pieces: Sequence[Piece]) -> set[str]:
        """Returns the keys of those that lacked anything."""
        lacking = {piece: names for piece in pieces if (names := self.store.missing(piece.key))}
        if not lacking:
            return set()
        in_order, seconds = sorted(lacking, key=lambda one: (one.path, one.start)), sum(one.seconds for one in lacking)
        size = 1 if self.devices[0].type == "cpu" else _PIECES_FOR_A_GPU_BATCH
        tasks = [tuple(in_order[first : first + size]) for first in range(0, len(in_order), size)]
        self._check_room(lacking, seconds)
        if seconds < _SECONDS_FOR_A_WORKER:
            with closing(_Extraction(self.store, lambda _: self.extractors, self.devices[0])) as here:
                for task in with_progress(tasks, _DOING):
                    here(task)
        else:
            works = [_Extraction(self.store, self.build, device) for device in self._places(seconds)]
            for _ in worked_on(works, tasks, _DOING, _files_of):
                pass
        return {piece.key for piece in lacking}

    def _places(self, seconds: float) -> list[torch.device]:
        count = min(room_for_encoders(), math.ceil(seconds / _SECONDS_FOR_A_WORKER))
        if self.devices[0].type != "cpu":
            count = min(count, _WORKERS_FOR_A_GPU * len(self.devices))
        return list(islice(cycle(self.devices), count))

    def _check_room(self, lacking: Mapping[Piece, Sequence[str]], seconds: float) -> None:
        rates, root = self.extractors.bytes_per_second(), self.store.root
        needed = sum(one.seconds * rates[name] + _BYTES_FOR_A_FILE for one, names in lacking.items() for name in names)
        free = shutil.disk_usage(root).free
        if needed > free:
            raise TimbrelError(
                f"The features need about {size_text(needed)} in {root}, where {size_text(free)} are free. Set "
                f"dump_dir to a larger disk, or make room: `timbrel cache --prune` clears what is unused of the "
                f"{size_text(bytes_in(root))} there."
            )
        log.info(
            f"Extracting features of {seconds / 60:.1f} minutes: about {size_text(needed)}, of {size_text(free)} free."
        )


class _Extraction:
    def __init__(self, store: FeatureStore, build: Callable[[torch.device], Extractors], device: torch.device) -> None:
        self._store, self._build, self._device, self._file = store, build, device, OpenFile()

    def __call__(self, pieces: Sequence[Piece]) -> None:
        # A run that shares the cache may have come first.
        if not (lacking := {piece: names for piece in pieces if (names := self._store.missing(piece.key))}):
            return
        audios, wanted = list(map(self._read, lacking)), set().union(*lacking.values())
        extractors = {name: one for name, one in self._extractors.by_name.items() if name in wanted}
        try:
            extracted = extract_each(audios, extractors)
        except Exception as error:
            if is_out_of_memory(error):
                raise TimbrelError(
                    f"Out of memory on {_files_of(pieces)}. "
                    "Set OMP_NUM_THREADS=1 for fewer workers, or ngpu=0 for the CPU."
                ) from error
            error.add_note(f"This was in preparing {_files_of(pieces)}.")
            raise
        for (piece, names), features in zip(lacking.items(), extracted, strict=True):
            self._store.write(piece.key, {name: features[name] for name in names})

    def _read(self, piece: Piece) -> Audio:
        with self._file.reading(piece.path) as reader:
            blocks = [mix_down(block, piece.channel) for block in reader.blocks(piece.start, piece.end)]
        if sum(map(len, blocks)) != piece.end - piece.start:
            raise TimbrelError(f"{piece.path} has changed while it was being prepared. Run the command again.")
        return Audio(np.concatenate(blocks), piece.rate)

    def close(self) -> None:
        self._file.close()

    @cached_property
    def _extractors(self) -> Extractors:
        return self._build(self._device)


def _files_of(pieces: Sequence[Piece]) -> str:
    return " or ".join(dict.fromkeys(str(piece.path) for piece in pieces))
