"""Loading batches, in worker processes if asked."""

import signal
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from multiprocessing import active_children
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from types import TracebackType
from typing import cast

from torch.utils.data import DataLoader, Dataset, get_worker_info

from dataset.batching import Example, collate
from dataset.corpus import Corpus, Item
from dataset.sampler import Draw
from util.batch import Batch
from util.errors import Problem, TimbrelError, is_out_of_memory
from util.process.signals import exit_with_parent, signals_blocked

_LESS_MEMORY = "Lower num_workers, or batch_size or batch_frames."
_WORKER_DIED = f"A loader worker has died, most likely for lack of memory or of room in /dev/shm. {_LESS_MEMORY}"
_SECONDS_TO_DIE = 5


@dataclass(frozen=True)
class _BatchReader(Dataset[Batch | Problem]):
    corpus: Corpus  # without its items, so that a worker's memory does not grow with them
    features: Collection[str]
    crop_frames: int | None
    for_training: bool

    def __getitem__(self, draws: Sequence[tuple[Item, int]]) -> Batch | Problem:
        try:
            return self._batch(draws)
        except TimbrelError as error:
            if get_worker_info() is None:
                raise
            return error.problem  # `streamed` raises it; torch would turn the error into the text of a traceback

    def _batch(self, draws: Sequence[tuple[Item, int]]) -> Batch:
        examples = (self._example(item, seed) for item, seed in draws)
        try:
            return collate(examples, self.corpus.spectrum, self.corpus.content_clock)
        except TimbrelError:
            raise
        except Exception as error:
            batch = f"a batch of {', '.join(item.recording.name for item, _ in draws)}"
            if is_out_of_memory(error):
                raise TimbrelError(f"Out of memory in loading {batch}. {_LESS_MEMORY}") from error
            error.add_note(f"This was in loading {batch}.")
            raise

    def _example(self, item: Item, seed: int) -> Example:
        read = self.corpus.training_example if self.for_training else self.corpus.example
        try:
            example = read(item, self.features, seed)
        except (OSError, ValueError, EOFError) as error:
            raise TimbrelError(
                f"Cannot read the features of {item.recording.name}: {error}. A new start prepares them again.",
                "With several nodes, dump_dir must be on a file system that they share.",
                key="dump_dir",
            ) from None
        return example if self.crop_frames is None else example.cropped(self.crop_frames)


def get_dataloader(
    corpus: Corpus,
    items: Sequence[Item],
    batches: Iterable[Sequence[Draw]],
    features: Collection[str],
    *,
    crop_frames: int | None = None,
    for_training: bool = False,
    num_workers: int = 0,
    pin_memory: bool = False,
) -> DataLoader[Batch]:
    """Return a loader of one Batch for each entry of `batches`, which index `items`. With workers, use `streamed`."""
    bare = Corpus((), {}, corpus.store, corpus.spectrum, corpus.content_clock, corpus.content_dim, [])
    bare = replace(bare, splice_seconds=corpus.splice_seconds)
    return DataLoader(
        cast(Dataset[Batch], _BatchReader(bare, features, crop_frames, for_training)),
        batch_size=None,
        sampler=([(items[index], seed) for index, seed in draws] for draws in batches),
        num_workers=num_workers,
        pin_memory=pin_memory,
        multiprocessing_context="spawn" if num_workers else None,  # the same on every platform
        worker_init_fn=_start_worker,
    )


@contextmanager
def streamed(loader: DataLoader[Batch]) -> Iterator[Iterator[Batch]]:
    """Iterate over a loader whose workers ignore Ctrl-C and SIGTERM, and end with the block."""
    others = set(active_children())
    with signals_blocked():
        batches = iter(loader)
    workers = set(active_children()) - others
    try:
        yield _with_plain_errors(batches, workers)
    except RuntimeError as error:  # torch raises it wherever this process is when it learns of the death
        if not str(error).startswith("DataLoader worker"):
            raise
        raise TimbrelError(_WORKER_DIED) from error
    finally:
        try:
            if workers:  # torch would do this whenever the last reference goes, which a traceback can hold
                batches._shutdown_workers()  # type: ignore[attr-defined]
        finally:
            for worker in workers:
                worker.kill()
                worker.join()


def _with_plain_errors(batches: Iterator[Batch | Problem], workers: Collection[BaseProcess]) -> Iterator[Batch]:
    try:
        for batch in batches:
            if isinstance(batch, Problem):
                raise TimbrelError(**vars(batch))
            yield batch
    except (OSError, EOFError) as error:  # a worker that dies in handing over a batch breaks the connection first
        if workers and (ended := wait([worker.sentinel for worker in workers], _SECONDS_TO_DIE)):
            next(worker for worker in workers if worker.sentinel in ended).join()  # or torch would report it again
            raise TimbrelError(_WORKER_DIED) from error
        raise


def _start_worker(_: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows cannot block it
    sys.excepthook = _unless_cut_off
    exit_with_parent()


def _unless_cut_off(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Report an uncaught error, unless it only says that the parent was killed while it took a batch."""
    if not isinstance(error, ConnectionError | EOFError):
        sys.__excepthook__(kind, error, trace)
