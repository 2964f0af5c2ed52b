"""Tables as other tools write them: each is read right, or refused."""

import json
import unicodedata

import numpy as np
import pytest
import soundfile

from dataset.corpora import list_corpora
from dataset.layouts import list_corpus
from dataset.layouts.lists import RecordingNames, read_recording_list
from dataset.layouts.tables import trained_on
from dataset.recordings import DEMO_CORPUS
from tests.dataset.preparing import touch
from tests.helpers import write_lines
from timbrel.evaluation.testset.protocol import read_pairs
from util.errors import TimbrelError

RIGHT = [("a1", "anna", "Hello there"), ("a2", "anna", "Not today"), ("b1", "ben", "Good bye")]
ZOE, ZOE_ON_A_MAC = (unicodedata.normalize(form, "Zoë") for form in ("NFC", "NFD"))
FORMS = {
    "SpeechBrain": ("ID,duration,wav,spk_id,wrd", "{id},1.5,$data_root/wavs/{id}.wav,{speaker},{text}"),
    "Piper": (None, "{id}|{speaker}|{text}"),
    "Piper with a header": ("id|speaker|text", "{id}|{speaker}|{text}"),
    "StyleTTS": (None, "wavs/{id}.wav|{text}|{speaker}"),
    "GPT-SoVITS": (None, "/old/machine/wavs/{id}.wav|{speaker}|EN|{text}"),
    "Coqui": ("audio_file|text|speaker_name", "wavs/{id}.wav|{text}|{speaker}"),
    "a header below many comments": ("# a licence\n" * 60 + "path,speaker,text", "{id}.wav,{speaker},{text}"),
    "spaces after commas": ("path, speaker, text", '"{id}.wav" , {speaker}, "{text}"'),
    "a title and a comment": (
        "Audio\n\nFile;Speaker ID;Speaker;Text\n# take two",
        "{id}.wav;{number};{speaker};{text}",
    ),
}


def found_in(place):
    return [(one.path.stem, one.speaker, one.text) for one in list_corpus(place).recordings]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("given", ["metadata.csv", "."])
def test_each_form_gives_the_same_speakers_and_words(tmp_path, caplog, form, given):
    header, row = FORMS[form]
    touch(tmp_path, *(f"wavs/{name}.wav" for name, _, _ in RIGHT))
    rows = [row.format(id=name, speaker=speaker, text=text, number=len(speaker)) for name, speaker, text in RIGHT]
    write_lines(tmp_path / "metadata.csv", *filter(None, [header, *rows]))
    assert found_in(tmp_path / given) == RIGHT
    assert "speaker from" in caplog.text and "text from" in caplog.text and "WARNING" not in caplog.text


def test_it_says_what_each_column_was_taken_for_and_counts_rows_without_a_file(tmp_path, caplog):
    touch(tmp_path, "1.wav")
    list_corpus(write_lines(tmp_path / "list.csv", "wav,spk_id,mood", "1.wav,anna,sad", "2.wav,anna,", "3.wav,bo,"))
    assert "path from 'wav', speaker from 'spk_id'. Ignoring 'mood'." in caplog.text
    assert "2 of the 3 rows" in caplog.text
    write_lines(tmp_path / "transcripts.tsv", "7\tNo.", "1\tYes.")
    assert found_in(tmp_path) == [("1", tmp_path.name, "Yes.")] and "1 of the 2 rows" in caplog.text


@pytest.mark.parametrize("given", [".", "en", "en/clips", "en/validated.tsv"])
def test_a_common_voice_folder_has_its_validated_clips_by_their_speakers(tmp_path, given):
    touch(tmp_path, *(f"en/clips/{name}.mp3" for name in ("a1", "a2", "b1", "rejected")))
    rows = [f"{speaker}\t{name}.mp3\t7f\t{text}\t2\t" for name, speaker, text in RIGHT]
    write_lines(tmp_path / "en/validated.tsv", "client_id\tpath\tsentence_id\tsentence\tup_votes\tsegment", *rows)
    assert found_in(tmp_path / given) == RIGHT


