"""A run's sample of each speaker's frames, for retrieval. It is the same for all of its checkpoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from model.files.tensors import TensorFile, TensorFormat
from util.errors import TimbrelError

FILE_NAME = "frames.safetensors"
_FORMAT = TensorFormat("timbrel-frames")

# "content" (U, D). For a mel decoder also its "clock" (period, first), "prosody" (T, 3) and "mel" (T, n_mels).
# "groups" (K, 8) names the frames that are merged. An exported voice has only their means; see docs/developing.md.
Frames = Mapping[str, Tensor]


def frames_in(file: TensorFile, speaker: int) -> Frames:
    """Read one speaker's frames, which are empty if the file lacks that speaker."""
    return file.tensors(f"frames.{speaker}.")


def write_frames(folder: Path, run_id: str, source: str, by_speaker: Sequence[Frames]) -> None:
    """Write each speaker's frames into a run's folder. `source` is a digest of the training items."""
    tensors = {f"frames.{speaker}.{name}": one[name] for speaker, one in enumerate(by_speaker) for name in one}
    _FORMAT.write(folder / FILE_NAME, {"run_id": run_id, "source": source}, tensors)


def source_of_frames(folder: Path) -> str | None:
    """Return the digest that a run's frames were written with, or None if the file is absent or damaged."""
    try:
        return _FORMAT.read(folder / FILE_NAME).record["source"]
    except (TimbrelError, KeyError):
        return None


def find_frames(checkpoint: Path, run_id: str) -> TensorFile | None:
    """Look for the run's frames in its folder, and beside a checkpoint that has been copied out of it."""
    for folder in checkpoint.resolve().parents[:2]:
        if (path := folder / FILE_NAME).is_file() and (file := _FORMAT.read(path)).record.get("run_id") == run_id:
            return file
    return None
