"""Channel layouts: which loudspeaker each channel is for, and how it gets there in a format that has other layouts."""

from collections.abc import Sequence

import av
import numpy as np

Speakers = tuple[str, ...]  # FFmpeg's name for each channel in turn, such as ("FL", "FR", "FC")

# FLAC and Ogg define these for one to eight channels, and players assume them where a file names none.
USUAL_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_VORBIS_ORDER = ("FL", "FC", "FR", "SL", "SR", "BL", "BR", "BC", "LFE")
_APPLE_7_1_ORDER = ("FL", "FR", "FC", "LFE", "SL", "SR", "BL", "BR")
_SIDE_AS_BACK = {"SL": "BL", "SR": "BR"}


def _named(layout: av.AudioLayout | str) -> Speakers:
    return tuple(channel.name for channel in av.AudioLayout(layout).channels)


_WAV_ORDER = _named("0x3ffff")  # which is FFmpeg's own


def usual_speakers(channels: int) -> Speakers:
    """Return the usual loudspeakers for this many channels, or none if there are more than have names."""
    if channels <= len(USUAL_LAYOUTS):
        return _named(USUAL_LAYOUTS[channels - 1])
    return _WAV_ORDER[:channels] if channels <= len(_WAV_ORDER) else ()


def speakers_of(layout: av.AudioLayout) -> Speakers:
    named = _named(layout)
    is_known = len(set(named) & set(_WAV_ORDER)) == len(named) > 1
    return named if is_known else usual_speakers(len(named))


def layout_of(speakers: Speakers) -> str:
    """Return the name of the layout that has these loudspeakers, in FFmpeg's order."""
    return av.AudioLayout(hex(sum(1 << _WAV_ORDER.index(one) for one in speakers))).name


def nearest_layout(speakers: Speakers, layouts: Sequence[str]) -> str:
    """Return the first of `layouts` that has all these loudspeakers, or else the last."""
    # A lone surround pair is the same pair, whether it is called side or back.
    renamed = {one if "BL" in speakers else _SIDE_AS_BACK.get(one, one) for one in speakers}
    return next((one for one in layouts if any(map(set(_named(one)).issuperset, (speakers, renamed)))), layouts[-1])


def mixing_matrix(speakers: Speakers, layout: str, container: str) -> np.ndarray:
    """Return gains (speakers, channels in the file's order) that spread a missing loudspeaker over its neighbours."""
    own, new = _named(layout_of(speakers)), _named(layout)
    order = _VORBIS_ORDER if container == "OGG" else _APPLE_7_1_ORDER if (container, layout) == ("aiff", "7.1") else new
    impulses = np.array([[one == other for other in own] for one in speakers], np.float32)
    frame = av.AudioFrame.from_ndarray(impulses.reshape(1, -1), format="flt", layout=layout_of(speakers))
    frame.sample_rate = 48000
    (mixed,) = av.AudioResampler("flt", layout).resample(frame)
    return mixed.to_ndarray().reshape(len(speakers), -1)[:, [new.index(one) for one in order if one in new]]
