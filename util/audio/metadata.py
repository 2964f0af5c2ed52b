"""What an output takes over from its source. By default that is only what playback needs."""

from typing import NamedTuple


class Keep(NamedTuple):
    """What the user wants copied, although it may tell who spoke, where and when."""

    metadata: bool = False
    tracks: bool = False  # a video's other sound tracks


NOTHING = Keep()
