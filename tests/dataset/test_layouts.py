import math

import pytest

from dataset.layouts import list_corpus
from tests.dataset.preparing import touch
from tests.helpers import demo_path, write_lines
from util.errors import TimbrelError

VCC_TEXTS = "vcc2020_database_transcriptions/transcriptions_training/vcc2020_database_training_{}_transcriptions.txt"
# The audio files, the text files, and the speaker and words of each recording.
PUBLISHED = {
    "VCTK": (
        [
            f"wav48_silence_trimmed/{name}.flac"
            for name in ("p225/p225_001_mic1", "p225/p225_001_mic2", "s5/s5_002_mic2")
        ],
        {"txt/p225/p225_001.txt": "Call her.\n"},
        [("p225", "Call her."), ("s5", None)],
    ),
    "older VCTK": (["wav48/p225/p225_001.wav"], {"txt/p225/p225_001.txt": "Call her."}, [("p225", "Call her.")]),
    "LibriSpeech": (
        ["dev-clean/84/121123/84-121123-0000.flac", "test-other/367/130732/367-130732-0001.flac"],
        {"dev-clean/84/121123/84-121123.trans.txt": "84-121123-0000 GO ON\n84-121123-0001 NO\n"},
        [("84", "GO ON"), ("367", None)],
    ),
    "LibriTTS": (
        ["dev-clean/84/121123/84_121123_000007_000001.wav"],
        {"dev-clean/84/121123/84_121123_000007_000001.normalized.txt": "Two."},
        [("84", "Two.")],
    ),
    "LJSpeech": (
        ["LJSpeech-1.1/wavs/LJ001-0001.wav", "LJSpeech-1.1/wavs/LJ001-0002.wav"],
        {"LJSpeech-1.1/metadata.csv": 'LJ001-0001|"In 1455|"In fourteen fifty-five\nLJ001-0002|Yes, two.\n'},
        [("LJSpeech-1.1", '"In fourteen fifty-five'), ("LJSpeech-1.1", "Yes, two.")],
    ),
    "ARCTIC": (
        [f"cmu_us_{name}/arctic_a0001.wav" for name in ("bdl_arctic/wav", "bdl_arctic/orig", "slt_arctic/wav")],
        {"cmu_us_bdl_arctic/etc/txt.done.data": '( arctic_a0001 "A trail, etc." )\n'},
        [("bdl", "A trail, etc."), ("slt", None)],
    ),
    "VCC2020": (
        ["source/SEF1/E10001.wav", "target_task2/TGM1/G10001.wav"],
        {VCC_TEXTS.format("Eng"): "10001 Good day.\n", VCC_TEXTS.format("Ger"): "10001 Grüß Gott.\n"},
        [("SEF1", "Good day."), ("TGM1", "Grüß Gott.")],
    ),
}


def found_in(root):
    return [(one.speaker, one.text) for one in list_corpus(root).recordings]


@pytest.mark.parametrize("corpus", PUBLISHED)
def test_a_published_corpus_is_known_from_any_of_its_folders(tmp_path, corpus):
    audio, texts, expected = PUBLISHED[corpus]
    root = tmp_path / "download"
    touch(root, *audio, *texts)
    for name, text in texts.items():
        (root / name).write_text(text, encoding="utf-8")
    assert found_in(tmp_path) == found_in(root) == expected
    assert found_in((root / audio[0]).parent)[0] == expected[0]
    assert len(list_corpus(root).left_out) == len(audio) - len(expected)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["wavs/anna/1.wav", "wavs/bo/1.wav"], [("anna", None), ("bo", None)]),
        (["Audio/1.wav"], [("data", None)]),
        (["test/anna/1.wav", "train/anna/2.wav"], [("anna", "test"), ("anna", "train")]),
        (["Dev/1.wav", "Val/1.wav"], [("Dev", None), ("Val", None)]),
        (["声 (1)/[a] b.Mp3", "声 (1)/._[a] b.Mp3", "__MACOSX/a/b.wav"], [("声 (1)", None)]),
    ],
)
def test_folders_that_are_nobodys_name_are_no_speakers(tmp_path, names, expected):
    touch(tmp_path / "data", *names)
    assert [(one.speaker, one.split) for one in list_corpus(tmp_path / "data").recordings] == expected


def test_audio_is_found_under_any_name_and_one_file_is_a_speaker(tmp_path):
    for name in ("take", "take.dat", "me.wav"):
        (tmp_path / name).write_bytes(demo_path("john", 1).read_bytes())
    (tmp_path / "notes").write_text("no audio", encoding="utf-16")
    (tmp_path / "me.lab").write_text("My words")
    assert [one.name for one in list_corpus(tmp_path).recordings] == ["me.wav", "take", "take.dat"]
    assert found_in(tmp_path / "me.wav") == [("me", "My words")]


def test_what_is_ambiguous_is_named(tmp_path, caplog):
    touch(tmp_path, "a/voices/anna/1.wav", "a/voices/bo/1.wav", "b/1.wav", "b/2.wav", "b/old/1.wav", "c/1.wav")
    assert {speaker for speaker, _ in found_in(tmp_path / "a")} == {"voices"} and "(anna, bo) are" in caplog.text
    with pytest.raises(TimbrelError, match="2 recordings of its own, and others in subfolders"):
        list_corpus(tmp_path / "b")
    write_lines(tmp_path / "c/metadata.csv", "file_name,speaker", "1.wav,anna")
    assert found_in(tmp_path / "c") == [("anna", None)]
    write_lines(tmp_path / "c/manifest.tsv", "path", "1.wav")
    with pytest.raises(TimbrelError, match="Give one of them"):
        list_corpus(tmp_path / "c")


def test_a_kaldi_folder_is_read_and_none_of_its_commands_is_run(tmp_path):
    touch(tmp_path, "my talk.wav", "b.flac")
    trap = f"touch {tmp_path}/sprung |"
    write_lines(tmp_path / "wav.scp", f"a {tmp_path}/my talk.wav", "b flac -c -d -s b.flac |", f"c {trap}")
    write_lines(tmp_path / "segments", "a1 a 0 2.5", "a2 a 2.5 -1", "b1 b 0 -1", "c1 c 0 1")
    write_lines(tmp_path / "utt2spk", "a1 anna", "a2 bo", "b1 bo", "c1 bo")
    write_lines(tmp_path / "text", "a1 Hello there", "b1")
    listing = list_corpus(tmp_path)
    assert [(one.path.name, one.span, one.speaker, one.text) for one in listing.recordings] == [
        ("my talk.wav", (0, 2.5), "anna", "Hello there"),
        ("my talk.wav", (2.5, math.inf), "bo", None),
        ("b.flac", None, "bo", None),
    ]
    assert [(one.name, "command" in reason) for one, reason in listing.left_out] == [("c1", True)]
    write_lines(tmp_path / "segments", "c1 c 0 1")
    with pytest.raises(TimbrelError, match="runs none"):
        list_corpus(tmp_path / "wav.scp")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("utt2spk", ["b anna"], "no speaker for 'a'"),
        ("segments", ["u b 0 1"], "no recording 'b'"),
        ("segments", ["u a 1"], "its start and its end"),
        ("wav.scp", ["a 1.wav", "a 2.wav"], "line 2: 'a' is there twice"),
    ],
)
def test_a_kaldi_folder_that_contradicts_itself_is_refused(tmp_path, name, lines, cause):
    write_lines(tmp_path / "wav.scp", "a 1.wav")
    write_lines(tmp_path / name, *lines)
    with pytest.raises(TimbrelError, match=cause):
        list_corpus(tmp_path)
