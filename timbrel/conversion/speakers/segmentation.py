"""Cutting speech into short pieces of one person each, and embedding them.

pyannote's segmentation model finds speech, overlaps and changes of speaker within ten seconds. It often takes two
people for one where their turns are apart, so its labels are only hints for the clustering.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.ndimage import find_objects, label

from model.speaker.base import SpeakerNetwork
from util.audio.core import RATE, Audio, to_16k
from util.hub import Role, hub_file

MODEL, REVISION = "onnx-community/pyannote-segmentation-3.0", "733a93b6473d019a773298e08cefa686894b1854"
_ROLE = Role("speakers", "speaker segmentation model", "It is downloaded only once.")
_HOP, _FIRST_SAMPLE = 270, 360  # of its frames, at 16 kHz
PERIOD, FIRST_TIME = _HOP / RATE, _FIRST_SAMPLE / RATE
WINDOW_FRAMES = 592
# Its classes are nobody, each of three people, and each pair.
_CLASSES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32)
_SHORTEST_FRAMES, _LEAST_ALONE_FRAMES, _LONGEST_FRAMES = 5, 12, 110  # of a piece
_FIELDS = 5


@dataclass(frozen=True, eq=False)
class Pieces:
    """Stretches of up to two seconds, in the order of their windows. Where windows overlap, so do their pieces."""

    rows: np.ndarray  # (P, 5 + dim): the fields below, in frames of PERIOD

    @classmethod
    def of(cls, windows: Iterable[tuple[int, Audio]], embedding: SpeakerNetwork) -> "Pieces":
        """Find the pieces in each window, which comes with its first frame."""
        rows = [some for first, audio in windows if len(some := _rows(first, to_16k(audio), embedding))]
        return cls(np.concatenate(rows) if rows else np.zeros((0, _FIELDS), np.float32))

    @classmethod
    def joined(cls, parts: Sequence["Pieces"], apart: int) -> "Pieces":
        """Put the pieces of several recordings on one timeline, where they begin `apart` frames from each other."""
        rows = [one.rows + n * apart * np.isin(range(one.rows.shape[1]), (0, 2, 3)) for n, one in enumerate(parts)]
        return cls(np.concatenate([one for one in rows if len(one)] or [np.zeros((0, _FIELDS))]))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def window(self) -> np.ndarray:
        return self.rows[:, 0].astype(int)

    @property
    def local_speaker(self) -> np.ndarray:
        """The segmentation model's label, which holds within one window."""
        return self.rows[:, 1].astype(int)

    @property
    def bounds(self) -> np.ndarray:
        return self.rows[:, 2:4].astype(int)

    @property
    def seconds_alone(self) -> np.ndarray:
        return self.rows[:, 4] * PERIOD

    @property
    def vectors(self) -> np.ndarray:
        return self.rows[:, _FIELDS:]


def window_spans(length: int, rate: int, overlapping: bool = True) -> dict[int, tuple[int, int]]:
    """Map each window's first frame to its span in a recording of `length` samples."""
    spare = max(0, int(length / rate / PERIOD) - WINDOW_FRAMES)
    steps = -(-spare // (WINDOW_FRAMES // 2 if overlapping else WINDOW_FRAMES))
    starts = {int(first): round(first * PERIOD * rate) for first in np.linspace(0, spare, steps + 1).round()}
    return {
        first: (start, min(length, start + round(WINDOW_FRAMES * PERIOD * rate))) for first, start in starts.items()
    }


def _rows(first: int, wave: np.ndarray, embedding: SpeakerNetwork) -> np.ndarray:
    padded = np.pad(wave, (0, max(0, RATE - len(wave))))
    speaks = np.exp(session().run(None, {"input_values": padded[None, None]})[0][0]) @ _CLASSES > 0.5
    is_alone, fields, audios = speaks.sum(axis=1) == 1, [], []
    for speaker, own in enumerate(speaks.T):
        for (run,) in find_objects(label(own)[0]):
            count = run.stop - run.start
            parts = np.array_split(range(run.start, run.stop), -(-count // _LONGEST_FRAMES))
            for frames in parts if count >= _SHORTEST_FRAMES else ():
                alone = frames[is_alone[frames]]
                heard = alone if len(alone) >= _LEAST_ALONE_FRAMES else frames
                audios.append(Audio(padded[(_FIRST_SAMPLE + _HOP * heard[:, None] + np.arange(_HOP)).ravel()], RATE))
                fields.append((first, speaker, first + frames[0], first + frames[-1] + 1, len(alone)))
    return np.hstack([fields, embedding.embed_each(audios)], dtype=np.float32) if fields else np.zeros(0)


@cache
def session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    path = hub_file(MODEL, ["onnx/model.onnx"], REVISION, _ROLE)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
