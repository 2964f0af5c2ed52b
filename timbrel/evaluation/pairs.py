"""Which recording is converted to which speaker: chosen evenly, or read from a list."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from dataset.lists import RecordingNames, read_rows
from dataset.recordings import Recording
from util.errors import TimbrelError, name_choices

Conversion = tuple[Recording, str]  # the source and its target
_HEADER = ("source", "target")
_EXAMPLE = "Write each line as a recording, a tab or a comma, then the target: anna/001.wav,ben"


def spread_evenly(
    sources: Mapping[str, Sequence[Recording]],
    targets: Sequence[str],
    sentence: Callable[[Recording], str],
    is_usable: Callable[[Recording], bool],
) -> Iterator[Conversion]:
    """Every conversion once, in an order whose every beginning is balanced.

    Source speakers take turns, each goes through the targets in turn, and the least used sentence comes first.
    """
    used: Counter[str | Recording] = Counter()

    def of_speaker(place: int, speaker: str) -> Iterator[Conversion]:
        # Each speaker starts at another target, so that the first round reaches them all.
        first = (targets.index(speaker) + 1 if speaker in targets else place) % len(targets)
        left = {name: list(sources[speaker]) for name in (*targets[first:], *targets[:first]) if name != speaker}
        while any(left.values()):
            for target, recordings in left.items():
                while recordings:
                    recording = min(recordings, key=lambda one: (used[one], used[sentence(one)]))
                    recordings.remove(recording)
                    if is_usable(recording):
                        used.update([recording, sentence(recording)])
                        yield recording, target
                        break

    turns = [of_speaker(place, speaker) for place, speaker in enumerate(sources)]
    while turns:
        for turn in list(turns):
            if (conversion := next(turn, None)) is None:
                turns.remove(turn)
            else:
                yield conversion


def read_pairs(path: Path, recordings: Sequence[Recording], targets: Collection[str]) -> list[Conversion]:
    """A bare file name stands for that file of every speaker but the target."""
    names, columns = RecordingNames(recordings), [0, 1]
    conversions: list[Conversion] = []
    for place, cells in read_rows(path, "\t,;"):
        if not conversions and set(_HEADER) <= set(titles := [cell.lower() for cell in cells]):
            columns = list(map(titles.index, _HEADER))
            continue
        name, target = (cells[column] if column < len(cells) else "" for column in columns)
        if not target:
            raise TimbrelError(f"{place} names no target. {_EXAMPLE}")
        if target not in targets:
            raise TimbrelError(f"{place}: the voice has no speaker '{target}'. {name_choices(target, targets)}")
        found = names.find(name, place)
        conversions += [(source, target) for source in found if len(found) == 1 or source.speaker != target]
    if not conversions:
        raise TimbrelError(f"{path} names no pair. {_EXAMPLE}")
    return list(dict.fromkeys(conversions))
