"""Finding other people's speech among the recordings of one person.

An embedding puts a shout, a whisper or a song as far from the calm voice as another person, so those are told by their
F0, voicing and vocal effort, and are always kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from dataset.extractors import extract
from model.prosody.base import ProsodyExtractor
from model.prosody.swift import SwiftF0Settings
from model.speaker.base import SpeakerNetwork
from timbrel.conversion.analysis.classification import find_singing
from timbrel.conversion.effort import alpha_ratio, spectra
from timbrel.conversion.speakers.clustering import Clusters, cluster
from timbrel.conversion.speakers.diarizer import Diarization
from timbrel.conversion.speakers.segmentation import PERIOD, Pieces, window_spans
from timbrel.conversion.talkers import explained_by_effort
from util.audio.core import Audio
from util.audio.features import PITCH, VOICED
from util.audio.pitch import SEMITONES
from util.audio.spectrum import Spectrum
from util.errors import TimbrelError

_SPECTRUM = Spectrum(sample_rate=16000, hop_length=160, win_length=640, n_fft=1024, n_mels=80)
_APART_FRAMES = 2000  # between the starts of recordings, which last 20 seconds at most
_OTHER_PERSON, _FURTHER_BY_SEMITONE = 0.95, 0.035  # distances. A shout may have been turned down to the calm level.
_RAISED_SEMITONES, _EXPLAINED, _WHISPERED, _SUNG = 4.0, 0.6, 0.08, 0.5  # the last three are shares
_LEAST_SECONDS, _SURE_SECONDS = 1.5, 0.8  # of another person in all, and of a piece that is judged by itself
_DOMINANT, _OVER_NEXT = 0.5, 2.0  # the target's share of all speech, and their multiple of the next person's
_MOST_MEASURED = 12  # recordings of each cluster
_SAFETY_SECONDS, _SHORTEST_SECONDS = 0.1, 0.8

Spans = list[tuple[float, float]]


@dataclass(frozen=True)
class Speech:
    """A recording of at most 20 seconds, which begins `start` seconds into the file of this name."""

    name: str
    start: float
    pieces: Pieces
    read: Callable[[], Audio]


def pieces_of(audio: Audio, embedding: SpeakerNetwork) -> Pieces:
    spans = window_spans(len(audio.samples), audio.rate, overlapping=False).items()
    return Pieces.of(((first, Audio(audio.samples[slice(*span)], audio.rate)) for first, span in spans), embedding)


def find_others(recordings: Sequence[Speech], how_to_keep_all: str) -> list[Spans]:
    """Return for each recording the spans in seconds where someone speaks who is not the one that speaks most."""
    pieces = Pieces.joined([one.pieces for one in recordings], _APART_FRAMES)
    if not len(pieces) or len((clusters := cluster(pieces, same=_OTHER_PERSON, least=_LEAST_SECONDS)).seconds) < 2:
        return [[] for _ in recordings]
    owners = pieces.window // _APART_FRAMES
    traits_of = cache(lambda number: _traits(recordings[number].read(), recordings[number].pieces))

    def usual(own: np.ndarray) -> np.ndarray:
        some = np.unique(owners[own])
        some = some[:: 1 + len(some) // _MOST_MEASURED]
        return np.median(np.concatenate([traits_of(one)[own[owners == one]] for one in some]), axis=0)

    is_clear = pieces.seconds_alone > min(_SURE_SECONDS, pieces.seconds_alone.max() / 2) - PERIOD
    members = clusters.labels == np.arange(len(clusters.seconds))[:, None]
    traits = np.array([usual(own & is_clear if (own & is_clear).any() else own) for own in members])
    target = int((clusters.seconds * _is_spoken(traits)).argmax())
    rise = np.abs(traits[:, 0] - traits[target, 0])
    is_far = clusters.distances(clusters)[target] > _OTHER_PERSON + _FURTHER_BY_SEMITONE * rise
    is_other = is_far & _is_spoken(traits) & ~_differs_by_effort(traits, traits[target])
    _check_dominance(clusters, is_other, recordings, pieces, how_to_keep_all)

    found: list[Spans] = []
    for number, recording in enumerate(recordings):
        own = slice(*np.searchsorted(owners, [number, number + 1]))
        if (theirs := is_other[clusters.labels[own]]).any():
            is_mode = ~_is_spoken(traits_of(number)) | _differs_by_effort(traits_of(number), traits[target], 0.95)
            # Within another person's turn, a single such piece is more likely theirs.
            theirs &= not (is_mode & is_clear[own])[theirs].sum() > is_clear[own][theirs].sum() / 2
        two = Clusters(theirs.astype(int), clusters.centroids[:2], clusters.seconds[:2], clusters.variance)
        local = Diarization(recording.pieces, two, np.inf)
        found.append(local.spans(local.votes[:, 1] > 0, _SAFETY_SECONDS) if theirs.any() else [])
    return found


def without(spans: Spans, seconds: float) -> Spans:
    """Return what is left of a recording of these `seconds` beside the `spans`, without any scraps."""
    edges = np.reshape([0, *np.ravel(spans), seconds], (-1, 2)).clip(0, seconds).tolist()
    return [(start, end) for start, end in edges if end - start >= _SHORTEST_SECONDS or not spans]


def _is_spoken(traits: np.ndarray) -> np.ndarray:
    return (traits[:, 3] > _WHISPERED) & (traits[:, 4] < _SUNG)


def _differs_by_effort(traits: np.ndarray, target: np.ndarray, share: float = _EXPLAINED) -> np.ndarray:
    rise, louder, brighter = (traits - target).T[:3]
    return (np.abs(rise) > _RAISED_SEMITONES) & (explained_by_effort(rise, louder, brighter) > share * np.abs(rise))


def _check_dominance(
    clusters: Clusters, is_other: np.ndarray, recordings: Sequence[Speech], pieces: Pieces, how_to_keep_all: str
) -> None:
    seconds, own = clusters.seconds, clusters.seconds[~is_other].sum()
    if own > _DOMINANT * seconds.sum() and own >= _OVER_NEXT * seconds[is_other].max(initial=0):
        return
    people = []
    for number in np.argsort(-seconds)[:4]:
        typical = (pieces.vectors @ clusters.centroids[number] * (clusters.labels == number)).argmax()
        place, frame = divmod(pieces.bounds[typical, 0], _APART_FRAMES)
        time = recordings[place].start + frame * PERIOD
        people.append(f"{seconds[number] / seconds.sum():.0%} as in {recordings[place].name} at {time:.0f} s")
    raise TimbrelError(
        f"The recordings sound like several people, and none clearly speaks most: {'; '.join(people)}.",
        f"Give recordings of one, such as `timbrel speakers FILE --clips FOLDER` writes. {how_to_keep_all}",
        "other_speakers",
    )


def _traits(audio: Audio, pieces: Pieces) -> np.ndarray:
    """Measure each piece's F0 in semitones, its level and alpha ratio in dB, and its voiced and sung shares, (P, 5)."""
    period, prosody = _SPECTRUM.clock.period, extract(audio, {"prosody": _tracker()})["prosody"]
    magnitudes, is_voiced = spectra(audio, len(prosody), period), prosody[:, VOICED] > 0
    sung, rows = find_singing(prosody, is_voiced, period), []
    for start, end in (pieces.bounds * PERIOD / period).astype(int).clip(0, len(prosody) - 1):
        own = slice(start, end + 1)
        hz, level = prosody[own, PITCH][is_voiced[own]], 10 * np.log10(np.square(magnitudes[own]).mean() + 1e-20)
        pitch = SEMITONES * np.log(np.median(hz if len(hz) else prosody[own, PITCH]))
        rows.append((pitch, level, alpha_ratio(magnitudes[own]), is_voiced[own].mean(), sung[own].mean()))
    return np.reshape(rows, (-1, 5))


@cache
def _tracker() -> ProsodyExtractor:
    return SwiftF0Settings(fmax=1600).build(_SPECTRUM)
