import pytest

from dataset.layouts import find_recordings
from dataset.recordings import DEMO_CORPUS
from tests.dataset.preparing import touch
from util.audio.reader import read_audio
from util.errors import TimbrelError


def test_subfolders_are_speakers_and_other_files_are_passed_over(tmp_path, caplog):
    touch(tmp_path, "Zoë [1]/day 1/a.WAV", "bo/b.flac", "bo/._b.flac", "bo/notes.md", ".git/c.wav", "stray.wav")
    found = [(recording.speaker, recording.name) for recording in find_recordings(tmp_path)]
    assert found == [("Zoë [1]", "Zoë [1]/day 1/a.WAV"), ("bo", "bo/b.flac")]
    assert "in no speaker's folder" in caplog.text


def test_a_flat_folder_is_one_speaker(tmp_path):
    touch(tmp_path, "anna/1.wav", "anna/2.wav")
    assert [recording.speaker for recording in find_recordings(tmp_path / "anna")] == ["anna", "anna"]


@pytest.mark.parametrize(
    "table",
    [
        b'id\ttext\n1\t"Hi," she said\n',
        b'id,text\n1,"""Hi,"" she said"',
        b'1.wav\t"Hi," she said',
        'Text\tID\r\n\r\n"""Hi,"" she said"\tanna\\1.wav\r\n'.encode("utf-16"),
        'Our corpus\nid\ttext\n1\t"Hi," she said\n'.encode("utf-8-sig"),
    ],
)
def test_transcripts_are_read_as_people_save_them(tmp_path, table):
    touch(tmp_path, "anna/1.wav", "anna/2.wav", "anna/3.wav")
    (tmp_path / "transcripts.tsv").write_bytes(table)
    (tmp_path / "anna" / "2.txt").write_text("Beside it.\n")
    assert [recording.text for recording in find_recordings(tmp_path)] == ['"Hi," she said', "Beside it.", None]


@pytest.mark.parametrize(("table", "cause"), [("1,Hi, you\n1,Hi\n", "double quotes"), ("1\tHi\n1\tBye\n", "line 2")])
def test_a_table_that_cannot_be_trusted_is_refused(tmp_path, table, cause):
    touch(tmp_path, "anna/1.wav")
    (tmp_path / "transcripts.tsv").write_text(table)
    with pytest.raises(TimbrelError, match=cause):
        find_recordings(tmp_path)


@pytest.mark.slow
def test_the_demo_corpus_is_three_transcribed_voices_of_five_minutes_within_4_mb():
    recordings = find_recordings(DEMO_CORPUS)
    assert all(recording.text for recording in recordings)
    assert sum(recording.path.stat().st_size for recording in recordings) <= 4_000_000
    for speaker in ("cori", "john", "ljspeech"):
        assert 270 < sum(read_audio(one.path).seconds for one in recordings if one.speaker == speaker) < 360
