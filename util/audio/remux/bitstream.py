"""Editing coded pictures, so that a camera's notes are removed and their display data is kept."""

import re
from collections.abc import Iterator

import av
import numpy as np

from util.audio.remux.metadata import Keep

_START_CODE = b"\0\0\1"
_T35, _USER_DATA, _TIME_CODE = 4, 5, 136  # SEI payload types; HDR10+ and closed captions are T.35 messages
# Frame packing, orientation, mastering display, light level, alternative transfer and ambient light.
_LASTING_MESSAGES = (45, 47, 137, 144, 147, 148)
_DOLBY_VISION_RPU = 62  # an HEVC NAL unit type
# It gives only the encoder's settings, and decoders read its version to work round old bugs.
_ENCODER_NOTE = re.compile(rb".{16}x26[45] (- core|\(build) \d+", re.DOTALL)
_JPEG_NOTES = (*range(0xE0, 0xF0), 0xFE)  # APPn and COM segments
_JPEG_PLAYBACK = (b"JFIF\0", b"AVI1", b"AVID", b"Adobe", b"ICC_PROFILE\0", b"CS=ITU601", b"\0\0\0\0mjpg")
_DV_SUBCODE, _DV_VAUX, _DV_AUDIO = 1, 2, 3  # sections of a DV frame
_DV_PLAYBACK_PACKS = (0x60, 0x61, 0x65)  # the format, the aspect ratio and closed captions


def scrubbed(packet: av.Packet, picture: av.VideoStream, keep: Keep) -> av.Packet:
    """Return the packet without the time, place and device that cameras write into it, and without DV's sound."""
    codec, data = picture.codec_context.name, bytes(packet)
    if codec == "dvvideo":
        clean = _scrubbed_dv(data, keep)
    elif codec in ("h264", "hevc") and not keep.metadata:
        clean = _scrubbed_nal_units(data, codec, picture.codec_context.extradata or b"")
    elif codec == "mjpeg" and not keep.metadata:
        clean = _scrubbed_jpeg(data)
    else:
        return packet
    return packet if clean == data else _with_data(packet, clean)


class DisplayData:
    """Carries HDR, Dolby Vision, 3D and caption data from H.264 or HEVC pictures to the same ones encoded anew."""

    def __init__(self, picture: av.VideoStream) -> None:
        self._codec = picture.codec_context.name
        # This filter also repeats before each keyframe what the container's header holds.
        self._to_annex_b = av.BitStreamFilterContext(f"{self._codec}_mp4toannexb", picture)
        self._lasting: dict[int, bytes] = {}
        self._by_time: dict[int | None, tuple[list[bytes], list[bytes]]] = {}  # units before and after the slices

    def read(self, packet: av.Packet, is_shown: bool) -> None:
        """Note what a packet of the source carries."""
        before, after = [], []
        for part in self._to_annex_b.filter(_with_data(packet, bytes(packet))):
            for unit in _annex_b_units(bytes(part)):
                if self._codec == "hevc" and unit[0] >> 1 == _DOLBY_VISION_RPU:
                    after.append(unit)
                for kind, payload in _messages(unit, self._codec):
                    if kind == _T35:
                        before.append(_sei([(kind, payload)], unit[: _header_size(self._codec)]))
                    elif kind in _LASTING_MESSAGES:
                        self._lasting[kind] = _sei([(kind, payload)], unit[: _header_size(self._codec)])
        if is_shown:
            self._by_time[packet.pts] = before, after

    def added_to(self, packet: av.Packet) -> av.Packet:
        """Return a new packet in Annex B form, with the data that the source's packet of the same time carried."""
        before, after = self._by_time.pop(packet.pts, ([], []))
        before += self._lasting.values() if packet.is_keyframe else ()
        units = _annex_b_units(bytes(packet))
        is_slice = [unit[0] >> 1 < 32 if self._codec == "hevc" else unit[0] & 31 <= 5 for unit in units]
        first = is_slice.index(True)
        units = [*units[:first], *before, *units[first:], *after]
        return _with_data(packet, b"".join(b"\0" + _START_CODE + unit for unit in units))


def _with_data(packet: av.Packet, data: bytes) -> av.Packet:
    new = av.Packet(len(data))  # by its size, so that it gets the padding that FFmpeg expects
    new.update(data)
    for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
        if (value := getattr(packet, name)) is not None:
            setattr(new, name, value)
    for side_data in packet.iter_sidedata():
        new.set_sidedata(side_data)
    return new


