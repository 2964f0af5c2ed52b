"""Finding which recordings are of one talker, and how that talker sounds when calm.

Speaker embeddings cannot do this: on short takes, GE2E puts a shout as far from the calm voice as another person.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # whose submodules load when they are first used
import torch

from timbrel.conversion.effort import alpha_difference
from util.audio.core import RATE
from util.audio.formants import SpectralEnvelope
from util.audio.pitch import SEMITONES, PitchRange

_ORDER, _ROUNDS = 40, 4  # of the spectral envelope
_FORMANT_HZ, _TIMBRE_HZ = np.geomspace(1200, 5000, 40), np.geomspace(1500, 7500, 48)  # effort moves the first formant
_WARPS, _TIMBRE_ORDERS = np.linspace(-0.3, 0.3, 61), np.arange(3, 24)
_RISE_BY_LEVEL, _RISE_BY_ALPHA = 0.3, 1.0  # semitones by which effort may raise the F0, for each dB
# How much one person's takes differ: in ln vocal tract length, in semitones and in timbre, which effort changes.
_WARP_DEVIATION, _F0_DEVIATION, _TIMBRE_DEVIATION, _TIMBRE_BY_SEMITONE = 0.035, 3.0, 0.08, 0.006
_SAME_TALKER = 2.9  # a distance in those deviations
_CALM_PERCENTILE, _CALM_SEMITONES = 10, 2.5  # calm takes lie within this of the lowest


@dataclass(frozen=True)
class Talker:
    """A talker's F0 range and alpha difference (see effort.py) in calm speech."""

    pitch: PitchRange
    alpha: float

    @classmethod
    def of(cls, takes: Sequence["Take"]) -> "Talker":
        lowest = np.percentile([one.pitch.centre for one in takes], _CALM_PERCENTILE, method="lower")
        calm = [one for one in takes if SEMITONES * (one.pitch.centre - lowest) < _CALM_SEMITONES]
        centre, spread, alpha = np.mean([(one.pitch.centre, one.pitch.spread, one.alpha) for one in calm], axis=0)
        return cls(PitchRange(float(centre), float(spread)), float(alpha))

    def moved(self, target: PitchRange, own: PitchRange) -> PitchRange:
        """Return the range that lies to the `target` as a recording's `own` lies to this talker's."""
        spread = target.spread * own.spread / max(self.pitch.spread, 1e-6)
        return PitchRange(target.centre + own.centre - self.pitch.centre, spread)


@dataclass(frozen=True, eq=False)
class Take:
    """How the speech of one recording sounds. `alpha` and `warp` are relative to its conversion."""

    pitch: PitchRange
    level: float  # in dB
    alpha: float  # in dB
    warp: float  # the ln ratio of the formant frequencies, which effort leaves alone
    timbre: np.ndarray  # the cepstrum of the mean spectral envelope, without its tilt

    @classmethod
    def measure(cls, pitch: PitchRange, source: np.ndarray, converted: np.ndarray) -> "Take":
        """Measure some frames' magnitudes (T, bins) up to 8 kHz, and those of their conversion."""
        own, new = (SpectralEnvelope(torch.tensor(one + 1e-6).log(), _ORDER, _ROUNDS) for one in (source, converted))

        def at(envelope: SpectralEnvelope, hz: np.ndarray) -> np.ndarray:
            return envelope.at(torch.tensor(hz * 2 * (source.shape[1] - 1) / RATE).float()).numpy()

        def changes(envelope: SpectralEnvelope, hz: np.ndarray) -> np.ndarray:
            values = at(envelope, hz)
            values = values - values.mean(axis=0)
            values = values - values.mean(axis=1, keepdims=True)
            return values.ravel() / (np.linalg.norm(values) + 1e-12)

        wanted = changes(new, _FORMANT_HZ)
        warp = max(_WARPS, key=lambda one: changes(own, _FORMANT_HZ * np.exp(one)) @ wanted)
        cepstrum = scipy.fft.dct(at(own, _TIMBRE_HZ).mean(axis=0), norm="forward")
        timbre = cepstrum[_TIMBRE_ORDERS] * np.sqrt(_TIMBRE_ORDERS / 10)
        level = float(10 * np.log10(np.square(source).mean() + 1e-20))
        return cls(pitch, level, alpha_difference(source, converted), float(warp), timbre)


def explained_by_effort(rise: np.ndarray, louder: np.ndarray, brighter: np.ndarray) -> np.ndarray:
    """Return the semitones of a `rise` or fall in F0 that these changes of level and alpha ratio in dB account for."""
    return ((_RISE_BY_LEVEL * louder + _RISE_BY_ALPHA * brighter) * np.sign(rise)).clip(0, np.abs(rise))


def group_by_talker(takes: Sequence[Take]) -> list[int]:
    """Number each take's talker. A higher F0 counts against a match only as far as more effort does not explain it."""
    if len(takes) < 2:
        return [0] * len(takes)
    rows = np.array([(SEMITONES * one.pitch.centre, one.level, one.alpha, one.warp) for one in takes], np.float32)
    rise, louder, brighter, warp = np.concatenate([row - rows[n + 1 :] for n, row in enumerate(rows)]).T
    explained = explained_by_effort(rise, louder, brighter)
    timbre = scipy.spatial.distance.pdist([one.timbre for one in takes])
    deviations = [
        warp / _WARP_DEVIATION,
        (np.abs(rise) - explained) / _F0_DEVIATION,
        timbre / (_TIMBRE_DEVIATION + _TIMBRE_BY_SEMITONE * explained),
    ]
    tree = scipy.cluster.hierarchy.linkage(np.linalg.norm(deviations, axis=0), "average")
    return scipy.cluster.hierarchy.fcluster(tree, _SAME_TALKER, "distance").tolist()
