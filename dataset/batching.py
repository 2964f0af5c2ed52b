"""Cutting stretches out of recordings' features and padding them into a Batch."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from util.audio.features import ENERGY, PITCH, VOICED, WAVE_SCALE, Features, FrameClock
from util.audio.spectrum import Spectrum
from util.batch import Batch
from util.seeds import derive_seed


@dataclass(frozen=True)
class Example:
    """A stretch of one recording: `frames` mel frames from `start` on. `features` are the whole recording's."""

    name: str
    features: Features
    speaker: int
    start: int
    frames: int
    seed: int
    text: str | None = None  # None for a crop, which has only some of the words

    def cropped(self, frames: int) -> "Example":
        """Return a crop of at most `frames` frames, at an offset that the seed decides."""
        if self.frames <= frames:
            return self
        # Crops may overhang and are pushed back in; otherwise the silence at either end would hardly be seen.
        overhang = frames // 4
        spare = self.frames - frames
        offset = derive_seed(self.seed, "crop") % (spare + 2 * overhang + 1) - overhang
        return replace(self, start=self.start + min(max(offset, 0), spare), frames=frames, text=None)


def collate(examples: Iterable[Example], spectrum: Spectrum, content_clock: FrameClock) -> Batch:
    """Pad the examples into a batch, which has the fields of those features that they carry.

    Each example is let go before the next is taken, since its memory maps hold files open.
    """
    rows = [
        (one.name, one.frames, one.seed, one.speaker, one.text, _cut(one, spectrum, content_clock)) for one in examples
    ]
    names, lengths, seeds, speakers, texts, cuts = zip(*rows, strict=True)
    fields = {name: _pad([cut[name] for cut in cuts]) for name in cuts[0]}
    if "content" in fields:
        fields["content_mask"] = _mask([len(cut["content"]) for cut in cuts])
    fields.setdefault("speaker", torch.tensor(speakers))
    return Batch(names, lengths, seeds, _mask(lengths), texts=texts, **fields)


def _cut(example: Example, spectrum: Spectrum, content_clock: FrameClock) -> dict[str, np.ndarray]:
    """Copy the example's stretch out of each feature, and return the copies by Batch field."""
    features, start, end = example.features, example.start, example.start + example.frames
    cut = {}
    if "content" in features:
        times = spectrum.clock.times(start, example.frames)
        positions = content_clock.positions(times).clip(0, len(features["content"]) - 1)
        first = math.floor(positions[0])
        cut["content"] = np.array(features["content"][first : math.ceil(positions[-1]) + 1])
        cut["content_position"] = positions - first
    if "prosody" in features:
        prosody = np.array(features["prosody"][start:end])
        cut.update(pitch=prosody[:, PITCH], voiced=prosody[:, VOICED], energy=prosody[:, ENERGY])
    if "mel" in features:
        cut["mel"] = np.array(features["mel"][start:end])
    if "wave" in features:
        wave = features["wave"][start * spectrum.hop_length : end * spectrum.hop_length] / np.float32(WAVE_SCALE)
        cut["wave"] = np.pad(wave, (0, example.frames * spectrum.hop_length - len(wave)))
    if "speaker" in features:
        cut["speaker"] = np.array(features["speaker"])
    return cut


def _pad(arrays: Sequence[np.ndarray]) -> Tensor:
    padded = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), np.result_type(*arrays))
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded).float()  # numpy takes ten times as long over float16


def _mask(lengths: Sequence[int]) -> Tensor:
    return (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None])[..., None]
