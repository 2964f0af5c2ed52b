"""Synthesising a long recording piece by piece, since attention costs the square of the length."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from util.spectrum import Spectrum

_PIECE_SECONDS = 15.0
_CONTEXT_SECONDS = 0.5  # synthesised on both sides of a piece, then dropped
_FADE_SECONDS = 0.02


def render_in_pieces(render: Callable[[int, int], np.ndarray], energy: np.ndarray, spectrum: Spectrum) -> np.ndarray:
    """Samples (T * hop,) for the frames of `energy` (T,), cross-faded where the recording is quietest.

    `render(start, end)` gives the samples of those frames.
    """
    hop, frames = spectrum.hop_length, len(energy)
    context = round(_CONTEXT_SECONDS / spectrum.clock.period)
    fade = _FADE_SECONDS * spectrum.sample_rate
    wave = np.zeros(frames * hop, np.float32)
    for start, end in pairwise(_cuts(energy, spectrum)):
        first, last = max(0, start - context), min(frames, end + context)
        samples = np.arange(first * hop, last * hop)
        rise = np.clip((samples - start * hop) / fade + 0.5, 0, 1) if start > 0 else 1
        fall = np.clip((end * hop - samples) / fade + 0.5, 0, 1) if end < frames else 1
        wave[first * hop : last * hop] += render(first, last) * rise * fall
    return wave


def render_end_to_end(render: Callable[[int, int], np.ndarray], energy: np.ndarray, spectrum: Spectrum) -> np.ndarray:
    """The same for pieces that come out at lengths of their own. They cannot overlap, so each fades at its ends."""
    fade = _FADE_SECONDS * spectrum.sample_rate / 2
    pieces = []
    for start, end in pairwise(_cuts(energy, spectrum)):
        piece = render(start, end)
        rise = np.minimum(np.arange(len(piece), dtype=np.float32) / fade, 1)
        pieces.append(piece * rise * rise[::-1])
    return np.concatenate(pieces)


def _cuts(energy: np.ndarray, spectrum: Spectrum) -> list[int]:
    cuts, longest = [0], round(_PIECE_SECONDS / spectrum.clock.period)
    while len(energy) - cuts[-1] > longest:
        # Never so near the end that the last piece would be a scrap.
        earliest, latest = cuts[-1] + longest // 2, min(cuts[-1] + longest, len(energy) - longest // 4)
        cuts.append(earliest + int(energy[earliest:latest].argmin()))
    return [*cuts, len(energy)]
