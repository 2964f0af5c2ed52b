"""Listing a folder of audio files: a published corpus, a subfolder for each speaker, or one speaker's files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dataset.layouts.published import PublishedFile, PublishedLayouts
from dataset.layouts.tables import TRAINED_SPEAKERS
from dataset.layouts.transcripts import with_transcripts
from dataset.recordings import AUDIO_FOLDERS, Listing, Recording, Split, printable, split_in
from util.audio.reader import is_audio_file
from util.errors import TimbrelError, name_few
from util.log import log

_DATA = "data"
_SYSTEM_FOLDERS = ("@eaDir", "$RECYCLE.BIN", "__MACOSX")


def list_folder(root: Path, is_one_speaker: bool = False) -> Listing:
    """List the recordings below a folder. With `is_one_speaker`, files that lie beside subfolders count too."""
    if not (paths := sorted((path.relative_to(root) for path in audio_files(root)), key=Path.as_posix)):
        raise TimbrelError(
            f"Found no audio files in {root}.",
            "Give a folder with a subfolder of recordings for each speaker, such as voices/anna/001.wav.",
        )
    layouts, whole = PublishedLayouts(), Path(os.path.abspath(root))
    known = {path: found for path in paths if (found := layouts.recognise(whole / path))}
    if known:
        log.info(f"{root} has the layout of {name_few({one.corpus for one in known.values()})}.")
    splits, depth = splits_by_folder(paths)
    speakers = _speakers_by_folder(root, paths, known, depth)
    # The hash divides a training part, so that validation has some of its speakers.
    if any(one.split == "train" for one in known.values()):
        splits |= {path: one.split for path, one in known.items() if one.split and one.split != "train"}
    recordings, left_out, defaults = [], [], {}
    for path in paths:
        file = known.get(path) or PublishedFile("", speakers.get(path, ""), None, is_speaker_guessed=True)
        speaker, is_guessed = printable(file.speaker), file.is_speaker_guessed
        if is_guessed and path in known and len(path.parts) <= 2:  # a table's speaker is better than the corpus's name
            defaults[root / path], speaker = speaker, ""
        name, split = printable(path.as_posix()), splits.get(path)
        recording = Recording(root / path, name, speaker, None, split=split, is_speaker_guessed=is_guessed)
        if file.left_out:
            left_out.append((recording, file.left_out))
        else:
            recordings.append(recording)
    texts = {root / path: one.text for path, one in known.items()}
    recordings = [
        replace(
            one,
            text=one.text or texts.get(one.path),
            speaker=one.speaker or (defaults.get(one.path, "") if one.is_speaker_guessed else ""),
        )
        for one in with_transcripts(recordings, root)
    ]
    recordings = _with_loose_files_named(recordings, root, is_one_speaker)
    reasons = {True: "it is in no speaker's folder", False: "its folder's table gives it no speaker"}
    left_out += [(one, reasons[one.is_speaker_guessed]) for one in recordings if not one.speaker]
    return Listing([one for one in recordings if one.speaker], left_out)


def _with_loose_files_named(recordings: list[Recording], root: Path, is_one_speaker: bool) -> list[Recording]:
    """Name the speaker of files in no speaker's folder after `root`, unless there are speakers' folders too."""
    loose = [one for one in recordings if not one.speaker and one.is_speaker_guessed]
    if len(loose) == len(recordings) or is_one_speaker:
        own_name = printable(root.resolve().name)
        return [replace(one, speaker=one.speaker or own_name * one.is_speaker_guessed) for one in recordings]
    at_top = sum("/" not in one.name or one.name.split("/")[-2].lower() in AUDIO_FOLDERS for one in loose)
    if 2 * at_top > len(recordings):
        raise TimbrelError(
            f"{root} has {len(loose)} recordings of its own, and others in subfolders, so it is not clear whose they "
            "are. Move them into a subfolder for their speaker, or give a folder that holds this one alone.",
            "If all are one person's, add single_speaker=true.",
            key="single_speaker",
        )
    return recordings


def _speakers_by_folder(
    root: Path, paths: Sequence[Path], known: dict[Path, PublishedFile], depth: int
) -> dict[Path, str]:
    """Name the speakers of the files of no published corpus, after their outermost named folder from `depth`."""
    owners = {path.parts[0]: one.speaker for path, one in known.items()}
    others = [path for path in paths if path not in known and owners.get(path.parts[0]) in (None, path.parts[0])]
    folders = {path: [name for name in path.parts[depth:-1] if name.lower() not in AUDIO_FOLDERS] for path in others}
    speakers = {path: names[0] for path, names in folders.items() if names}
    inner = {folders[path][1] if len(folders[path]) > 1 else None for path in speakers}
    if len(set(speakers.values())) == 1 and len(inner) > 1 and None not in inner and not known:
        first = next(iter(speakers))
        log.warning(
            f"Taking all of '{speakers[first]}' as one speaker. If its subfolders "
            f"({name_few(set(filter(None, inner)))}) are speakers, give {root / first.parts[0]} as the data."
        )
    return speakers


def splits_by_folder(paths: Sequence[Path]) -> tuple[dict[Path, Split], int]:
    """Return each file's split if folders such as train and test divide the corpus, and the levels that those take.

    Hugging Face keeps them in one named data. Their names may have more words, if those are the same in all.
    """
    depth = int(all(path.parts[0] == _DATA and len(path.parts) > 2 for path in paths))
    inside = [path for path in paths if len(path.parts) > 1]
    named = {name: split_in(name) for name in {path.parts[depth] for path in inside}}
    kinds, rests = {split for split, _ in named.values()}, {rest for _, rest in named.values()}
    were_speakers = {path.parts[0] for path in inside} <= {one.partition("/")[0] for one in TRAINED_SPEAKERS.get()}
    if None in kinds or "train" not in kinds or len(rests) > 1 or were_speakers:  # Val and Dev may be people
        return {}, 0
    if len(kinds) > 1:
        return {path: split for path in inside if (split := named[path.parts[depth]][0])}, depth + 1
    # A lone train folder holds speakers, whom the hash divides.
    speakers = {path.parts[depth + 1] if len(path.parts) > depth + 2 else None for path in inside}
    return {}, depth + 1 if len(speakers) > 1 and None not in speakers and rests == {""} else 0


def audio_files(root: Path) -> Iterator[Path]:
    """Yield the audio files below a folder, and warn of subfolders that cannot be listed."""
    return filter(is_audio_file, map(Path, files_below(root, warns=True)))


def files_below(root: Path, but: Path | None = None, warns: bool = False) -> Iterator[str]:
    """Yield the files below a folder, except hidden ones and those in the folder `but`. Links are followed."""
    visited = {os.path.realpath(but)} if but else set()
    for folder, subfolders, files in os.walk(root, followlinks=True, onerror=_warn_unlistable if warns else None):
        if (real := os.path.realpath(folder)) in visited:  # a link back up would never end
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in _SYSTEM_FOLDERS)
        yield from (os.path.join(folder, name) for name in sorted(files) if not name.startswith("."))


def _warn_unlistable(error: OSError) -> None:
    log.warning(f"Skipping the folder {error.filename}: {error.strerror}.")
