"""A run's sample of each speaker's content frames, for retrieval. It is the same for all of its checkpoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from model.files.tensors import TensorFile, TensorFormat

FILE_NAME = "frames.safetensors"
_FORMAT = TensorFormat("timbrel-frames", 1)


def frame_tensors(frames: Sequence[Tensor]) -> dict[str, Tensor]:
    """Each speaker's frames (N, D), by the names that this file and a voice file give them."""
    return {f"frames.{speaker}.content": one for speaker, one in enumerate(frames) if len(one)}


def frames_in(file: TensorFile, speaker: int) -> Tensor | None:
    return file.tensors(f"frames.{speaker}.").get("content")


def write_frames(folder: Path, run_id: str, tensors: Mapping[str, Tensor]) -> None:
    _FORMAT.write(folder / FILE_NAME, {"run_id": run_id}, tensors)


def find_frames(checkpoint: Path, run_id: str) -> TensorFile | None:
    """In the run's folder, or beside a checkpoint that has been copied out of it."""
    for folder in checkpoint.resolve().parents[:2]:
        if (path := folder / FILE_NAME).is_file() and (file := _FORMAT.read(path)).record.get("run_id") == run_id:
            return file
    return None
