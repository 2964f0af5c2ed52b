"""Corpora as NeMo, Lhotse and Hugging Face keep them. Lhotse and Hugging Face's datasets write their own."""

import gzip
import json
import tarfile
from itertools import product

import numpy as np
import pytest
import soundfile

from dataset.corpora import list_corpora
from dataset.layouts import list_corpus
from dataset.layouts.tables import trained_on
from tests.helpers import demo_audio, write_lines
from util.audio.reader import read_audio
from util.errors import TimbrelError

lhotse, datasets = map(pytest.importorskip, ("lhotse", "datasets"))


def wav(path, number=1, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.tile(demo_audio("john", number).at_rate(16000)[:40000, None], channels), 16000)
    return path


def listed(place):
    return {(one.path.name, one.speaker, one.text, one.span, one.split) for one in list_corpus(place).recordings}


def cuts_of(path, *turns):
    recording = lhotse.Recording.from_file(path)
    supervisions = [
        lhotse.SupervisionSegment(f"{path.stem}{start}", recording.id, start, end - start, channel, text, speaker=who)
        for start, end, who, text, channel in turns
    ]
    sets = lhotse.RecordingSet.from_recordings([recording]), lhotse.SupervisionSet.from_segments(supervisions)
    return lhotse.CutSet.from_manifests(*sets), *sets


TURNS = [(0.25, 1.0, "anna", "One.", 0), (1.25, 2.25, "ben", "Two.", 0)]
EXPECTED = {("a.wav", "anna", "One.", (0.25, 1.0), None), ("a.wav", "ben", "Two.", (1.25, 2.25), None)}
FORMS = {
    "whole": lambda cuts: cuts,
    "trimmed": lambda cuts: cuts.trim_to_supervisions(),
    "windows": lambda cuts: cuts.cut_into_windows(0.75).filter(lambda cut: cut.supervisions),
    "padded": lambda cuts: cuts.trim_to_supervisions().pad(duration=4, direction="both"),
    "resampled": lambda cuts: cuts.resample(24000),
}


@pytest.mark.parametrize("suffix", [".jsonl.gz", ".json"])
@pytest.mark.parametrize("form", FORMS)
def test_however_lhotse_cuts_a_recording_each_supervision_is_listed_once(form, suffix, tmp_path):
    FORMS[form](cuts_of(wav(tmp_path / "a.wav"), *TURNS)[0]).to_file(path := tmp_path / f"cuts{suffix}")
    assert listed(path) == listed(tmp_path) == EXPECTED


def test_a_segment_has_the_samples_that_lhotse_loads(tmp_path):
    (cuts := cuts_of(wav(tmp_path / "a.wav"), *TURNS)[0].trim_to_supervisions().to_eager()).to_file(
        tmp_path / "c.jsonl"
    )
    for cut, one in zip(cuts, list_corpus(tmp_path / "c.jsonl").recordings, strict=True):
        np.testing.assert_array_equal(read_audio(one.path, one.span).samples, cut.load_audio()[0])


def test_supervisions_are_read_beside_their_recordings_with_the_splits_of_their_names(tmp_path):
    for number, part in enumerate(("train", "dev"), 1):
        _, recordings, supervisions = cuts_of(wav(tmp_path / f"{part}.wav", number), (0, 2.5, "anna", part, 0))
        recordings.to_file(tmp_path / f"own_recordings_{part}.jsonl.gz")
        supervisions.to_file(tmp_path / f"own_supervisions_{part}.jsonl.gz")
    assert listed(tmp_path) == {
        ("train.wav", "anna", "train", None, "train"),
        ("dev.wav", "anna", "dev", None, "valid"),
    }
    with trained_on([tmp_path.name]):  # a run that has taken the folder for one speaker goes on so
        assert {one[1] for one in listed(tmp_path)} == {tmp_path.name}


def test_what_lhotse_alters_is_left_out(tmp_path):
    cuts = cuts_of(wav(tmp_path / "a.wav"), *TURNS)[0]
    (cuts + cuts.perturb_speed(1.1)).to_file(path := tmp_path / "cuts.jsonl")
    assert listed(path) == EXPECTED and ["alters" in why for _, why in list_corpus(path).left_out] == [True, True]
    (path := tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(b'{"type": "MonoCut"}\n' * 99)[:-9])
    with pytest.raises(TimbrelError, match="cut short"):
        list_corpus(path)


@pytest.mark.parametrize("turns", [[(1, 2, "ben", "Two.", 1)], [TURNS[0], (1, 2, "ben", "Two.", 1)]], ids=len)
def test_a_channel_of_a_call_is_not_mixed_with_the_other_and_the_advice_works(turns, tmp_path):
    (cuts := cuts_of(wav(tmp_path / "call.wav", channels=2), *turns)[0]).to_file(path := tmp_path / "cuts.jsonl")
    with pytest.raises(TimbrelError, match="other channels"):
        list_corpus(path)
    cuts.trim_to_supervisions(keep_overlapping=False).save_audios(tmp_path / "apart").to_file(path)
    found = list_corpus(path).recordings
    assert [(one.speaker, soundfile.info(one.path).channels) for one in found] == [(one[2], 1) for one in turns]


