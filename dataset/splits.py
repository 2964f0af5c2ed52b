"""Stable training, validation and test splits."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from dataset.cache.hashing import whole_file
from dataset.layouts.lists import RecordingNames, read_recording_list
from dataset.recordings import Recording, Split
from util.config.settings import Fraction, Place, Settings
from util.errors import TimbrelError, name_choices
from util.seeds import derive_seed
from util.text import nfc

SPLITS: tuple[Split, ...] = ("train", "valid", "test")
_LEAST_PARTS = {"valid": 3, "test": 5}  # how many slices a file needs for one of them to be held out
_LEAST_SEGMENTS = 10  # how many listed segments it needs, which are shorter than slices
_MOST_SHARE_OF_A_FILE = 0.1  # of its speaker's items
_NO_LETTERS = re.compile(r"[\W_]+")
_NO_LETTERS_OF_ASCII = bytes(code for code in range(128) if _NO_LETTERS.match(chr(code)))


class SplitSettings(Settings):
    valid: Fraction = 0.05
    test: Fraction = 0.05
    # A split that has a list consists of the recordings named in it.
    train_list: Place | None = None
    valid_list: Place | None = None
    test_list: Place | None = None
    held_out_speakers: tuple[Annotated[str, AfterValidator(nfc)], ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("valid and test leave nothing to train on. Their sum must be below 1.")
        return self

    @property
    def lists(self) -> dict[Split, str]:
        return {split: path for split in SPLITS if (path := getattr(self, f"{split}_list"))}


def listed_splits(recordings: Sequence[Recording], settings: SplitSettings) -> dict[Recording, Split]:
    """Return the splits that are prescribed by a split list, or else by the corpus itself."""
    listed: dict[Recording, Split] = {}
    names = RecordingNames(recordings if settings.lists else ())
    for split, path in settings.lists.items():
        for recording in read_recording_list(Path(path), names):
            if (other := listed.setdefault(recording, split)) != split:
                raise TimbrelError(f"{recording.name} is in {settings.lists[other]} and in {path}. Keep it in one.")
    return {**{one: one.split for one in recordings if one.split and one.split not in settings.lists}, **listed}


def without_held_out_speakers(recordings: Sequence[Recording], settings: SplitSettings) -> list[Recording]:
    speakers = {recording.speaker for recording in recordings}
    for name in settings.held_out_speakers:
        if name not in speakers:
            raise TimbrelError(
                f"Bad setting split.held_out_speakers: the data has no speaker '{name}'. {name_choices(name, speakers)}"
            )
    if speakers == set(settings.held_out_speakers):
        raise TimbrelError("split.held_out_speakers names every speaker. Leave one to train on.")
    return [recording for recording in recordings if recording.speaker not in settings.held_out_speakers]


def split_recordings(
    hashes: Mapping[Recording, str], listed: Mapping[Recording, Split], settings: SplitSettings
) -> dict[Recording, Split]:
    """Split recordings as `listed`, and the rest by hash. What a training list omits may get no split."""
    rest = [recording for recording in hashes if recording not in listed]
    keys, speakers = [group_key(one, hashes[one]) for one in rest], [one.speaker for one in rest]
    sizes, totals = Counter(zip(keys, speakers, strict=True)), Counter(speakers)
    keys = [
        split_key(one.text, hashes[one])
        if one.span and is_divisible(sizes[key, one.speaker], totals[one.speaker], _LEAST_SEGMENTS)
        else key
        for one, key in zip(rest, keys, strict=True)
    ]
    hashed = zip(rest, assign_splits(keys, speakers, _shares(settings)), strict=True)
    splits = {**{recording: split for recording, split in hashed if split not in settings.lists}, **listed}
    return {recording: splits[recording] for recording in hashes if recording in splits}


def _shares(settings: SplitSettings) -> SplitSettings:
    return settings.model_copy(update={split: 0 for split in settings.lists if split != "train"})


def is_divisible(parts: int, all_of_speaker: int, least: int = _LEAST_PARTS["valid"]) -> bool:
    """Tell whether a file's parts may go to different splits, as they may if they are much of its speaker's data."""
    return parts >= least and parts > _MOST_SHARE_OF_A_FILE * all_of_speaker


def split_slices(hashes: Sequence[str], settings: SplitSettings) -> list[Split]:
    """Split one speaker's slices. Validation and the test each get at least one, if there are enough."""
    shares = _shares(settings)
    splits = dict(zip(hashes, assign_splits(hashes, [""] * len(hashes), shares), strict=True))
    trained = sorted((key for key in hashes if splits[key] == "train"), key=lambda key: derive_seed("split", key))
    if shares.test and "test" not in splits.values() and len(hashes) >= _LEAST_PARTS["test"] and len(trained) > 1:
        splits[trained[-1]] = "test"
    return [splits[key] for key in hashes]


def group_key(recording: Recording, audio_hash: str) -> str:
    """Return a key that is equal for parts of one file, two microphones' takes, or the same words."""
    if recording.span is not None:
        return whole_file(audio_hash)
    take = re.fullmatch(r"(.+)_mic\d", recording.path.stem)
    return split_key(recording.text, f"{recording.speaker}/{take[1]}" if take else audio_hash)


def split_key(text: str | None, audio_hash: str) -> str:
    """Return the key of a sentence, which is its letters and digits, or else the hash of its audio."""
    folded = unicodedata.normalize("NFKC", text or "").casefold()
    if folded.isascii():  # the same key, several times as fast
        return folded.encode().translate(None, _NO_LETTERS_OF_ASCII).decode() or audio_hash
    return _NO_LETTERS.sub("", folded) or audio_hash


def assign_splits(keys: Sequence[str], speakers: Sequence[str], settings: SplitSettings) -> list[Split]:
    """Assign each recording a split from the hash of its key alone, so that new files move no old ones.

    Two exceptions serve tiny corpora: every speaker keeps something to train on, and if the hashes
    leave validation empty, it takes one key that training can spare.
    """
    draw = {key: derive_seed("split", key) / 2**63 for key in keys}
    splits: dict[str, Split] = {
        key: "valid" if value < settings.valid else "test" if value >= 1 - settings.test else "train"
        for key, value in draw.items()
    }
    readers: dict[str, set[str]] = defaultdict(set)
    for key, speaker in zip(keys, speakers, strict=True):
        readers[key].add(speaker)
    in_order = sorted(draw, key=draw.__getitem__)
    training_keys = Counter(speaker for key in in_order if splits[key] == "train" for speaker in readers[key])

    for key in reversed(in_order):
        if any(training_keys[speaker] == 0 for speaker in readers[key]):
            splits[key] = "train"
            training_keys.update(readers[key])
    if settings.valid > 0 and "valid" not in splits.values():
        for key in in_order:
            if splits[key] == "train" and all(training_keys[speaker] > 1 for speaker in readers[key]):
                splits[key] = "valid"
                break
    return [splits[key] for key in keys]
