"""The tags that an output takes over from its source. By default they are only those that playback needs."""

import math
from typing import TYPE_CHECKING, NamedTuple

from av.container import InputContainer
from av.stream import Stream

if TYPE_CHECKING:
    from av.container.core import Chapter

_PLAYBACK_TAGS = ("language", "alpha_mode", "stereo_mode")  # the last two say how to show a Matroska picture
# These describe how the source was encoded, and would be untrue of the output.
_OUTDATED_TAGS = (
    *("duration", "bps", "number_of", "_statistics", "encoder", "major_brand", "minor_version", "compatible_brands"),
    *("replaygain", "r128", "itunsmpb", "itunnorm"),
)


class Keep(NamedTuple):
    """What the user wants copied, although it may tell who spoke, where and when."""

    metadata: bool = False
    tracks: bool = False  # a video's other sound tracks


NOTHING = Keep()


def file_tags(source: InputContainer) -> dict[str, str]:
    """Return the tags of the file as a whole. Their names are in lower case, except Apple's dotted ones."""
    of_stream = source.streams[0].metadata if source.format.name == "ogg" else {}  # Ogg keeps them there
    found = _up_to_date({**of_stream, **source.metadata})
    return {key if "." in key else key.lower(): value for key, value in found.items() if value}


def stream_tags(stream: Stream, keep: Keep) -> dict[str, str]:
    """Return the tags that the output's copy of this stream gets."""
    tags = _up_to_date(stream.metadata)
    return {key: value for key, value in tags.items() if keep.metadata or key.lower() in _PLAYBACK_TAGS}


def chapters(source: InputContainer, keep: Keep, end: float = math.inf) -> list["Chapter"]:
    """Return the source's chapters up to `end` seconds. Numbers replace their titles, unless metadata is kept."""
    found = [one for one in source.chapters() if one["start"] * (one["time_base"] or 0) < end]
    for number, chapter in enumerate(found, 1):
        chapter["id"] = number  # Matroska's is random, and would tie the output to its source
        chapter["metadata"] = chapter["metadata"] if keep.metadata else {"title": f"Chapter {number}"}
        if chapter["time_base"] and math.isfinite(end):
            chapter["end"] = min(chapter["end"], round(end / chapter["time_base"]))
    return found


def _up_to_date(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not key.lower().startswith(_OUTDATED_TAGS)}
