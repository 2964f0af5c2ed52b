"""Speech from outside a corpus, to convert from when the corpus has no second speaker."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from dataset.layouts import find_recordings
from dataset.recordings import DEMO_CORPUS, Recording
from util.seeds import derive_seed


def find_sources(place: str | None, own_speakers: Collection[str]) -> list[Recording]:
    """The recordings at `place`, in any layout, or else the demo corpus's without any of `own_speakers`.

    They come in a fixed order in which the speakers take turns.
    """
    if place is None:
        recordings = [one for one in find_recordings(DEMO_CORPUS) if one.speaker not in own_speakers]
    else:
        recordings = find_recordings(Path(place))
    # Named after the place and not by a subfolder, so a shared name such as "wavs" is chance.
    if recordings and "/" not in recordings[0].name and recordings[0].speaker in own_speakers:
        recordings = [replace(one, speaker=f"{one.speaker} (source)") for one in recordings]
    by_speaker = defaultdict(list)
    for recording in sorted(recordings, key=lambda recording: derive_seed("source", recording.name)):
        by_speaker[recording.speaker].append(recording)
    return [recording for turn in zip_longest(*by_speaker.values()) for recording in turn if recording]
