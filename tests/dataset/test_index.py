"""A large corpus starts from its index, and only while that is true."""

import os
from pathlib import Path

import pytest
import torch

from dataset.cache import hashing
from dataset.cache.folders import prune
from dataset.prepare import index as listings
from dataset.split_record import Resumed, SplitRecord
from tests.dataset.preparing import RATE, pause, sentence
from tests.helpers import copy_demo, demo_path, tiny_settings, write_lines
from timbrel.training.data.prepare import list_recordings, prepare_data
from util.audio.core import Audio
from util.audio.writer import write_audio
from util.errors import TimbrelError


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(listings, "LEAST_RECORDINGS", 3)
    return copy_demo(tmp_path / "data", ["john", "cori"], range(1, 4))


@pytest.fixture
def start(data, tmp_path, monkeypatch):
    """start(*overrides) gives the corpus, and whether any recording had to be opened for it."""
    opened, open_file = [], hashing.open_audio_file
    monkeypatch.setattr(hashing, "open_audio_file", lambda path: opened.append(path) or open_file(path))

    def run(*overrides, resumed=None):
        opened.clear()
        settings = tiny_settings("fastspeech2", f"data={data}", f"dump_dir={tmp_path / 'dump'}", *overrides)
        return prepare_data(settings, list_recordings(settings), torch.device("cpu"), resumed), bool(opened)

    return run


@pytest.mark.slow
def test_the_index_gives_the_same_corpus_and_warnings_without_opening_a_recording(data, start, caplog):
    long = torch.cat([torch.tensor(part) for number in range(10, 20) for part in (sentence(number), pause(1))])
    write_audio(data / "john" / "long.wav", Audio(long.numpy(), RATE))
    (data / "john" / "copy.opus").write_bytes(demo_path("john", 1).read_bytes())
    (data / "john" / "broken.wav").write_bytes(b"no audio")
    first, _ = start()
    caplog.clear()
    second, opened = start()
    assert not opened and "Skipping john/broken.wav" in caplog.text
    assert (second.speakers, second.items, second.copies) == (first.speakers, first.items, first.copies)
    assert first.copies and any(item.recording != item.whole[0] for item in first.items["train"])


@pytest.mark.parametrize(
    "change",
    [
        lambda data: (data / "john" / "new.opus").write_bytes(demo_path("john", 9).read_bytes()),
        lambda data: (data / "john" / "demo_001.opus").write_bytes(demo_path("john", 9).read_bytes()),
        lambda data: (data / "john" / "demo_001.opus").unlink(),
        lambda data: write_lines(data / "transcripts.tsv", "demo_001\tOther words."),
    ],
)
@pytest.mark.slow
def test_a_changed_file_is_noticed(data, start, change):
    before, _ = start()
    change(data)
    after, opened = start()
    assert opened and after.items != before.items and not start()[1]


@pytest.mark.slow
def test_other_settings_and_the_files_of_lists_are_noticed(data, start, tmp_path):
    rows = [f"data/{path.parent.name}/{path.name},{path.parent.name}" for path in sorted(data.glob("*/*.opus"))]
    manifest, names = write_lines(tmp_path / "list.csv", "path,speaker", *rows), tmp_path / "valid.txt"
    words = f"data={manifest}", f"split.valid_list={write_lines(names, 'data/john/demo_001.opus')}"
    assert [start(*words)[1], start(*words)[1], start(*words, "spectrum.n_mels=40")[1]] == [True, False, True]
    write_lines(names, "data/cori/demo_002.opus")
    assert [item.recording.name for item in start(*words)[0].items["valid"]] == ["data/cori/demo_002.opus"]
    (data / "john" / "demo_003.opus").write_bytes(demo_path("john", 9).read_bytes())
    assert start(*words)[1]


def test_a_damaged_feature_is_named_and_then_prepared_anew(start):
    corpus, _ = start()
    key = corpus.items["train"][0].audio_hash
    os.truncate(next(corpus.store.root.glob(f"mel-*/*/{key}.npy")), 500)
    with pytest.raises(TimbrelError, match="was damaged"):
        start()[0].store.read(key, ["mel"])
    assert start()[0].store.read(key, ["mel"])["mel"].size


def test_a_resumed_run_takes_the_index_only_where_it_has_the_runs_own_splits(start):
    corpus, _ = start()
    split_record = SplitRecord.of(corpus, None)
    assert not start(resumed=Resumed(corpus.speakers, split_record))[1]
    swapped = Resumed(
        corpus.speakers, SplitRecord({**split_record.marks, "valid": frozenset(), "test": split_record.marks["valid"]})
    )
    assert start(resumed=swapped)[0].items["test"] == corpus.items["valid"]
    assert not start(resumed=swapped)[1] and start()[0].items == corpus.items


def test_pruning_spares_the_features_of_an_index_that_is_in_use(start, tmp_path):
    root = start()[0].store.root
    for path in Path(root).rglob("*.*"):
        os.utime(path, (0, 0))
    assert not start()[1]
    prune(root, 30)
    assert not start()[1]
    prune(root, 0)
    assert not list(root.rglob("*.npy"))


def test_the_same_files_under_another_folder_are_listed_anew(data, start, tmp_path):
    (outer := tmp_path / "outer").mkdir()
    inner = data.rename(outer / "corpus")
    assert start(f"data={outer}")[0].speakers == ("corpus",)
    assert start(f"data={inner}")[0].speakers == ("cori", "john")