def test_a_list_of_corpora_says_that_it_trains_on_one_that_is_named_for_testing(tmp_path, caplog):
    for part in ("train", "test"):
        cuts_of(wav(tmp_path / f"{part}.wav"), *TURNS)[0].to_file(tmp_path / f"cuts_{part}.jsonl")
    list_corpora([tmp_path])
    assert "is trained on" not in caplog.text
    list_corpora(sorted(tmp_path.glob("cuts*")))
    assert "cuts_test.jsonl is trained on" in caplog.text


def test_nemos_manifests_give_speakers_segments_and_splits(tmp_path):
    rows = {
        "train_manifest.json": {
            "audio_filepath": str(wav(tmp_path / "a.wav")),
            "duration": 2.5,
            "text": "A",
            "speaker": 0,
        },
        "dev.jsonl.gz": {"audio_filepath": str(wav(tmp_path / "b.wav")), "offset": 1, "duration": 0.5, "label": "id7"},
    }
    for name, row in rows.items():
        (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(json.dumps(row).encode()))
    assert listed(tmp_path) == {("a.wav", "0", "A", None, "train"), ("b.wav", "id7", None, (1, 1.5), "valid")}


def test_an_audio_folder_keeps_its_splits_below_data(tmp_path):
    names = [f"data/{part}/anna/{part}.wav" for part in ("train", "validation")]
    for name in names:
        wav(tmp_path / name)
    assert listed(tmp_path) == {
        ("train.wav", "anna", None, None, "train"),
        ("validation.wav", "anna", None, None, "valid"),
    }
    write_lines(tmp_path / "metadata.csv", "file_name,transcription,speaker_id", *(f"{name},Hi,7" for name in names))
    assert listed(tmp_path) == {("train.wav", "7", "Hi", None, "train"), ("validation.wav", "7", "Hi", None, "valid")}


@pytest.mark.parametrize(
    "splits",
    [
        {"training": "train", "val": "valid", "evaluation": "test"},
        {"train_set": "train", "test_set": "test"},
        {"data/en-train": "train", "data/en-dev": "valid"},
        {"train": None},
        {"data/train": None},
    ],
    ids=str,
)
def test_a_folder_that_names_a_split_is_no_speaker_unless_a_stored_run_took_it_for_one(splits, tmp_path):
    expected = {(f"{who}.wav", who, None, None, split) for who in ("anna", "ben") for split in splits.values()}
    for folder, who in product(splits, ("anna", "ben")):
        wav(tmp_path / folder / who / f"{who}.wav")
    assert listed(tmp_path) == expected
    theirs = {str(one).replace("validation", "valid") for one in datasets.data_files.get_data_patterns(str(tmp_path))}
    assert theirs == {split or "train" for split in splits.values()}
    with trained_on(tops := {folder.partition("/")[0] for folder in splits}):
        assert {(one[1], one[4]) for one in listed(tmp_path)} == {(top, None) for top in tops}


@pytest.mark.parametrize(("name", "write"), [("metadata.csv", "to_csv"), ("metadata.jsonl", "to_json")])
def test_a_numbered_speaker_is_one_person_in_the_tables_of_all_splits(name, write, tmp_path):
    for part in ("train", "test"):
        path = wav(tmp_path / f"{part}_set" / f"{part}.wav")
        table = datasets.Dataset.from_list([{"file_name": path.name, "speaker_id": 7, "sentence": 'Zoë, "A/B"'}])
        getattr(table, write)(path.with_name(name))
    assert listed(tmp_path) == {(f"{part}.wav", "7", 'Zoë, "A/B"', None, part) for part in ("train", "test")}


def test_a_dataset_with_an_audio_column_is_read_as_json_and_its_shards_get_the_way_to_unpack_them(tmp_path):
    rows = [{"audio": {"bytes": None, "path": str(wav(tmp_path / "a.wav"))}, "speaker": "anna"}]
    table = datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio(decode=False))
    table.to_json(tmp_path / "all.jsonl")
    assert listed(tmp_path / "all.jsonl") == {("a.wav", "anna", None, None, None)}
    table.to_parquet(parquet := tmp_path / "hub" / "data" / "train-00000-of-00001.parquet")
    table.save_to_disk(tmp_path / "saved")
    for place in (parquet, tmp_path / "hub", tmp_path / "saved"):
        with pytest.raises(TimbrelError, match="decode=False"):
            list_corpus(place)


@pytest.mark.parametrize("folders", [("anna_train", "ben_test"), ("val", "dev"), ("train",), ("trainor", "tester")])
def test_folders_that_may_be_people_stay_speakers(folders, tmp_path):
    for folder in folders:
        wav(tmp_path / folder / "a.wav")
    assert listed(tmp_path) == {("a.wav", folder, None, None, None) for folder in folders}


def test_webdataset_shards_get_the_way_to_unpack_them(tmp_path):
    (path := tmp_path / "corpus" / "shard-0.tar").parent.mkdir()
    with tarfile.open(path, "w") as shard:
        shard.add(wav(tmp_path / "a.wav"), "a.wav")
    for place in (path, path.parent):
        with pytest.raises(TimbrelError, match="tar -xf"):
            list_corpus(place)
