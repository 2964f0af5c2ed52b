"""Folders of audio files: a published corpus, a subfolder a speaker, or one speaker's."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dataset.layouts.published import Known, PublishedLayouts
from dataset.layouts.transcripts import Transcripts
from dataset.recordings import SPLIT_NAMES, Listing, Recording, Split, printable
from util.audio.reader import is_audio_file
from util.errors import TimbrelError, name_few
from util.log import log

_LAYOUT = "Give a folder with a subfolder of recordings for each speaker, such as voices/anna/001.wav."
_NOBODYS_NAMES = ("wav", "wavs", "audio", "clips", "recordings")
_SYSTEM_FOLDERS = ("@eaDir", "$RECYCLE.BIN", "__MACOSX")


def list_folder(root: Path) -> Listing:
    paths = sorted((path.relative_to(root) for path in audio_files(root)), key=Path.as_posix)
    if not paths:
        raise TimbrelError(f"Found no audio files in {root}. {_LAYOUT}")
    layouts, whole = PublishedLayouts(), Path(os.path.abspath(root))
    known = {path: found for path in paths if (found := layouts.know(whole / path))}
    if known:
        log.info(f"{root} has the layout of {name_few({one.corpus for one in known.values()})}.")
    splits = _splits_by_folder(paths)
    speakers = _speakers_by_folder(root, paths, known, is_divided=bool(splits))
    transcripts, listing = Transcripts(root), Listing()
    for path in paths:
        recording = Recording(root / path, printable(path.as_posix()), "", transcripts.of(path), split=splits.get(path))
        if path in known:
            speaker, left_out = known[path].speaker, known[path].left_out
            recording = replace(recording, text=recording.text or known[path].text)
        else:
            speaker = speakers.get(path, "")
            left_out = None if speaker else "it is in no speaker's folder"
        recording = replace(recording, speaker=printable(speaker))
        if left_out:
            listing.left_out.append((recording, left_out))
        else:
            listing.recordings.append(recording)
    return listing


def _speakers_by_folder(
    root: Path, paths: Sequence[Path], known: dict[Path, Known], is_divided: bool
) -> dict[Path, str]:
    """For the files of no published corpus. Those that lie loose beside speakers' folders get none."""
    owners = {path.parts[0]: one.speaker for path, one in known.items()}
    others = [path for path in paths if path not in known and owners.get(path.parts[0]) in (None, path.parts[0])]
    folders = {
        path: [name for name in path.parts[int(is_divided) : -1] if name.lower() not in _NOBODYS_NAMES]
        for path in others
    }
    loose, filed = [path for path in others if not folders[path]], [path for path in others if folders[path]]
    if not filed and not known:
        return dict.fromkeys(loose, root.resolve().name)
    if len(loose) > len(filed) + len(known):
        raise TimbrelError(
            f"{root} has {len(loose)} recordings of its own, and others in subfolders, so it is not clear whose they "
            "are. Move them into a subfolder for their speaker, or give a folder that holds this one alone."
        )
    speakers = {path: folders[path][0] for path in filed}
    inner = {folders[path][1] if len(folders[path]) > 1 else None for path in filed}
    if len(set(speakers.values())) == 1 and len(inner) > 1 and None not in inner and not known:
        log.warning(
            f"Taking all of '{speakers[filed[0]]}' as one speaker. If its subfolders "
            f"({name_few(set(filter(None, inner)))}) are speakers, give {root / filed[0].parts[0]} as the data."
        )
    return speakers


def _splits_by_folder(paths: Sequence[Path]) -> dict[Path, Split]:
    """Of a corpus that comes divided into folders such as train and test."""
    splits = {path: SPLIT_NAMES[top] for path in paths if (top := path.parts[0].lower()) in SPLIT_NAMES}
    is_divided = all(path in splits for path in paths if len(path.parts) > 1)  # else Val and Dev are people
    return splits if is_divided and {"train"} < set(splits.values()) else {}


def audio_files(root: Path) -> Iterator[Path]:
    visited = set()
    for folder, subfolders, files in os.walk(root, followlinks=True, onerror=_warn_unlistable):
        if (real := os.path.realpath(folder)) in visited:  # a link back up would never end
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in _SYSTEM_FOLDERS)
        yield from filter(is_audio_file, (Path(folder, name) for name in files if not name.startswith(".")))


def _warn_unlistable(error: OSError) -> None:
    log.warning(f"Skipping the folder {error.filename}: {error.strerror}.")
