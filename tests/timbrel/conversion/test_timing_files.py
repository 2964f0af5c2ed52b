"""Segments and F0 curves, as tools write them and as people type them."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from timbrel.conversion.timing.casting import _in_turn, cast_segments
from timbrel.conversion.timing.f0_curve import F0Curve
from timbrel.conversion.timing.segments import Segment, read_segments
from util.errors import TimbrelError


def text_grid(*tiers, is_short=False):
    """As Praat writes it. Each tier is its name and its intervals."""
    lines = ["xmin = 0", "xmax = 80", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, intervals) in enumerate(tiers, 1):
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0", "xmax = 80"]
        lines.append(f"intervals: size = {len(intervals)}")
        for index, (start, end, text) in enumerate(intervals, 1):
            lines += [f"intervals [{index}]:", f"xmin = {start}", f"xmax = {end}", f'text = "{text}"']
    if is_short:
        lines = [line.split(" = ")[-1].removeprefix("tiers? ") for line in lines if not line.endswith(":")]
    return 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + "".join(f"{line}\n" for line in lines)


def substation(*events, order="Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text"):
    return "\n".join(["[Script Info]", "Title: Episode 1", "", "[Events]", f"Format: {order}", *events])


PITCH_TIER = 'File type = "ooTextFile"\nObject class = "PitchTier"\n\n0\n2.5\n'
EXPECTED = [(1.5, 3, "Anna"), (64, 70.25, "Ben")]
FORMS = {
    "audacity": "1.500000\t3.000000\tAnna\n\\\t100.0\t900.0\n5.0\t5.0\ta point\n64.000000\t70.250000\tBen\n",
    "audacity in German": "1,500000\t3,000000\tAnna\n64,000000\t70,250000\tBen\n",
    "rttm": ";; a comment\nSPKR-INFO ep 1 <NA> <NA> <NA> unknown Anna <NA>\n"
    "SPEAKER ep 1 1.5 1.5 <NA> <NA> Anna <NA> <NA>\nSPEAKER  ep 1   64.00 6.25 <NA> <NA> Ben <NA> <NA>\n",
    "srt": "1\n00:00:01,500 --> 00:00:03,000\nAnna: Hello,\nworld\n\n"
    "2\n00:01:04,000 --> 00:01:10,250\n<i>[Ben] Hi</i>\n",
    "vtt": "WEBVTT\n\n00:01.500 --> 00:03.000 align:left\n<v Anna>Hello\n\n01:04.000 --> 01:10.250\n- Ben: Hi\n",
    "csv": "start,end,speaker\n1.5,3,Anna\n64,70.25,Ben\n",
    "spreadsheet": 'Episode 1;;\n;;\nSpeaker;End (s);START\n"Anna";3;1,5\n;;\nBen;1:10,25;1:04\n',
    "quoted commas": 'start,end,speaker\n"1,5",3,Anna\n64,"70,25",Ben\n',
    "durations": "sep=,\nonset, duration, label\n1.5, 1.5, Anna\n64, 6.25, Ben\n",
    "names in subtitles": "00:00:01,500 --> 00:00:03,000\nAnna (host) :\n[laughs] Here's the thing: no\n\n"
    "00:01:04,000 --> 00:01:10,250\n[MUSIC]\nBen\uff1ahi\n",
    "numpy": "# start,duration,speaker\n1.5,1.5,Anna\n64,6.25,Ben\n",
    "reaper": "#,Name,Start,End,Length\nR1,Anna,0:01.500,0:03.000,0:01.500\nR2,Ben,1:04.000,1:10.250,0:06.250\n",
    "no header": "1.5,3,Anna\n\n64,70.25,Ben",
    "name first": "Anna|1.5|3\nBen|64|70.25\n",
    "spaces": "# mine\n1.5  3 Anna\n1:04 1:10.25   Ben\n",
    "a title with numbers": "Season 2 episode 14\nstart,end,speaker\n1.5,3,Anna\n64,70.25,Ben\n",
    "numbered rows": ",start,end,speaker\n0,1.5,3,Anna\n1,64,70.25,Ben\n",
    "ranges": "Interview 2024-05-01\n0:01.5 - 0:03 Anna\n1:04\u20131:10.25: Ben\n",
    "a typed list": "1. Anna: 1,5 to 3\n2. Ben (64s - 70,25s)\n",
    "remarks": "1.5 - 3 Anna  # intro\n1:04 - 1:10.25 Ben // too loud\n",
    "remarks in a column": "start,end,speaker\n1.5,3,Anna #intro\n64,70.25,Ben;\n",
    "typed with words": "1.5 - 3 Anna: Hello there\n1:04 - 1:10.25 Ben: Hi\n",
    "arrows before names": "0:01.5 --> 0:03 Anna\n1:04 --> 1:10.25 Ben\n",
    "typed under a header": "speaker start end\nAnna 1.5 3\nBen 64 70.25\n",
    "markdown": "| start | end | speaker |\n|---|---|---|\n| 1.5 | 3 | Anna |\n| 64 | 70.25 | Ben |\n",
    "a cell of two lines": 'start,end,text,speaker\n1.5,3,"Hello,\nthere",Anna\n64,70.25,Yo,Ben\n',
    "a quotation over two rows": 'start,end,speaker,text\n1.5,3,Anna,"Hi\n64,70.25,Ben,Bye"\n',
    "words before the speaker": "1.5,3,Hello there.,Anna\n64,70.25,Who is it?,Ben\n",
    "names in a column of words": "start,end,text\n1.5,3,Anna: Hi\n64,70.25,<v Ben>Yo\n",
    "two files joined": "start,end,speaker\n1.5,3,Anna\n\ufeffstart,end,speaker\n64,70.25,Ben\n",
    "two typed files joined": "speaker start end\nAnna 1.5 3\nspeaker start end\nBen 64 70.25\n",
    "a header typed above tabs": "start,duration,speaker\n1.5\t1.5\tAnna\n64\t6.25\tBen\n",
    "onset and offset": "onset,offset,duration,label\n1.5,3,1.5,Anna\n64,70.25,6.25,Ben\n",
    "a header below many comments": "# a remark\n" * 60 + "start,duration,speaker\n1.5,1.5,Anna\n64,6.25,Ben\n",
    "start and offset": "# Speaker;Start (s);offset\nAnna;1,5;3\nBen;64;70,25\n",
    "offset and duration": "offset,duration,speaker\n1.5,1.5,Anna\n64,6.25,Ben\n",
    "numbers beside names": "start,end,speaker_id,speaker\n1.5,3,0,Anna\n64,70.25,1,Ben\n",
    "elan": "Anna\t\t1.5\t3.0\tHello there.\nBen\t\t64.0\t70.25\tYo.\n",
    "pyannote's print": "[ 00:00:01.500 -->  00:00:03.000] A Anna\n[ 00:01:04.000 -->  00:01:10.250] B Ben\n",
    "rttm of 'ep 2'": "SPEAKER ep 2 1 1.5 1.5 <NA> <NA> Anna 0.9 <NA>\nSPEAKER ep 2 1 64 6.25 <NA> <NA> Ben <NA>",
    "whisper's milliseconds": "start\tend\ttext\n1500\t3000\t[Anna]: Hi\n64000\t70250\t[Ben]: Yo\n",
    "whisperx": '{"segments": [{"start": 1.5, "end": 3, "speaker": "Anna"},\n'
    '{"start": 64, "end": 70.25, "text": "Yo", "speaker": "Ben"}]}',
    "no gaps, one dash": "1\n00:00:01,500 --> 00:00:03,000\nAnna: Hi\n2\n00:01:04,000 -> 00:01:10,250\nBen: Yo",
    "times in the words": "00:00:01,500 --> 00:00:03,000\nAnna: From 00:00:07,000 to 00:00:09,000 --> so\n\n"
    "00:01:04,000 --> 00:01:10,250\nBen: Yo",
    "teams": "WEBVTT\n\nNOTE\nCarl: a remark\n\n1f/7-0\n0:0:1.5 --> 0:0:3.0\n<v Anna>Plan: Go</v>\n\n"
    "Part: 2\n01:04.00 --> 01:10.25\n<v.loud Ben>Yo</v>\n",
    "youtube": "0:00:01.500,0:00:03.000\n&gt;&gt; Anna: Hi\n\n0:01:04.000,0:01:10.250\n>> Ben: Yo\n",
    "aegisub": substation(
        "Dialogue: 0,0:00:01.50,0:00:03.00,Default,Anna,0,0,0,,Hello, Ben: you",
        "Comment: 0,0:00:05.00,0:00:06.00,Default,Carl,0,0,0,,Cut",
        "Dialogue: 0,0:01:04.00,0:01:10.25,Default,Ben,0,0,0,,Yo",
    ),
    "a tier of speakers": text_grid(("Mary", [(0, 1.5, ""), *EXPECTED])),
    "a tier for each": text_grid(("Anna", [(0, "1e-05", ""), (1.5, 3, "Hi")]), ("Ben", [(64, 70.25, "Yo")])),
    "a short TextGrid": text_grid(("words", [(1.5, 3, 'a ""b""')]), ("Speaker", EXPECTED), is_short=True),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", newline="\n"):
        (tmp_path / "times.txt").write_text(text, encoding, newline=newline)
        return tmp_path / "times.txt"

    return save


@pytest.mark.parametrize("how", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_segments(saved, form, how):
    assert read_segments(saved(FORMS[form], *how)) == EXPECTED


@pytest.mark.parametrize("form", ["srt", "teams", "csv", "rttm", "aegisub", "a tier for each", "a short TextGrid"])
def test_a_doubled_carriage_return_changes_nothing(saved, form):
    assert read_segments(saved(FORMS[form].replace("\n", "\r\r\n"))) == EXPECTED


@pytest.mark.parametrize(
    "row",
    ["{} {start} {end}", "{start} {end} {}", "{},{start},{end}", "SPEAKER a 1 {start} 1 <NA> <NA> {} <NA> <NA>"],
)
@pytest.mark.parametrize("names", [("Anna Lee", "Anna Kim"), ("Speaker 1", "Speaker 2"), ("Anna Lee", "Ben")])
def test_a_name_may_have_a_space(saved, row, names):
    rows = [row.format(name, start=2 * number, end=2 * number + 1) for number, name in enumerate(names)]
    assert read_segments(saved("\n".join(rows))) == [(0, 1, names[0]), (2, 3, names[1])]


@pytest.mark.parametrize("label", ["Anna - intro", "Anna (intro)", "Anna again", "Anna?", "*Anna*", "(intro) Anna"])
def test_a_label_that_adds_to_another_is_refused_unless_it_has_a_voice(saved, label):
    path = saved(f"0:01 - 0:02 Anna\n0:03 - 0:04 {label}\n")
    with pytest.raises(TimbrelError, match=r"line 2: it is not clear whether .* is Anna or someone else"):
        read_segments(path)
    assert read_segments(path, [label])[1].label == label


@pytest.mark.parametrize(
    "labels",
    [
        ["Anna", "Anna Lee", "Anna-Lena", "Anna's mum", "Anna #2", "Anna (2)"],
        ["Speaker #1", "Speaker # 2", "Speaker #A"],
        ["Guest: Ben", "Guest: Carl"],
        ["Smith, John", "Smith, Jane"],
        ["speech", "no speech", "non-speech"],
    ],
)
def test_labels_that_are_alike_stay_apart(saved, labels):
    path = saved("".join(f"{number}.0\t{number}.5\t{label}\n" for number, label in enumerate(labels)))
    assert [one.label for one in read_segments(path)] == labels


def test_a_known_name_settles_what_is_a_speaker(saved):
    styled = substation(*(f"Dialogue: 0,0:00:0{n}.00,0:00:0{n}.50,{name},,0,0,0,,Hi" for n, name in enumerate("AB")))
    for text in (styled, "0,1,Hi,A\n1,2,Yo,B\n", "0\t1\tA: Hi\n1\t2\t[[B]]Yo\n"):
        assert [one.label for one in read_segments(saved(text), ["a", "b"])] == ["A", "B"]
    assert read_segments(saved(text_grid(("Anna", [(1, 2, "Hi")]))), ["anna"]) == [(1, 2, "Anna")]


@pytest.mark.parametrize(
    "row",
    ["{0},{0}.5,a\n", "SPEAKER a 1 {0} 1 <NA> <NA> a <NA> <NA>\n", "0:01 - 0:02 a\n", "0:01.0 --> 0:02.0\nA: Hi\n"],
)
def test_too_many_segments_are_refused(saved, row):
    with pytest.raises(TimbrelError, match="more than 100,000 segments"):
        read_segments(saved("".join(map(row.format, range(100_001)))))


@pytest.mark.parametrize("read", [read_segments, F0Curve.read])
def test_too_many_lines_are_refused(saved, read):
    with pytest.raises(TimbrelError, match="2,000,000 lines"):
        read(saved("1,2\n" * 2_000_001))


@pytest.mark.parametrize("read", [read_segments, F0Curve.read])
@settings(max_examples=200, deadline=None)
@given(data=st.data())
def test_a_damaged_file_gives_a_result_or_a_message(tmp_path_factory, read, data):
    text = data.draw(st.sampled_from([*FORMS.values(), PITCH_TIER + "2\n1\n200\n2\n300\n", "time,f0\n1,200\n2,300\n"]))
    start, path = data.draw(st.integers(0, len(text))), tmp_path_factory.getbasetemp() / "damaged.txt"
    inserted, removed = data.draw(st.text('019 .,:;-e#"<>[]()\t\nA', max_size=3)), data.draw(st.integers(0, 99))
    path.write_text(text[:start] + inserted + text[start + removed :], "utf-8")
    with suppress(TimbrelError):
        read(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no stretch"),
        ("2.0\t2.0\tonly a point\n", "no stretch"),
        ("1,2,a\n5,4,b\n", "line 2: it ends at 4 s, before"),
        ("1,2,a\n3,soon,b\n", "line 2: 'soon' is not a time"),
        ("1,soon,a\n3,4,b\n", "line 1"),
        ("start,end,speaker\nn/a,2,a\n3,4,b\n", "line 2"),
        ("start,end,speaker\n,,a\n3,4,b\n", "line 2"),
        ("3,4,b\n#VALUE!,6,a\n", "line 2"),
        ("-1,2,a\n", "not a time"),
        ("start_ms,end_ms,speaker\n1500,3000,a\n", "not in seconds"),
        ("start,speaker,score\n1,a,2\n", "start and end"),
        ("a,b,c\n1,2,x\n", "start and end"),
        ("1,5,3,25,Anna\n", "more columns"),
        ("0,1.5,3.0\n", "more columns"),
        ("00:01.0 --> 00:02.0\n- Anna: Hi\n- Ben: Ho\n", "both Anna and Ben"),
        ("1\n00:00:01,000 --> later\nHi\n", "line 2"),
        ("SPEAKER a 1 0 1 <NA> <NA> x\nSPEAKER b 1 0 1 <NA> <NA> x\n", "several recordings"),
        ("file,start,end,speaker\na.wav,1,2,x\nb.wav,3,4,x\n", "line 3: the file describes several"),
        ("SPEAKER a 1 0 1 <NA> <NA> x <NA> <NA>\nSPEAKR a 1 2 1 <NA> <NA> y <NA> <NA>\n", "line 2: write RTTM"),
        ("SPEAKER a 1 0 1 <NA> <NA> s10 <NA> <NA>\nSPEAKER a 1 2 1 <NA> <NA> s1", "line 2: write RTTM"),
        ("SPEAKER a 1 0 1 <NA> <NA> Speaker 1 <NA>\n", "line 1: the 1 after 'Speaker'"),
        ("start,end,text,speaker\n1,2,Hello, you,anna\n", "line 2: it has 5 cells"),
        ("start,end,text,speaker,notes\n1,2,Hello, you,anna,\n", "line 2: it has 6 cells"),
        ("start end speaker text\n1 2 Anna Lee hello\n", "line 2: it has 5 cells"),
        ("1,2,Hi,anna\n3,4,Yo,ben\n", "line 1: it is not clear which column"),
        ("start,end,Sprecher\n1,2,a\n3,4,b\n", "line 1: no column is named speaker, and 'Sprecher'"),
        ("start,end,cluster\n1,2,0\n3,4,1\n", "line 1: no column is named speaker"),
        ("name,start,end,label\nx,1,2,a\ny,3,4,a\n", "line 1: both 'name' and 'label'"),
        ("start,end,speaker\n1,2,a\n3,4,\n", "line 3: the speaker is empty"),
        ("1,2,a\n1,2,b\n", "line 2: both a and b have these times"),
        ("0:05 anna\n0:12 - 0:20 ben\n", "line 1: it looks like a row"),
        ("anna 5\nben 12 20\n", "line 1: it looks like a row"),
        ("0:05-0:10 anna, 0:12-0:20 ben\n", "line 1: it has more numbers"),
        ("1-2 min Anna\n2-3 min Ben\n", "line 1: its times are in 'min'"),
        ("# times in minutes\n1,2,a\n", "line 1: this comment says 'in minutes'"),
        ("1 2 5\n2 6 9\n", "line 1: it has more columns"),
        ("0:75,1:20,a\n", "'0:75' is not a time"),
        ("0,1500,a\n1500,3000,b\n", "line 1: a length of 1500 may be milliseconds"),
        ('[{"start": 1500, "end": 3000}]', "segment 1: a length of 1500 may be milliseconds"),
        ("900;950,5;a\n1.020;1.100;b\n", "line 2: '1.020' may have a decimal mark or a thousands"),
        ("0:01.0 --> 0:02.0\nAnna: Hi\n\n2\nBen: Yo\n", "line 5: write a cue's times"),
        ("0:01.0 --> 0:02.0\nAnna: Hi\n\n00:00:03,000 00:00:04,000\nYo\n", "line 4: write a cue's times"),
        ("0:0:3.60 --> 0:0:5.320\nAnna: Hi\n", "line 1: the end of '0:0:3.60'"),
        (substation("Dialogue: 0,0:00:01.50,0:00:03"), "line 6: write it as Dialogue"),
        (substation(order="Start, End, Name, Text").replace("Start,", "Layer, Start,"), "line 5: the fields"),
        (text_grid(("words", [(1, 2, "hi")]), ("phones", [(1, 2, "h")])), "line 24: the tiers 'words' and 'phones'"),
        (text_grid(("a", EXPECTED), is_short=True).removesuffix('"Ben"\n'), "line 12: it declares 2 intervals"),
        (text_grid(("a", EXPECTED), ("b", EXPECTED)).partition("item [2]")[0], "line 7: the TextGrid is cut short"),
        (text_grid(("a", [(-1, 2, "Anna")])), "line 16: a time is negative"),
        ('<?xml version="1.0"?>\n<ANNOTATION_DOCUMENT/>\n', "From ELAN, export"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(saved, text, message):
    with pytest.raises(TimbrelError, match=message):
        read_segments(saved(text))


@given(
    st.lists(
        st.tuples(st.integers(0, 20), st.integers(1, 8), st.sampled_from("abk")),
        max_size=8,
        unique_by=lambda one: one[0],
    )
)
def test_where_segments_overlap_the_later_of_the_converted_ones_speaks(given):
    segments = [Segment(start, start + length, label) for start, length, label in given]
    turns = _in_turn(segments, "ab")
    for time in np.arange(30) + 0.5:
        heard = [one.label for one in sorted(segments) if one.start < time < one.end]
        expected = ([label for label in heard if label != "k"] or heard)[-1:]
        assert [one.label for one in turns if one.start < time < one.end] == expected


def test_short_gaps_are_bridged_and_a_converted_speaker_is_never_left_under_a_kept_one(saved):
    turns, _ = cast_segments(saved("0,3.999,a\n4.08,30,a\n10,20,b\n31,32,a\n"), None, None, {"a": "x"}, [], False)
    assert turns == [(0, 30, "a"), (31, 32, "a")]


def test_a_label_goes_to_its_speaker_its_mapping_the_default_or_nowhere(saved, caplog):
    path = saved("0,1,ANNA\n1,2,host\n2,3,guest\n3,4,anna\n")

    def targets(mapped, speakers, has_default=False, start=None):
        return cast_segments(path, start, None, mapped, speakers, has_default)[1]

    assert targets({"Host": "ben"}, ["anna", "ben"]) == {"ANNA": "anna", "host": "ben", "anna": "anna"}
    assert "Leaving 'guest' unconverted" in caplog.text
    assert targets({}, ["ben"]) == dict.fromkeys(["ANNA", "host", "guest"])
    assert targets({"host": "x"}, ["ben"], has_default=True, start=1) == {"host": "x", "guest": None, "ANNA": None}
    with pytest.raises(TimbrelError, match="Did you mean 'host'"):
        targets({"hots": "ben"}, ["ben"])


@pytest.mark.parametrize(
    "text",
    [
        "1,200\n2,800\n2.5,0\n3,0\n",
        "1 200 0.9\n2 800 0.8\n",
        'File type = "ooTextFile"\nObject class = "PitchTier"\n\nxmin = 0\nxmax = 5\npoints: size = 2\n'
        "points [1]:\n number = 1\n value = 200\npoints [2]:\n number = 2\n value = 800\n",
        '"ooTextFile"\n"PitchTier"\n0 5 2\n1\t200\n2\t800\n',
        "1,0 200,0\n2,0 800,0\n",
        "# Ms Lee, hop 10 ms\n1 200\n2 800\n2.5\n",
        "timestamp,pitch_hz,confidence,voiced\n1,200,1,true\n2,800,1,true\n2.5,900,0,false\n3,900,0,false\n",
        "# f0 time\n200 1\n800 2\n",
        "Time_s   F0_Hz\n1.0  200\n2.0  800\n2.5  --undefined--\n3.0  --undefined--\n",
        "frequency;time;confidence\n200,0;1;0,9\n800;2;1\n;2,5;0\n-300;3;0\n",
    ],
)
def test_a_curve_replaces_the_pitch_where_it_has_one(saved, text):
    found = F0Curve.read(saved(text)).applied(np.full(5, 99.0), np.array([0.5, 1, 1.5, 2.7, 4]))
    np.testing.assert_allclose(found, [99, 200, 400, 99, 99])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("200\n210\n", "no F0 curve"),
        ("1,200\n1,210\n", "must rise"),
        ("0,5.3\n1,5.4\n", "Write Hz"),
        (PITCH_TIER + "3\n0.25\n110\n1\n220\n", "line 6: it declares 3 points, and holds 2"),
        (PITCH_TIER.replace("PitchTier", "IntensityTier") + "2\n0\n60\n1\n70\n", "line 2: its class is IntensityTier"),
        ("0,50,220\n1,60,230\n", "line 1: it is not clear which number"),
        ("40.5 41.0 220\n41.0 42.0 230\n", "line 1: it is not clear which number"),
        ("0.5 220 1.0 230\n1.5 240 2.0 250\n", "line 1: it is not clear which number"),
        ("0.5,220\n1.230\n2.0,240\n", "line 2: it has 1 cells"),
        ("# time_ms f0\n0 220\n100 230\n", "line 1: this comment says 'ms'"),
        ("time,f0\n0,50,220\n1,60,230\n", "line 2: it has 3 cells"),
        ("time_ms,f0\n0,220\n10,230\n", "line 1: this header needs"),
        ("time midi\n0 60\n1 62\n", "line 1: this header needs"),
        ("0,220\n500,230\n1000,220\n", "line 3: .* may be milliseconds"),
    ],
)
def test_a_bad_curve_is_refused(saved, text, message):
    with pytest.raises(TimbrelError, match=message):
        F0Curve.read(saved(text))


def test_a_pitch_tier_of_one_point_holds_it_throughout(saved):
    found = F0Curve.read(saved(PITCH_TIER + "1\n1\n220\n")).applied(np.full(4, 99.0), np.array([0, 1, 2.4, 3]))
    np.testing.assert_allclose(found, [220, 220, 220, 99])