def _scrubbed_nal_units(data: bytes, codec: str, extradata: bytes) -> bytes:
    """Scrub a packet's NAL units, which follow lengths under avcC or hvcC extradata, and else start codes."""
    place = 4 if codec == "h264" else 21
    width = (extradata[place] & 3) + 1 if len(extradata) > place and extradata[0] == 1 else 0
    units = [*_counted_units(data, width)] if width else _annex_b_units(data)
    clean = [_without_notes(unit, codec) for unit in units]
    if clean == units:
        return data
    return b"".join((len(unit).to_bytes(width) if width else b"\0" + _START_CODE) + unit for unit in clean if unit)


def _counted_units(data: bytes, width: int) -> Iterator[bytes]:
    end = 0
    while (start := end + width) < len(data):
        end = start + int.from_bytes(data[end:start])
        if end > start:
            yield data[start:end]


def _annex_b_units(data: bytes) -> list[bytes]:
    return [unit for part in data.split(_START_CODE)[1:] if (unit := part.rstrip(b"\0"))]


def _without_notes(unit: bytes, codec: str) -> bytes:
    """Remove the user data in which camcorders write date and GPS position. A unit with nothing else becomes empty."""
    messages = [*_messages(unit, codec)]
    kept = [one for one in messages if one[0] not in (_USER_DATA, _TIME_CODE) or _ENCODER_NOTE.match(one[1])]
    return unit if kept == messages else _sei(kept, unit[: _header_size(codec)]) if kept else b""


def _header_size(codec: str) -> int:
    return 2 if codec == "hevc" else 1


def _messages(unit: bytes, codec: str) -> Iterator[tuple[int, bytes]]:
    """Yield the type and payload of each SEI message in a NAL unit, as section 7.3.2.3 of H.264 lays them out."""
    if not (unit[0] >> 1 in (39, 40) if codec == "hevc" else unit[0] & 31 == 6):
        return
    data, place = unit[_header_size(codec) :].replace(b"\0\0\3", b"\0\0"), 0
    header = re.compile(rb"(\xff*[^\xff])(\xff*[^\xff])")  # each number is the sum of its bytes
    while data[place : place + 1] != b"\x80" and (found := header.match(data, place)):
        place = found.end() + sum(found[2])
        yield sum(found[1]), data[found.end() : place]


def _sei(messages: list[tuple[int, bytes]], header: bytes) -> bytes:
    def number(value: int) -> bytes:
        return b"\xff" * (value // 255) + bytes([value % 255])

    data = b"".join(number(kind) + number(len(payload)) + payload for kind, payload in messages) + b"\x80"
    return header + re.sub(rb"\x00\x00(?=[\x00-\x03])", b"\0\0\3", data)


def _scrubbed_jpeg(data: bytes) -> bytes:
    """Zero EXIF, XMP and comments. Removing them would break the byte offsets in QuickTime's header."""
    clean, place = bytearray(data), 0
    while (place := data.find(b"\xff\xd8", place) + 2) > 1:  # an interlaced picture is two images
        while place + 4 <= len(data) and data[place] == 0xFF and (marker := data[place + 1]) != 0xDA:
            end = min(place + 2 + int.from_bytes(data[place + 2 : place + 4]), len(data))
            if marker in _JPEG_NOTES and not data.startswith(_JPEG_PLAYBACK, place + 4):
                clean[place + 4 : end] = bytes(max(end - place - 4, 0))
            place = end
    return bytes(clean)


def _scrubbed_dv(data: bytes, keep: Keep) -> bytes:
    """Blank the sound and the date among a DV frame's blocks of 80 bytes. All ones mean "no information"."""
    clean = np.frombuffer(data, np.uint8).copy()
    blocks = clean[: len(clean) // 80 * 80].reshape(-1, 80)
    section = blocks[:, 0] >> 5
    blocks[section == _DV_AUDIO, 3:] = 0xFF
    if not keep.metadata:
        blocks[section == _DV_SUBCODE, 3:] = 0xFF
        packs = blocks[section == _DV_VAUX, 3:78].reshape(-1, 5)
        packs[~np.isin(packs[:, 0], _DV_PLAYBACK_PACKS)] = 0xFF
        blocks[section == _DV_VAUX, 3:78] = packs.reshape(-1, 75)
    return clean.tobytes()
