"""Segments and F0 curves, as tools write them and as people type them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from timbrel.conversion.timing.casting import _in_turn, cast_segments
from timbrel.conversion.timing.f0_curve import F0Curve
from timbrel.conversion.timing.segments import Segment, read_segments
from util.errors import TimbrelError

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
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(saved, text, message):
    with pytest.raises(TimbrelError, match=message):
        read_segments(saved(text))


@given(
    st.lists(
        st.tuples(st.integers(0, 20), st.integers(1, 8), st.sampled_from("ab")),
        max_size=8,
        unique_by=lambda one: one[0],
    )
)
def test_where_segments_overlap_the_later_one_speaks(given):
    segments = [Segment(start, start + length, label) for start, length, label in given]
    turns = _in_turn(segments)
    for time in np.arange(30) + 0.5:
        expected = [one.label for one in sorted(segments) if one.start < time < one.end][-1:]
        assert [one.label for one in turns if one.start < time < one.end] == expected


def test_short_gaps_are_bridged_and_a_kept_speaker_is_kept_within_anothers_turn(saved):
    turns, _ = cast_segments(saved("0,3.999,a\n4.08,30,a\n10,20,b\n31,32,a\n"), None, None, {"a": "x"}, [], False)
    assert turns == [(0, 10, "a"), (20, 30, "a"), (31, 32, "a")]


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
        "Time_s   F0_Hz\n1.0  200\n2.0  800\n2.5  --undefined--\n3.0  --undefined--\n",
        "frequency;time;confidence\n200,0;1;0,9\n800;2;1\n;2,5;0\n-300;3;0\n",
    ],
)
def test_a_curve_replaces_the_pitch_where_it_has_one(saved, text):
    found = F0Curve.read(saved(text)).applied(np.full(5, 99.0), np.array([0.5, 1, 1.5, 2.7, 4]))
    np.testing.assert_allclose(found, [99, 200, 400, 99, 99])


@pytest.mark.parametrize(
    ("text", "message"),
    [("200\n210\n", "no F0 curve"), ("1,200\n1,210\n", "must rise"), ("0,5.3\n1,5.4\n", "Write Hz")],
)
def test_a_bad_curve_is_refused(saved, text, message):
    with pytest.raises(TimbrelError, match=message):
        F0Curve.read(saved(text))
