"""Recording a picture's pixel aspect ratio in a finished Matroska or WebM file.

FFmpeg's muxer takes the ratio from a field of the stream that PyAV cannot set. So such a track's name is padded, and
once the file is written, the elements for its display size take the padding's place.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import BinaryIO

NAME_PADDING = " " * 48
OPTIONS = {"write_crc32": "0"}  # a checksum of the tracks would no longer hold

_SEGMENT, _TRACKS, _TRACK_ENTRY, _NAME, _VIDEO, _VOID = 0x18538067, 0x1654AE6B, 0xAE, 0x536E, 0xE0, 0xEC
_PIXEL_WIDTH, _PIXEL_HEIGHT, _DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT = 0xB0, 0xBA, 0x54B0, 0x54BA, 0x54B2
_CROP_BOTTOM, _CROP_TOP, _CROP_LEFT, _CROP_RIGHT = 0x54AA, 0x54BB, 0x54CC, 0x54DD
_IN_PIXELS, _AS_RATIO = 0, 3
_HEADER_BYTES = 2**22  # the tracks lie well within these


def set_pixel_aspect_ratios(file: BinaryIO, ratios: Sequence[Fraction], is_webm: bool) -> None:
    """Give these ratios, in turn, to the tracks whose names end with `NAME_PADDING`."""
    file.seek(0)
    data, rest = file.read(_HEADER_BYTES), iter(ratios)
    span = slice(0, len(data))
    for wanted in (_SEGMENT, _TRACKS):
        span = next(inside for kind, inside in _elements(data, span) if kind == wanted)
    for kind, inside in _elements(data, span):
        entry = _children(data[inside]) if kind == _TRACK_ENTRY else []
        if dict(entry).get(_NAME, b"").endswith(NAME_PADDING.encode()):
            changed = {
                _NAME: dict(entry)[_NAME].removesuffix(NAME_PADDING.encode()),
                _VIDEO: _reshaped(dict(entry)[_VIDEO], next(rest), is_webm),
            }
            new = _joined([(one, changed.get(one, value)) for one, value in entry if changed.get(one) != b""])
            room = inside.stop - inside.start - len(new) - 9
            file.seek(inside.start)
            file.write(new + bytes([_VOID]) + (1 << 56 | room).to_bytes(8) + bytes(room))


def _reshaped(video: bytes, ratio: Fraction, is_webm: bool) -> bytes:
    children = _children(video)
    old = {kind: int.from_bytes(value) for kind, value in children}
    # The muxer has written a display size for square pixels if the picture is 3D.
    width = old.get(_DISPLAY_WIDTH, old[_PIXEL_WIDTH] - old.get(_CROP_LEFT, 0) - old.get(_CROP_RIGHT, 0)) * ratio
    height = old.get(_DISPLAY_HEIGHT, old[_PIXEL_HEIGHT] - old.get(_CROP_TOP, 0) - old.get(_CROP_BOTTOM, 0))
    size = (round(width), height, _IN_PIXELS) if is_webm else (*(width / height).as_integer_ratio(), _AS_RATIO)
    new = dict(zip((_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT), size, strict=True))
    return _joined([one for one in children if one[0] not in new] + [(kind, new[kind].to_bytes(4)) for kind in new])


def _elements(data: bytes, span: slice) -> Iterator[tuple[int, slice]]:
    """Yield the ID and the byte range of each EBML element's contents. A number's leading zeros tell its length."""
    place = span.start
    while place < span.stop:
        size_at = place + 9 - data[place].bit_length()
        width = 9 - data[size_at].bit_length()
        start = size_at + width
        end = start + int.from_bytes(data[size_at:start]) - (1 << 7 * width)
        yield int.from_bytes(data[place:size_at]), slice(start, end)
        place = end


def _children(data: bytes) -> list[tuple[int, bytes]]:
    return [(kind, data[inside]) for kind, inside in _elements(data, slice(0, len(data)))]


def _joined(children: list[tuple[int, bytes]]) -> bytes:
    parts = []
    for kind, value in children:
        width = ((len(value) + 1).bit_length() + 6) // 7  # a size of all ones would mean "unknown"
        parts += [kind.to_bytes((kind.bit_length() + 7) // 8), (1 << 7 * width | len(value)).to_bytes(width), value]
    return b"".join(parts)
