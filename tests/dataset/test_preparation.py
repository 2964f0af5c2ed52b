import os
import shutil

import numpy as np
import pytest

from dataset import get_dataloader
from dataset.loader import streamed
from tests.dataset.preparing import prepare
from tests.helpers import tone
from util.audio.writer import write_audio
from util.errors import TimbrelError


@pytest.fixture
def data(tmp_path):
    for hz in (120, 150, 180):
        write_audio(tmp_path / "data" / "anna" / f"{hz}.wav", tone(hz, 0.5))
    return tmp_path / "data"


def cached(data):
    return {(path, path.stat().st_ino) for path in (data.parent / "dump").rglob("*.npy")}


@pytest.mark.slow
def test_only_what_changed_is_extracted_again(data):
    prepare(data)
    first = cached(data)
    (data / "anna" / "120.wav").rename(data / "anna" / "renamed.wav")
    prepare(data)
    assert cached(data) == first

    prepare(data, coefficients=10)
    second = cached(data)
    assert [path.parts[-3].split("-")[0] for path, _ in second - first] == ["content"] * 3

    write_audio(data / "anna" / "150.wav", tone(160, 0.5))
    prepare(data)
    assert len(cached(data) - second) == 4


@pytest.mark.slow
def test_features_are_memory_mapped_and_a_damaged_one_is_made_again(data):
    corpus = prepare(data).corpus
    item = corpus.items["train"][0]
    wave = np.array(corpus.example(item, ["wave"], 0).features["wave"])
    (path,) = corpus.store.root.glob(f"wave-*/*/{item.audio_hash}.npy")
    path.write_bytes(path.read_bytes()[:500])
    again = prepare(data).corpus.example(item, ["wave"], 0).features["wave"]
    assert (again == wave).all()
    with path.open("r+b") as file:  # a mapped array shows what is written to its file
        file.seek(-wave.nbytes, os.SEEK_END)
        file.write(bytes(wave.nbytes))
    assert not again.any()


@pytest.mark.slow
def test_a_large_batch_holds_few_files_open(data):
    resource = pytest.importorskip("resource")
    corpus = prepare(data).corpus
    loader = get_dataloader(corpus, corpus.items["train"], [[(0, 0)] * 300], ["content", "mel", "wave"], crop_frames=9)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))  # as on macOS
    try:
        assert next(iter(loader)).mel.shape == (300, 9, 80)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_loaders_error_keeps_its_remedy_apart(data):
    corpus = prepare(data).corpus
    shutil.rmtree(corpus.store.root)
    loader = get_dataloader(corpus, corpus.items["train"], [[(0, 0)]], ["mel"])
    with pytest.raises(TimbrelError) as caught, streamed(loader) as batches:
        next(batches)
    assert caught.value.problem.key == "dump_dir" and "dump_dir" not in caught.value.problem.cause


def test_no_usable_audio_is_an_error(data):
    for path in data.rglob("*.wav"):
        path.write_bytes(b"")
    with pytest.raises(TimbrelError, match="No usable audio"):
        prepare(data)