def test_transcripts_take_their_text_by_its_heading_and_tell_like_names_apart_by_the_speaker(tmp_path):
    touch(tmp_path, "anna/1.wav", "ben/1.wav")
    write_lines(tmp_path / "transcripts.tsv", "file\tspeaker\ttext", "1\tanna\tHello there", "1.WAV\tben\tGood bye")
    assert found_in(tmp_path) == [("1", "anna", "Hello there"), ("1", "ben", "Good bye")]


def test_two_peoples_own_tables_do_not_make_them_one_speaker(tmp_path):
    for name in ("anna", "ben"):
        touch(tmp_path, f"{name}/wavs/1.wav")
        write_lines(tmp_path / name / "metadata.csv", "1|0|Hello there.")
    assert [speaker for _, speaker, _ in found_in(tmp_path)] == ["anna", "ben"]


@pytest.mark.parametrize(
    ("header", "cells"),
    [("start,stop", "4,6"), ("start_time,end_time", "4,6"), ("offset,duration", "4,2"), ("Start (s),End (s)", "4,6")],
)
def test_the_usual_headings_bound_a_segment(tmp_path, header, cells):
    (one,) = list_corpus(write_lines(tmp_path / "list.csv", f"path,{header}", f"talk.flac,{cells}")).recordings
    assert one.span == (4, 6)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["path,start,end,stop", "1.wav,0,1,2"], "both 'end' and 'stop'"),
        (["path,speaker,spk_id", "1.wav,anna,ben"], "both 'speaker' and 'spk_id'"),
        (["path,start_ms,end_ms", "1.wav,0,900"], "'start_ms' seems to bound"),
        (["wav,start,stop", "1.wav,0,8000"], "not in samples"),
        (["1.wav|anna|yes", "2.wav|ben|no"], "not clear what its columns hold"),
        (["1.wav|0.0|0.5|Hello there."], "not clear what its columns hold"),
        ([f"1.wav|take{number}|Hello there." for number in range(12)], "not clear what its columns hold"),
        (["1.wav|anna|Hello.", "2.wav|ben|This | that.", "1.wav|anna|Hello."], "line 2: it has 4 cells"),
        (["take,speaker,text", "1.wav,anna,Hi"], "no column named path"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, lines, cause):
    for name in ("1.wav", "2.wav"):
        soundfile.write(tmp_path / name, np.zeros(16000), 16000)
    with pytest.raises(TimbrelError, match=cause):
        list_corpus(write_lines(tmp_path / "list.txt", *lines))


@pytest.mark.parametrize("separator", "|,;")
def test_a_quotation_over_several_rows_swallows_none(tmp_path, separator):
    rows = ["path|text", '1.wav|"I will not go', "2.wav|nor stay", '3.wav|for long."']
    path = write_lines(tmp_path / "list.csv", *(row.replace("|", separator) for row in rows))
    assert [text for _, _, text in found_in(path)] == ['"I will not go', "nor stay", 'for long."']


def test_names_are_compared_in_one_unicode_form(tmp_path):
    touch(tmp_path, f"data/{ZOE_ON_A_MAC}/1.wav", f"data/{ZOE_ON_A_MAC}/2.wav")
    path = write_lines(tmp_path / "data/list.txt", "path,speaker", f"{ZOE}/1.wav,{ZOE}", f"{ZOE}/2.wav,{ZOE_ON_A_MAC}")
    for place in (path, tmp_path / "data"):
        recordings = list_corpus(place).recordings
        assert {one.speaker for one in recordings} == {ZOE} and all(one.path.is_file() for one in recordings)
    pairs = write_lines(tmp_path / "pairs", f"{ZOE}/2,{ZOE_ON_A_MAC}")
    assert read_pairs(pairs, recordings, [ZOE]) == [(recordings[1], ZOE)]


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("top", [[], ["My list"], ["My list", "", "Path,Target"], ["# anna/2.wav,ben"]])
def test_lists_follow_the_rules_of_manifests(tmp_path, separator, top):
    touch(tmp_path, "data/anna/1.wav", "data/anna/2.wav", "data/ben/1.wav")
    first, _, last = recordings = list_corpus(tmp_path / "data").recordings
    lines = [line.replace(",", separator) for line in (*top, "Anna/1.wav, ben", "", '"ben\\1",anna')]
    path = write_lines(tmp_path / "list", *lines)
    assert read_pairs(path, recordings, ["anna", "ben"]) == [(first, "ben"), (last, "anna")]
    assert read_recording_list(path, RecordingNames(recordings)) == [first, last]


