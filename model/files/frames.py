"""A run's sample of each speaker's frames, for retrieval. It is the same for all of its checkpoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from model.files.tensors import TensorFile, TensorFormat
from util.errors import TimbrelError

FILE_NAME = "frames.safetensors"
_FORMAT = TensorFormat("timbrel-frames", 1)

# "content" (U, D). For a mel decoder also its "clock" (period, first), "prosody" (T, 3) and "mel" (T, n_mels).
# "groups" (K, 8) names the frames that are merged. An exported voice has only their means; see docs/developing.md.
Frames = Mapping[str, Tensor]


def frames_in(file: TensorFile, speaker: int) -> Frames:
    """Empty for a speaker that it lacks."""
    return file.tensors(f"frames.{speaker}.")


def write_frames(folder: Path, run_id: str, source: str, by_speaker: Sequence[Frames]) -> None:
    """`source` is a digest of the training items."""
    tensors = {f"frames.{speaker}.{name}": one[name] for speaker, one in enumerate(by_speaker) for name in one}
    _FORMAT.write(folder / FILE_NAME, {"run_id": run_id, "source": source}, tensors)


def source_of_frames(folder: Path) -> str | None:
    """None for a file that is absent, damaged or older than this record."""
    try:
        return _FORMAT.read(folder / FILE_NAME).record.get("source")
    except TimbrelError:
        return None


def find_frames(checkpoint: Path, run_id: str) -> TensorFile | None:
    """In the run's folder, or beside a checkpoint that has been copied out of it."""
    for folder in checkpoint.resolve().parents[:2]:
        if (path := folder / FILE_NAME).is_file() and (file := _FORMAT.read(path)).record.get("run_id") == run_id:
            return file
    return None
