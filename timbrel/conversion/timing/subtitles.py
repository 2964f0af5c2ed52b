"""Reading the cues of SRT, WebVTT, SBV and SubStation files.

pysubs2 reads them. It passes over a line of times that it cannot read, takes any line with two times for one, and keeps
no line numbers, so the lines are checked first.
"""

import html
import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pysubs2 import SSAFile
from pysubs2.formats.subrip import SubripFormat

from timbrel.conversion.timing.attribution import VOICE_TAG, attributed, plain_name
from timbrel.conversion.timing.rows import Timed, undoubled, within_limit
from util.errors import TimbrelError

_TIME = r"(?:\d{1,3}:[0-5]?\d|\d{1,3}):[0-5]?\d(?:[.,]\d{1,9})?"
_TIMING = re.compile(
    rf"({_TIME})(?: ?(?:[-\u2013\u2014]+ ?>|\u2192) ?|(?<=\.\d{{3}}),)({_TIME})(?: (?:[a-z]+|[XY][12]):\S+)*"
)
_BROKEN_TIMING = re.compile(r"^(\d+ )?\W*\d+:\d\S* ?-+>|--> ?-?\d+:\d|^\W*\d+:\d+:\d+[.,:]\d+(\W+\d+:\d|\W*$)")
_NAME_TAG = re.compile(r"^[<{](?!(?:[ibuscv]|em|strong|font|span|lang|ruby|br|an?\d)\b)(\w[^<>{}=:]*)[>}]", re.I)
_EVENT_FIELDS = re.compile(r"format:\w+,start,end,style,(name|actor),(\w+,){4}text")


class _Cues(SubripFormat):
    """pysubs2's SRT reader, widened to times without hours or decimals. Its WebVTT reader takes .50 for 50 ms."""

    TIMESTAMP = re.compile(r"(?:(\d+):)?(\d+):(\d+)(?:[.,](\d{1,3}))?")

    @staticmethod
    def timestamp_to_ms(groups: Sequence[str]) -> int:
        return SubripFormat.timestamp_to_ms([one or "0" for one in groups])


def has_cues(lines: Sequence[str]) -> bool:
    is_begun_so = lines[0].startswith("WEBVTT") or (lines[0].strip().isdecimal() and "-->" in "".join(lines[1:2]))
    return is_begun_so or any(_TIMING.fullmatch(" ".join(line.split())) for line in lines)


def read_cues(path: Path, lines: Sequence[str], names: Collection[str]) -> list[Timed]:
    """Read the cues of SRT, WebVTT or SBV, each labelled with its speaker."""
    lines = undoubled(lines)
    timings = ((index, _TIMING.fullmatch(" ".join(line.split()))) for index, line in enumerate(lines) if ":" in line)
    times = dict(within_limit(path, ((index, found.groups()) for index, found in timings if found)))
    _check_fractions(path, times)
    subtitles = SSAFile()
    _Cues.from_file(subtitles, io.StringIO("\n".join(_checked(path, lines, times))), "srt")
    cues = [
        Timed(f"{path}, line {index + 1}", one.start / 1000, one.end / 1000, html.unescape(one.plaintext))
        for index, one in zip(times, subtitles, strict=True)
    ]
    return attributed(cues, names)


def _check_fractions(path: Path, times: dict[int, tuple[str, ...]]) -> None:
    """Refuse unpadded fractions beside full ones: Teams has written 60 ms as 0:0:3.60, beside 0:0:5.320."""
    unpadded = [(index, one) for index, pair in times.items() for one in pair if re.search(r":\d[:.]", one)]
    if any(re.search(r"\.\d{3}", one) for _, one in unpadded):
        for index, one in unpadded:
            if re.search(r"\.[1-9]\d?$", one):
                raise TimbrelError(
                    f"{path}, line {index + 1}: the end of '{one}' may be decimals or milliseconds. Write 3 digits."
                )


def _checked(path: Path, lines: Sequence[str], times: dict[int, tuple[str, ...]]) -> Iterator[str]:
    """Yield the lines of times and of words, without WebVTT's comments and the cues' identifiers."""
    is_comment, is_webvtt, first = False, lines[0].startswith("WEBVTT"), next(iter(times), len(lines))
    for index, line in enumerate(" ".join(line.split()) for line in lines):
        begins_block = index == 0 or not lines[index - 1].strip()
        if begins_block or index in times:
            is_comment = is_webvtt and bool(re.match(r"(WEBVTT|NOTE|STYLE|REGION)( |$)", line))
        is_identifier = begins_block and index + 1 in times and (is_webvtt or line.isdecimal())
        if index in times:
            yield " --> ".join(times[index])
        elif _BROKEN_TIMING.search(line) and not (is_comment and begins_block):
            raise TimbrelError(f"{path}, line {index + 1}: write a cue's times as 00:00:01,000 --> 00:00:02,500.")
        elif line and not (is_comment or is_identifier):
            below = next((n for n in range(index + 1, min(index + 4, len(lines))) if lines[n].strip()), index + 1)
            if line.isdecimal() and below in times:
                continue
            if begins_block and line.isdecimal():
                raise TimbrelError(f"{path}, line {below + 1}: write a cue's times as 00:00:01,000 --> 00:00:02,500.")
            if re.search(r"<v\b(?! ?>)", VOICE_TAG.sub("", line), re.I):
                raise TimbrelError(f"{path}, line {index + 1}: write a voice tag as <v Anna>.")
            if index > first:
                line = re.sub(r"<br ?/?>", "\n", re.sub(rf"<{_TIME}>", "", _NAME_TAG.sub(r"[\1]", line)))
                # Escaped, a voice is not removed with the other tags, and a spoken time does not begin a cue.
                yield re.sub(r"(?<=\d):(?=\d)", "&#58;", VOICE_TAG.sub(lambda tag: f"&lt;{tag[0][1:]}", line))


def has_events(lines: Sequence[str]) -> bool:
    return any(line.strip().lower() in ("[script info]", "[events]") for line in lines)


def read_events(path: Path, lines: Sequence[str], names: Collection[str]) -> list[Timed]:
    """Read SubStation's dialogue, labelled by its actors, else by styles that are speakers, else by its text."""
    cues, actors, styles = [], [], []
    numbered = ((n, line.strip()) for n, line in enumerate(lines, 1) if re.match(r"\s*(Dialogue|Format)", line, re.I))
    for number, line in within_limit(path, numbered):
        place, plain = f"{path}, line {number}", line.replace(" ", "").lower()
        if plain.startswith("format"):
            if ",start" in plain and not _EVENT_FIELDS.fullmatch(plain):  # pysubs2 takes the usual order for granted
                raise TimbrelError(f"{place}: the fields are not in the usual order. Save the file with Aegisub.")
            continue
        try:
            (event,) = SSAFile.from_string(line, format_="ass")
        except ValueError:
            event = None
        if event is None or line.count(",") < 9 or min(event.start, event.end) < 0:
            raise TimbrelError(f"{place}: write it as Dialogue: 0,0:00:01.00,0:00:02.50,Default,Anna,0,0,0,,Hello")
        cues.append(Timed(place, event.start / 1000, event.end / 1000, event.plaintext))
        actors.append(event.name.strip())
        styles.append(event.style.strip())
    if any(actors) or any(plain_name(style) in names for style in styles):
        return [cue._replace(text=one) for cue, one in zip(cues, actors if any(actors) else styles, strict=True)]
    return attributed(cues, names)