def test_a_libri_root_keeps_its_dev_and_test_parts_out_of_training(tmp_path):
    parts = {"dev-clean": 1, "test-other": 2, "train-clean-100": 3}
    touch(tmp_path, *(f"{part}/{speaker}/9/{speaker}_9_000001_000001.wav" for part, speaker in parts.items()))
    assert [one.split for one in list_corpus(tmp_path).recordings] == ["valid", "test", None]
    assert [one.split for one in list_corpus(tmp_path / "dev-clean").recordings] == [None]


def test_kaldis_segments_may_have_an_open_end_and_a_channel(tmp_path):
    write_lines(tmp_path / "wav.scp", "a 1.wav")
    write_lines(tmp_path / "segments", "u a 0 2 0", "v a 2 -1.0 0")
    assert [one.span for one in list_corpus(tmp_path).recordings] == [(0, 2), (2, float("inf"))]


@pytest.mark.parametrize("beginning", [b"", b"\x89\xff", b"a" * 5_000_000], ids=["zeros", "binary", "one line"])
def test_a_huge_file_of_another_kind_is_refused_at_its_beginning(tmp_path, beginning):
    with (tmp_path / "blob").open("wb") as file:
        file.write(beginning)
        file.truncate(1_500_000_000)
    with pytest.raises(TimbrelError, match=r"neither audio nor a manifest|is no table"):
        list_corpus(tmp_path / "blob")


def test_folders_are_one_speaker_on_request_and_named_speakers_only_on_demand(tmp_path):
    def speakers(place, single):
        recordings = list_corpora([place], single).recordings
        return len(recordings), {one.speaker for one in recordings}

    touch(tmp_path, "me/day1/1.wav", "me/day2/1.wav", "me/loose.wav")
    table = write_lines(tmp_path / "me/list.csv", "path,speaker", "day1/1.wav,anna", "day2/1.wav,ben")
    assert speakers(tmp_path / "me", False) == (2, {"day1", "day2"})
    assert speakers(tmp_path / "me", "auto") == speakers(tmp_path / "me", True) == (3, {"me"})
    assert speakers(table, "auto") == (2, {"anna", "ben"}) and speakers(table, True) == (2, {"me"})
    assert len(speakers(DEMO_CORPUS, "auto")[1]) == 3


@pytest.mark.parametrize("order", ["{id}|{speaker}|{text}", "{id}.wav|{text}|{speaker}"])
@pytest.mark.parametrize("speakers", [("Anna K.", "Ben L."), ("a" * 40, "b" * 40), ("1", "2")])
def test_a_column_of_few_values_is_the_speaker_even_with_a_gap(tmp_path, order, speakers):
    rows = [(str(number), speakers[number % 2], f"This is sentence {number}.") for number in range(1, 20)]
    touch(tmp_path, *(f"wavs/{number}.wav" for number in range(1, 21)))
    lines = [order.format(id=name, speaker=speaker, text=text) for name, speaker, text in [*rows, ("20", "", "Whose?")]]
    write_lines(tmp_path / "metadata.csv", *(line.replace("|", ".wav|", order.startswith("{id}|")) for line in lines))
    assert found_in(tmp_path) == sorted(rows, key=lambda row: row[0] + ".")


