"""Lhotse's cut sets, and its supervision sets beside their recording sets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dataset.layouts.manifest import locate, name_from
from dataset.layouts.tables import json_objects
from dataset.recordings import Listing, Recording, name_with_span, printable
from util.errors import TimbrelError
from util.log import log

Json = dict[str, Any]
_ROUNDING_SECONDS = 0.002


def is_lhotse(first: Json) -> bool:
    """Tell a manifest of Lhotse's by its first object."""
    is_cut = str(first.get("type")).endswith("Cut")
    return is_cut or {"recording_id", "start", "duration"} <= first.keys() or {"sources", "num_samples"} <= first.keys()


def list_lhotse(path: Path) -> Listing:
    """List each supervision once, and each cut that has none. What Lhotse makes as it loads is left out."""
    found = dict[Recording, str | None]()
    for line, cut in _cuts(path):
        try:
            for recording, obstacle in _supervisions(cut, path):
                found[recording] = found.get(recording, obstacle) and obstacle
        except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
            raise TimbrelError(
                f"{path}, line {line}: this is not as Lhotse writes it ({error!r}).", "Write it again with `to_file`."
            ) from error
    log.info(f"Reading {path} as a manifest of Lhotse's.")
    return Listing([one for one in found if not found[one]], [(one, why) for one, why in found.items() if why])


def _cuts(path: Path) -> Iterator[tuple[int, Json]]:
    """Yield the cuts with their lines. A supervision or a recording becomes a cut of the whole recording."""
    recordings = dict[str, Json]()
    for line, one in json_objects(path):
        if "recording_id" in one:
            recordings = recordings or _recordings_beside(path)
            if (recording := recordings.get(str(one["recording_id"]))) is None:
                raise TimbrelError(f"{path}, line {line}: no recording has the id '{one['recording_id']}'.", "Add it.")
            yield line, {**recording, "start": 0, "recording": recording, "supervisions": [one]}
        else:
            yield line, {**one, "start": 0, "recording": one} if "sources" in one else one


def _recordings_beside(path: Path) -> dict[str, Json]:
    beside = path.with_name(path.name.replace("supervisions", "recordings"))
    if beside == path or not beside.is_file():
        raise TimbrelError(
            f"{path} has supervisions alone, and no recording set of the same name lies beside it.",
            "Give a cut set, as `lhotse cut simple` writes.",
        )
    return {str(one.get("id")): one for _, one in json_objects(beside)}


def _supervisions(cut: Json, manifest: Path) -> Iterator[tuple[Recording, str | None]]:
    """Yield each supervision of a cut, with any reason not to use it."""
    if "tracks" in cut:  # of a padded, joined or mixed cut, whose parts are recordings as they are
        for track in cut["tracks"]:
            if track["cut"].get("supervisions") or (track is cut["tracks"][0] and "recording" in track["cut"]):
                yield from _supervisions(track["cut"], manifest)
        return
    home, recording = manifest.parent, cut.get("recording", {"sources": []})
    for one in cut.get("supervisions") or [{"id": cut["id"], "start": 0, "duration": cut["duration"]}]:
        wanted = one.get("channel", cut.get("channel"))
        wanted = set(wanted if isinstance(wanted, list) else [wanted]) - {None}
        source = next((one for one in recording["sources"] if wanted & set(one["channels"])), None)
        source = source or next(iter(recording["sources"]), {"type": None})
        start = max(0.0, round(float(cut.get("start", 0) + one["start"]), 6))
        end = round(float(cut.get("start", 0) + one["start"] + one["duration"]), 6)
        if not start < end:
            raise ValueError(f"{one['id']} has no duration")
        is_whole = start < _ROUNDING_SECONDS and end > recording.get("duration", 0) - _ROUNDING_SECONDS
        obstacle = _obstacle(source, recording, wanted)
        span, speaker = None if is_whole else (start, end), one.get("speaker")
        path = manifest if obstacle else locate(str(source["source"]), home)
        name = str(one["id"]) if obstacle else name_with_span(name_from(home, path), span)
        own = printable(home.resolve().name if speaker is None else str(speaker))
        text = " ".join((one.get("text") or "").split()) or None
        yield Recording(path, name, own, text, span=span, is_speaker_guessed=speaker is None), obstacle


def _obstacle(source: Json, recording: Json, channels: set[int]) -> str | None:
    if source["type"] != "file":
        return "its audio is in no plain file; write it to one with `CutSet.save_audios`"
    if any(one["name"] != "Resample" for one in recording.get("transforms") or ()):
        return "Lhotse alters it as it loads it; write it to a file with `CutSet.save_audios`"
    if channels and len(source["channels"]) > 1 and not channels.issuperset(source["channels"]):
        remedy = "write it to a file with `trim_to_supervisions(keep_overlapping=False).save_audios`"
        return f"its file has other channels, which would be mixed in; {remedy}"
    return None
