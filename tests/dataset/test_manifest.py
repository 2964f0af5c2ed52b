import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset.layouts.manifest import read_manifest
from tests.dataset.preparing import touch
from util.errors import TimbrelError

WORDS = st.text(st.sampled_from("ab é語,;|\"'#=\n"), max_size=12)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    touch(folder, "anna/1 a.wav", "1 a.wav")
    return folder / "list.csv"


@pytest.mark.parametrize(
    "saved",
    [
        b'path,speaker,start,end,text\nanna/1 a.wav,Anna,1.5,62,"Hi, you"',
        "sep=;\r\nMy corpus;;\r\n;;\r\n Text ;SPEAKER;File Name;Start;End\r\n\r\n"
        "Hi, you;Anna;anna\\1 a.wav;1,5;62,0\r\n;;;;\r\n".encode("utf-8-sig"),
        'Path\tSpk\tStart\tEnd\tText\r\nC:\\Users\\me\\anna\\1 a.wav\tAnna\t1,5\t1:02\t"Hi,\nyou"\r\n'.encode("utf-16"),
        b'ID,duration,wav_path,spk,wrd,start,end\nx,60.5,/old/machine/anna/1 a.wav,Anna,"Hi, you",1.5,6.2e1\n',
    ],
)
def test_a_manifest_is_read_as_a_spreadsheet_saves_it(path, saved):
    path.write_bytes(saved)
    (one,) = read_manifest(path)
    assert (one.path, one.speaker, one.span, one.text) == (path.parent / "anna/1 a.wav", "Anna", (1.5, 62), "Hi, you")


def test_a_typed_quotation_mark_swallows_no_row(path):
    path.write_text('path\ttext\n1.wav\t"Come,\n2.wav\tnow," she said\n3.wav\t"And\n4.wav\tgo."\n')
    assert [one.text for one in read_manifest(path)] == ['"Come,', 'now," she said', '"And', 'go."']


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.wav,anna", "column named path"),
        ("path,speaker", "no rows"),
        ("path,audio\n1.wav,2.wav", "both 'path' and 'audio'"),
        ("path,speaker\n\n1.wav,", "line 3: the speaker is empty"),
        ("path,start,end\n1.wav,1,5,2,5", "line 2: it has 5 cells"),
        ("path,start,end\n1.wav,3,2", "end must come later"),
        ("path,start\n1.wav,nan", "not a time"),
        ("path,split\n1.wav,tran", "train, valid or test"),
        pytest.param("path" + "\na" * 5_000_100, "more than 5,000,000 lines", id="too many"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(path, text, cause):
    path.write_text(text)
    with pytest.raises(TimbrelError, match=cause):
        read_manifest(path)


@settings(max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["Zoë", "a,b", 'x"y']), WORDS), min_size=1, max_size=4),
    st.permutations(range(3)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@pytest.mark.slow
def test_whatever_a_csv_writer_saves_reads_back(path, rows, order, separator, encoding):
    table = io.StringIO()
    cells = [("path", "speaker", "text"), *((f"{number}.wav", *row) for number, row in enumerate(rows))]
    csv.writer(table, delimiter=separator).writerows([row[column] for column in order] for row in cells)
    path.write_bytes(table.getvalue().encode(encoding))
    expected = [(name, speaker, " ".join(text.split()) or None) for name, speaker, text in cells[1:]]
    assert [(one.name, one.speaker, one.text) for one in read_manifest(path)] == expected


@settings(max_examples=100, deadline=None)
@given(st.binary(max_size=40) | st.text(st.sampled_from('a1e9~.:,;"\\/\0\t\r\n-'), max_size=40).map(str.encode))
def test_any_bytes_give_recordings_or_a_message(path, body):
    path.write_bytes(b"path,start,end\n" + body)
    with suppress(TimbrelError):
        assert all(one.span is None or 0 <= one.span[0] < one.span[1] for one in read_manifest(path))