def test_a_guessed_column_never_mixes_named_folders(tmp_path, caplog):
    rows = [(name, number, mood) for name in ("anna", "ben") for number, mood in enumerate("78")]
    touch(tmp_path, *(f"{name}/{number}.wav" for name, number, _ in rows))
    write_lines(
        tmp_path / "transcripts.tsv", *(f"{name}/{number}\tHello there.\t{mood}" for name, number, mood in rows)
    )
    assert [speaker for _, speaker, _ in found_in(tmp_path)] == ["anna", "anna", "ben", "ben"] and "stay" in caplog.text


def one_persons_table(folder, row, values):
    touch(folder, *(f"wavs/{number}a.wav" for number in range(6)))
    rows = (row.format(f"{n}a.wav", values[n % len(values)], f"This is sentence {n}.") for n in range(6))
    return write_lines(folder / "metadata.csv", *rows)


@pytest.mark.parametrize("given", ["metadata.csv", "."])
@pytest.mark.parametrize("row", ["{0}|{1}|{2}", "{0}\t{2}\t{1}", "{0}|{1}|EN|{2}"])
@pytest.mark.parametrize("emotions", [("neutral", "Angry", "wistful"), ("ang", "hap"), ("happy_1", "very sad")])
def test_emotions_are_no_speakers(tmp_path, given, row, emotions):
    one_persons_table(tmp_path, row, emotions)
    assert found_in(tmp_path / given) == [(f"{n}a", tmp_path.name, f"This is sentence {n}.") for n in range(6)]


def test_a_speaker_is_found_beside_an_emotion(tmp_path):
    path = one_persons_table(tmp_path, "{0}|{1}|{2}", ["sad|p225", "sad|p226", "happy|p225"])
    assert [speaker for _, speaker, _ in found_in(path)] == ["p225", "p226", "p225"] * 2


@pytest.mark.parametrize("given", ["metadata.csv", "."])
@pytest.mark.parametrize(
    "values",
    [("wütend", "froh"), ("开心", "生气"), ("mic1", "mic2"), ("Studio", "Kitchen"), ("day_01", "day_02"), "fm"],
)
def test_a_column_that_may_not_be_speakers_needs_the_header_that_the_message_gives(tmp_path, given, values):
    path = one_persons_table(tmp_path, "{0}|{2}|{1}", values)
    with pytest.raises(TimbrelError, match=r"column 3 .* such as path\|text\|speaker,"):
        list_corpus(tmp_path / given)
    rows = path.read_text("utf-8").splitlines()
    for heading, expected in (("speaker", set(values)), ("mood", {tmp_path.name})):
        write_lines(path, f"path|text|{heading}", *rows)
        assert {speaker for _, speaker, _ in found_in(tmp_path / given)} == expected


@pytest.mark.parametrize(
    ("table", "given"),
    [
        ("metadata.jsonl", "."),
        ("metadata.jsonl", "metadata.jsonl"),
        ("train/metadata.jsonl", "."),
        ("metadata.json", "."),
    ],
)
def test_the_keys_of_json_are_headings(tmp_path, table, given):
    touch((tmp_path / table).parent, *(f"wavs/{name}.wav" for name, _, _ in RIGHT))
    rows = [{"file_name": f"wavs/{name}.wav", "speaker_id": one, "transcription": text} for name, one, text in RIGHT]
    rows[1] = {"tags": ["a", "b"], "note": None, **dict(reversed(rows[1].items()))}
    write_lines(tmp_path / table, *([json.dumps(rows, indent=1)] if table.endswith("n") else map(json.dumps, rows)))
    assert found_in(tmp_path / given) == RIGHT


