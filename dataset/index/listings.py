"""The listing of a large corpus, which holds while none of its files has changed."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataset.cache import digest_of
from dataset.corpora import list_corpora
from dataset.index.entry import Entry, building_many
from dataset.index.stamps import files_under, stamp_of
from dataset.layouts.kaldi import SCRIPT_NAME
from dataset.recordings import Listing, Recording
from util.log import log_kept

LEAST_RECORDINGS = 5000  # fewer are opened and checked at every start, within seconds


class ListingIndex:
    def __init__(self, places: Sequence[Path], root: Path) -> None:
        """`root` is the cache's."""
        self._places = places
        identity = ["listing", [(str(place), os.path.abspath(place)) for place in places]]
        self._entry = Entry(root, identity)
        self._files = files_under((one.parent if one.name == SCRIPT_NAME else one for one in places), but=root)
        # Before anything is read, so that a change meanwhile counts. From other places, the same files list otherwise.
        self._stamp = stamp_of(self._files) + digest_of(identity)

    def listing(self, trusted: bool) -> Listing:
        if trusted and (kept := self._kept()) is not None:
            return kept
        with log_kept() as told:
            listing = list_corpora(self._places)
        return self.keep(listing, told) if len(listing.recordings) >= LEAST_RECORDINGS else listing

    def keep(self, listing: Listing, told: Sequence[logging.LogRecord] = ()) -> Listing:
        """Returns it with its stamp."""
        outside = sorted({str(one.path) for one in listing.recordings}.difference(self._files))  # as a manifest's
        record = {
            "stamp": (stamp := self._stamp + stamp_of(outside)),
            "outside": outside,
            "recordings": list(map(_row, listing.recordings)),
            "left_out": [(_row(one), reason) for one, reason in listing.left_out],
        }
        self._entry.write(record, told)
        return replace(listing, stamp=stamp)

    def _kept(self) -> Listing | None:
        with building_many():
            if not (record := self._entry.read()) or record["stamp"] != self._stamp + stamp_of(record["outside"]):
                return None
            self._entry.use(record)
            left_out = [(_recording(*row), reason) for row, reason in record["left_out"]]
            return Listing([_recording(*row) for row in record["recordings"]], left_out, record["stamp"])


def _row(one: Recording) -> tuple[Any, ...]:
    return str(one.path), one.name, one.speaker, one.text, one.corpus, one.span, one.split, one.id


def _recording(path: str, name: str, speaker: str, text: str | None, corpus: int, span: Any, *rest: Any) -> Recording:
    return Recording(Path(path), name, speaker, text, corpus, span and tuple(span), *rest)
