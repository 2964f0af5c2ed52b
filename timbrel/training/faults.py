"""What goes wrong in a step, told with the recordings that it had."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from timbrel.training.settings import RunSettings
from util.batch import Batch
from util.errors import TimbrelError, is_out_of_memory


def names_in(batches: Sequence[Batch]) -> list[str]:
    return list(dict.fromkeys(name for batch in batches for name in batch.names))


def had(names: Collection[str]) -> str:
    return f"It had {', '.join(names)}."


@contextmanager
def naming_recordings(batches: Sequence[Batch], work: str, settings: RunSettings, is_cropped: bool) -> Iterator[None]:
    """`work` says what was being done with the batches, such as "step 7"."""
    try:
        yield
    except TimbrelError as error:
        raise TimbrelError(f"In {work}: {error} {had(names_in(batches))}") from error
    except Exception as error:
        if is_out_of_memory(error):
            items, frames = max(((len(batch.lengths), max(batch.lengths)) for batch in batches), key=math.prod)
            raise TimbrelError(
                f"Out of memory in {work}, with {items} items of up to {frames} frames. "
                f"{_way_to_save_memory(settings, is_cropped)} {had(names_in(batches))}"
            ) from error
        error.add_note(f"This was in {work}. {had(names_in(batches))}")
        raise


def _way_to_save_memory(settings: RunSettings, is_cropped: bool) -> str:
    key = "batch_size" if settings.batch_frames is None else "batch_frames"
    advice = f"Lower {key} from {getattr(settings, key)}; raising accumulate by the same factor keeps the step's size."
    return (
        f"{advice} {'A lower' if settings.crop_frames else 'Setting'} crop_frames helps too." if is_cropped else advice
    )
