"""An index of a large corpus's listing and items, kept in the cache so that the next start opens none of its files."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataset.cache.folders import INDEX, digest_of, entry_folder, entry_path, mark_used, read_json_entry, write_entry
from dataset.corpora import SingleSpeaker, list_corpora
from dataset.corpus import Corpus, Item, slice_of
from dataset.layouts.folders import files_below
from dataset.layouts.kaldi import SCRIPT_NAME
from dataset.recordings import Listing, Recording
from dataset.split_record import Resumed
from dataset.splits import SplitSettings
from util.audio.scan import SCAN_VERSION
from util.errors import TimbrelError
from util.log import log, log_kept
from util.process.memory import building_many

_VERSION = 5  # raise it when layouts, verdicts or splits change
LEAST_RECORDINGS = 5000  # fewer are opened and checked at every start, within seconds


class _Entry:
    """One index file. It keeps the warnings that were logged while it was made, and repeats them when it is used."""

    def __init__(self, root: Path, identity: object) -> None:
        self._path = entry_path(entry_folder(root, INDEX, _VERSION), digest_of(identity), ".json")

    def read(self) -> dict[str, Any]:
        return read_json_entry(self._path)

    def use(self, record: Mapping[str, Any]) -> None:
        mark_used(self._path)
        for warning in record["warnings"]:
            log.warning(warning)

    def write(self, record: Mapping[str, Any], logged: Iterable[logging.LogRecord]) -> None:
        warnings = [line.getMessage() for line in logged if line.levelno == logging.WARNING]
        with suppress(TimbrelError):  # a read-only cache still does for training
            write_entry(self._path, json.dumps({**record, "warnings": warnings}).encode())


def _stamp_of(files: Iterable[str]) -> str:
    stamp = hashlib.sha256()
    for file in files:
        try:
            status = os.stat(file)
            stamp.update(os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
        except OSError:
            stamp.update(os.fsencode(f"{file} absent\0"))
    return stamp.hexdigest()


class ListingIndex:
    """Caches the listing of a large corpus, for as long as none of its files changes."""

    def __init__(self, places: Sequence[Path], root: Path, single: SingleSpeaker = False) -> None:
        """Note the size and times of each file in these places. `root` is the cache's folder."""
        self._places, self._single = places, single
        identity = ["listing", [(str(place), os.path.abspath(place)) for place in places], single]
        self._entry = _Entry(root, identity)
        homes = [one.parent if one.name == SCRIPT_NAME else one for one in places]
        self._files = [file for one in homes for file in (files_below(one, but=root) if one.is_dir() else [str(one)])]
        # The stamp is taken first, so that a change meanwhile counts. The listing also depends on the places given.
        self._stamp = _stamp_of(self._files) + digest_of(identity)

    def listing(self, trusted: bool) -> Listing:
        """Return the cached listing if it is `trusted` and current. Otherwise list the corpus, and cache that."""
        if trusted and (kept := self._kept()) is not None:
            return kept
        with log_kept() as logged:
            listing = list_corpora(self._places, self._single)
        if len(listing.recordings) < LEAST_RECORDINGS:
            return listing
        outside = sorted({str(one.path) for one in listing.recordings}.difference(self._files))  # a manifest's may be
        record = {
            "stamp": (stamp := self._stamp + _stamp_of(outside)),
            "outside": outside,
            "recordings": list(map(_row, listing.recordings)),
            "left_out": [(_row(one), reason) for one, reason in listing.left_out],
        }
        self._entry.write(record, logged)
        return replace(listing, stamp=stamp)

    def _kept(self) -> Listing | None:
        with building_many():
            if not (record := self._entry.read()) or record["stamp"] != self._stamp + _stamp_of(record["outside"]):
                return None
            self._entry.use(record)
            left_out = [(_recording(*row), reason) for row, reason in record["left_out"]]
            return Listing([_recording(*row) for row in record["recordings"]], left_out, record["stamp"])


def _row(one: Recording) -> tuple[Any, ...]:
    path, *rest = vars(one).values()
    return str(path), *rest


def _recording(path: str, name: str, speaker: str, text: str | None, corpus: int, span: Any, *rest: Any) -> Recording:
    return Recording(Path(path), name, speaker, text, corpus, span and tuple(span), *rest)


class ItemIndex:
    """Caches the items of a corpus in each split. It does nothing for a listing that has no stamp."""

    def __init__(
        self, listing: Listing, split: SplitSettings, empty: Corpus, resumed: Resumed | None, is_screened: bool
    ) -> None:
        """`empty` is the corpus before it has any items."""
        self._recordings, self._empty, self._resumed = listing.recordings, empty, resumed
        self._stamp = listing.stamp and listing.stamp + _stamp_of(split.lists.values())
        first = [str(one.path.absolute()) for one in listing.recordings[:1]]
        identity = ["items", first, split.model_dump(mode="json"), empty.store.folders, SCAN_VERSION, is_screened]
        self._entries = [_Entry(empty.store.root, [identity, False])]
        if resumed is not None:  # which may have kept recordings in other splits than a fresh run would choose
            self._entries.append(_Entry(empty.store.root, [identity, True]))

    def kept(self) -> Corpus | None:
        """Return the cached corpus, or None if it is outdated, lacks features, or is not the resumed run's."""
        for entry in self._entries if self._stamp else ():
            with building_many():
                record = entry.read()
                if record.get("stamp") != self._stamp or not self._empty.store.has_all(record["keys"]):
                    continue
                keys = iter(record["keys"])
                items = {
                    split: [_item(next(keys), self._recordings[place], *rest) for place, *rest in rows]
                    for split, rows in record["rows"].items()
                }
            corpus = replace(self._empty, speakers=tuple(record["speakers"]), items=items, copies=record["copies"])
            if self._resumed is None or self._resumed.agrees_with(corpus):
                log.info("No file of the data has changed since it was prepared. `timbrel prepare` checks each again.")
                entry.use(record)
                return corpus
        return None

    def keep(self, corpus: Corpus, logged: Sequence[logging.LogRecord]) -> None:
        if not self._stamp:
            return
        places = {recording: index for index, recording in enumerate(self._recordings)}
        rows = {split: [_item_row(one, places[one.whole[0]]) for one in some] for split, some in corpus.items.items()}
        record = {"stamp": self._stamp, "speakers": corpus.speakers, "copies": corpus.copies, "rows": rows}
        keys = [item.audio_hash for some in corpus.items.values() for item in some]
        record |= {"folders": corpus.store.folders, "keys": keys}  # pruning spares these features
        self._entries[-1].write(record, logged)


def _item_row(item: Item, place: int) -> tuple[Any, ...]:
    span = item.recording.span if item.as_slice else None
    return place, item.speaker, item.frames, item.cut_from and item.cut_from[1], span


def _item(key: str, whole: Recording, speaker: int, frames: int, whole_hash: str | None, span: Any) -> Item:
    part = whole if span is None else slice_of(whole, key, span)[0]
    return Item(part, key, speaker, 0, frames, None if whole_hash is None else (whole, whole_hash))
