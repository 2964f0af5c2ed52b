import os
import shutil
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr

from dataset.cache.hashing import hash_file
from dataset.split_record import SplitRecord
from tests.dataset.preparing import RATE, pause, prepare, sentence
from tests.helpers import write_lines
from util.audio.core import SPEECH_LEVEL, Audio
from util.audio.features import WAVE_SCALE


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def save(path, samples, subtype=None):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, RATE, subtype)


@pytest.mark.slow
def test_every_file_gets_its_verdict_and_none_is_changed(data, caplog):
    anna, speech = data / "anna", sentence(1)
    save(anna / "good.wav", speech)
    save(anna / "late.wav", np.concatenate([pause(4), sentence(2)]))
    save(anna / "long.wav", np.concatenate([sentence(number) for number in range(3, 13)]))
    save(anna / "quiet.wav", np.zeros(RATE))
    save(anna / "offset.wav", np.full(RATE, 0.3))
    save(anna / "brief.wav", speech[8000:9000])
    save(anna / "click.wav", np.concatenate([pause(2), speech[8000:8500], pause(2)]))
    save(anna / "nan.wav", np.append(speech, np.nan), "FLOAT")
    save(anna / "header.wav", np.zeros(0))
    soundfile.write(anna / "endless.wav", np.zeros(25 * 3600), 1)
    save(anna / "same.flac", soundfile.read(anna / "good.wav", dtype="int16")[0])
    (anna / "nothing.wav").touch()
    (data / "ghost").mkdir()
    (data / "ghost" / "broken.wav").write_bytes(b"RIFF and no more")
    save(data / "=stray.wav", speech)
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in data.rglob("*.*")}

    prepared = prepare(data)
    assert {name.rpartition("/")[2]: row["reason"] or row["verdict"] for name, row in prepared.rows.items()} == {
        "good.wav": "used",
        "late.wav": "trimmed",
        "long.wav": "sliced",
        "same.flac": "duplicate",
        "quiet.wav": "silent",
        "offset.wav": "silent",
        "brief.wav": "too short",
        "click.wav": "too short",
        "nan.wav": "non-finite",
        "header.wav": "empty",
        "nothing.wav": "empty",
        "broken.wav": "unreadable",
        "endless.wav": "too long",
        "'=stray.wav": "left out",
    }
    assert "anna/good.wav" in prepared.rows["anna/same.flac"]["detail"]
    assert ["anna", "1", "1", "1", "9"] in [line.split()[:5] for line in prepared.summary.splitlines()]
    assert prepared.corpus.speakers == ("anna",) and "'ghost'" in caplog.text and "quiet.wav: it is" in caplog.text
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in data.rglob("*.*")} == before


def test_doubtful_recordings_are_used_with_a_warning(data, caplog):
    save(data / "good.wav", sentence(1))
    save(data / "clipped.wav", (8 * sentence(2)).clip(-1, 1))
    save(data / "turned down.wav", (8 * sentence(3)).clip(-1, 1) / 3)
    save(data / "phone.wav", soxr.resample(soxr.resample(sentence(4), RATE, 8000), 8000, RATE))
    save(data / "sparse.wav", np.concatenate([sentence(5), pause(30)]))
    prepared = prepare(data)
    assert {name: row["warnings"].partition(" (")[0] for name, row in prepared.rows.items()} == {
        "good.wav": "",
        "clipped.wav": "clipping",
        "turned down.wav": "clipping",
        "phone.wav": "narrow bandwidth",
        "sparse.wav": "little speech",
    }
    assert len(prepared.items) == 5 and "clipping in 2" in prepared.summary and "too little speech" in prepared.summary
    assert "Narrow bandwidth in 1 recording(s), which are used: phone.wav" in caplog.text