def test_json_lines_may_number_their_speakers_and_bound_a_segment(tmp_path):
    row = '{"audio": {"path": "talk.flac"}, "offset": 4, "duration": 2.5, "speaker": 0}'
    (one,) = list_corpus(write_lines(tmp_path / "list.jsonl", row)).recordings
    assert (one.path.name, one.span, one.speaker) == ("talk.flac", (4, 6.5), "0")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"file_name": "2.wav", "speaker": "be', "line 3: this is not valid JSON"),
        ('["2.wav", "ben"]', "line 3: it is no JSON object"),
        ('{"file_name": "2.wav"}', "line 3: the speaker is empty"),
    ],
)
def test_a_bad_json_line_is_refused(tmp_path, line, cause):
    touch(tmp_path, "1.wav", "2.wav")
    write_lines(tmp_path / "metadata.jsonl", '{"file_name": "1.wav", "speaker": "anna"}', "", line)
    with pytest.raises(TimbrelError, match=cause):
        list_corpus(tmp_path)


def test_json_about_something_else_is_no_table(tmp_path):
    touch(tmp_path, "1.wav")
    write_lines(tmp_path / "metadata.json", json.dumps({"name": "My voice", "version": 2}, indent=1))
    assert found_in(tmp_path) == [("1", tmp_path.name, None)]


@pytest.mark.parametrize("folder", [".", "train", "data"])
def test_a_parquet_table_is_refused_until_it_is_saved_as_csv(tmp_path, folder):
    touch(tmp_path / folder, "1.wav", "2.wav")
    (tmp_path / folder / "metadata.parquet").write_bytes(b"PAR1\0")
    with pytest.raises(TimbrelError, match=r"Save it as metadata\.csv"):
        list_corpus(tmp_path)
    write_lines(tmp_path / folder / "metadata.csv", "file_name,speaker", "1.wav,anna", "2.wav,ben")
    assert [speaker for _, speaker, _ in found_in(tmp_path)] == ["anna", "ben"]


def test_short_texts_in_two_spellings_are_no_speakers(tmp_path):
    touch(tmp_path, *(f"me/wavs/{number}a.wav" for number in range(20)))
    write_lines(tmp_path / "me/metadata.csv", *(f"{number}a|你好{number}|ni3 hao3 {number}" for number in range(20)))
    assert {(speaker, text[:3]) for _, speaker, text in found_in(tmp_path / "me")} == {("me", "ni3")}


def test_a_row_for_another_speakers_folder_is_not_this_ones(tmp_path):
    touch(tmp_path, "ben/1.wav")
    write_lines(tmp_path / "ben/transcripts.tsv", "anna/1\tHers.", "ben/1\tHis.")
    assert found_in(tmp_path / "ben") == [("1", "ben", "His.")]


def test_a_quotation_swallows_no_row_where_the_text_comes_before_the_name(tmp_path):
    path = write_lines(tmp_path / "list.csv", "text|path", '"I will go|1.wav', 'nor stay."|2.wav')
    assert [text for _, _, text in found_in(path)] == ['"I will go', 'nor stay."']


@pytest.mark.parametrize("title", ["Audio", "Audio;;", "# Datei;speaker;text"])
def test_a_title_of_known_words_is_no_header(tmp_path, title):
    touch(tmp_path, *(f"{name}.wav" for name, _, _ in RIGHT))
    assert found_in(write_lines(tmp_path / "list.csv", title, *map(";".join, RIGHT))) == RIGHT


def test_the_data_of_a_stored_model_is_read_where_new_data_would_be_in_doubt(tmp_path):
    touch(tmp_path, "wavs/1.wav", "wavs/2.wav", "wavs/3.wav")
    write_lines(tmp_path / "metadata.csv", "1|Xu Li|Hello there.", "2|Bo Ma|Not today.", "3|Xu Li|Good bye.")
    with trained_on(["anna"]), pytest.raises(TimbrelError, match="may be speakers or not"):
        list_corpus(tmp_path)
    touch(tmp_path, "transcripts.xlsx")
    with trained_on(["Bo Ma", "Xu Li"]):
        assert [one.speaker for one in list_corpus(tmp_path).recordings] == ["Xu Li", "Bo Ma", "Xu Li"]
    with pytest.raises(TimbrelError, match="may be speakers or not"):
        list_corpus(tmp_path)
