"""The items of a large corpus, which hold while its listing and split are the same and their features are there."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dataset.corpus import Item, Selection
from dataset.index.entry import Entry, building_many
from dataset.index.stamps import stamp_of
from dataset.ledger import Resumed
from dataset.recordings import Listing, Recording
from dataset.splits import SplitSettings
from dataset.store import FeatureStore
from util.log import log
from util.survey import SURVEY_VERSION


class ItemIndex:
    """Does nothing for a listing that has no stamp."""

    def __init__(self, listing: Listing, split: SplitSettings, store: FeatureStore, resumed: Resumed | None) -> None:
        self._recordings, self._store, self._resumed = listing.recordings, store, resumed
        self._stamp = listing.stamp and listing.stamp + stamp_of(split.lists.values())
        first = [str(one.path.absolute()) for one in listing.recordings[:1]]
        identity = ["items", first, split.model_dump(mode="json"), store.folders, SURVEY_VERSION]
        # A resumed run may have kept recordings in other splits than a fresh one would choose.
        self._entries = [Entry(store.root, [identity, again]) for again in (False, True)[: 1 + (resumed is not None)]]

    def kept(self) -> Selection | None:
        for entry in self._entries if self._stamp else ():
            with building_many():
                if (record := entry.read()).get("stamp") != self._stamp or not self._store.has_all(record["keys"]):
                    continue
                selection = self._selection(record)
            if self._resumed is None or self._resumed.agrees_with(selection):
                log.info("No file of the data has changed since it was prepared. `timbrel prepare` checks each again.")
                entry.use(record)
                return selection
        return None

    def keep(self, selection: Selection, told: Sequence[logging.LogRecord] = ()) -> None:
        if not self._stamp:
            return
        places = {recording: index for index, recording in enumerate(self._recordings)}
        record = {
            "stamp": self._stamp,
            "speakers": selection.speakers,
            "copies": selection.copies,
            "rows": {
                split: [_row(one, places[one.whole[0]]) for one in some] for split, some in selection.items.items()
            },
            # Pruning reads these two.
            "folders": self._store.folders,
            "keys": [item.audio_hash for some in selection.items.values() for item in some],
        }
        self._entries[-1].write(record, told)

    def _selection(self, record: dict[str, Any]) -> Selection:
        keys, recordings = iter(record["keys"]), self._recordings
        items = {
            split: [_item(next(keys), recordings[place], *rest) for place, *rest in rows]
            for split, rows in record["rows"].items()
        }
        return Selection(tuple(record["speakers"]), items, record["copies"])


def _row(item: Item, place: int) -> tuple[Any, ...]:
    slice_name = None if item.recording == item.whole[0] else item.recording.name
    return place, item.speaker, item.frames, item.cut_from and item.cut_from[1], slice_name


def _item(key: str, whole: Recording, speaker: int, frames: int, whole_hash: str | None, name: str | None) -> Item:
    part = whole if name is None else replace(whole, name=name, text=None)
    return Item(part, key, speaker, 0, frames, None if whole_hash is None else (whole, whole_hash))