@pytest.mark.slow
def test_a_long_recording_is_cut_in_its_pauses_levelled_and_shared_among_the_splits(data):
    gaps = [0.6, 0.6, 0.6, 9, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6]
    parts = [part for n, gap in enumerate(gaps, 1) for part in (sentence(n) * (1 if n < 5 else 0.2), pause(gap))]
    wave = np.concatenate(parts)
    save(data / "talk.wav", np.stack([wave, -wave], axis=1))
    (data / "talk.txt").write_text("All of it.")
    save(data / "other.wav", sentence(20))
    prepared = prepare(data, valid=0.4, test=0.4)
    slices = [item for item in prepared.items if item.whole[0].name == "talk.wav"]
    assert len(slices) >= 3 and all(set(slices) & set(prepared.corpus.items[split]) for split in ("train", "valid"))

    spans = [
        map(float, item.recording.name.removeprefix("talk.wav (").removesuffix(" s)").split("-")) for item in slices
    ]
    kept = np.zeros(len(wave), int)
    for item, (start, end) in zip(slices, spans, strict=True):
        kept[round(start * RATE) : round(end * RATE)] += 1
        stored = prepared.corpus.example(item, ["wave"], 0).features["wave"] / np.float32(WAVE_SCALE)
        assert end - start <= 20 and item.recording.text is None
        assert Audio(stored, RATE).level() == pytest.approx(SPEECH_LEVEL, rel=0.01)
        assert start == 0 or np.abs(wave[round(start * RATE) - 800 :][:1600]).max() < 0.002
    assert kept.max() == 1 and kept[np.abs(wave) > 0.005].all() and (kept == 0).sum() > 7 * RATE


@pytest.mark.slow
def test_a_manifests_parts_of_one_file_are_those_samples_and_share_a_split(data):
    parts = [sentence(number) for number in range(1, 7)]
    soundfile.write(data / "talk.mp3", np.concatenate(parts), RATE)
    times = np.cumsum([0, *map(len, parts)]) / RATE
    rows = [f"talk.mp3,{start},{end},words {start}" for start, end in pairwise(times)]
    prepared = prepare(
        write_lines(data / "list.csv", "path,start,end,text", *rows[::-1], "talk.mp3,900,901,"), test=0.5
    )
    assert [row["reason"] or row["split"] for row in prepared.rows.values()] == ["train"] * 6 + ["empty"]
    for item, part in zip(prepared.items, parts[::-1], strict=True):
        assert np.corrcoef(prepared.corpus.example(item, ["wave"], 0).features["wave"], part)[0, 1] > 0.98


@pytest.mark.slow
def test_later_files_and_copies_move_nothing_and_a_copy_is_not_held_out(data):
    for number in range(1, 9):
        save(data / f"{number}.wav", sentence(number)[:RATE])
        os.utime(data / f"{number}.wav", (1e9, 1e9))
    before = {name: row["split"] for name, row in prepare(data, valid=0.3, test=0.3).rows.items()}
    for number in range(1, 9):
        save(data / f"0 copy {number}.flac", soundfile.read(data / f"{number}.wav", dtype="int16")[0])
        save(data / f"new {number}.wav", sentence(number, "cori")[:RATE])
    shutil.copy(data / "1.wav", data / "0.wav")
    prepared = prepare(data, valid=0.3, test=0.3)
    assert len(set(before.values())) == 3 and {name: prepared.rows[name]["split"] for name in before} == before
    split_record, recording = SplitRecord.of(prepared.corpus, None), prepared.items[0].recording
    for number in range(1, 9):
        assert split_record.splits_of(recording, hash_file(data / f"0 copy {number}.flac")) == {before[f"{number}.wav"]}


@pytest.mark.slow
def test_two_microphones_of_a_take_share_a_split_even_without_a_transcript(data):
    names = [f"p315_00{number}_mic{mic}.wav" for number in range(1, 9) for mic in (1, 2)]
    for index, name in enumerate(names):
        save(data / name, sentence(index + 1)[:RATE])
    rows = prepare(data, valid=0.3, test=0.3).rows
    splits = [rows[name]["split"] for name in names]
    assert splits[::2] == splits[1::2] and len(set(splits)) > 1
