"""No command replaces, moves or deletes a file that it still has open or mapped, which Windows would refuse."""

import gc
import sys
import threading

import numpy as np
import pytest

from dataset.cache.store import FeatureStore, map_array
from tests.helpers import demo_path, names_in
from tests.processes import wait_until
from tests.windows import follow_windows_rule
from timbrel.cli import main
from timbrel.web.tasks import write_preview
from util import files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def refused(monkeypatch):
    gc.disable()  # a file must be let go of at once, and not by luck
    yield follow_windows_rule(monkeypatch)
    gc.enable()


def test_a_write_waits_for_a_reader_to_close_the_file(tmp_path, refused):
    (path := tmp_path / "status.json").write_bytes(b"old")
    with path.open("rb"):
        (writer := threading.Thread(target=files.write_bytes, args=[path, b"new"])).start()
        wait_until(lambda: refused)
    writer.join()
    assert path.read_bytes() == b"new"


def test_a_file_that_stays_mapped_is_left_whole_with_advice(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(files, "_TRIES", 2)
    np.save(path := tmp_path / "a.npy", np.ones(3))
    mapped = map_array(str(path))
    with pytest.raises(PermissionError, match="close any program"):
        files.write_bytes(path, b"new")
    assert names_in(tmp_path) == ["a.npy"] and np.array_equal(np.load(path), mapped)


def test_a_feature_that_another_run_has_mapped_or_that_is_damaged_stops_no_run(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(files, "_TRIES", 2)
    store, key = FeatureStore(tmp_path, {}).with_other("mel", 1), "ab" * 16
    store.write(key, {"mel": np.ones(100)})
    mapped = store.read(key, ["mel"])
    store.write(key, {"mel": np.ones(100)})
    assert len(refused) == 2
    del mapped
    (path,) = tmp_path.rglob("*.npy")
    path.write_bytes(path.read_bytes()[:200])
    assert store.missing(key) == ["mel"] and not path.exists()


@pytest.mark.slow
def test_a_run_is_resumed_pruned_averaged_taken_back_and_reset(train, refused):
    options = "keep_checkpoints=2", "average_checkpoints=2"
    run = train("fastspeech2", *options, "epochs=2")
    train("fastspeech2", *options, "epochs=3")
    train("fastspeech2", *options, "epochs=3", pretrained_model=run / "ckpt/epoch_2.pth")
    train("fastspeech2", *options, "epochs=1", pretrained_model=run / "ckpt/best.pth", reset=True)
    assert refused == [] and run.with_name("default.old_1").is_dir()


def test_a_voice_and_a_preview_are_written_over_themselves(finished_runs, tmp_path, refused):
    voice, output = str(tmp_path / "voice.safetensors"), tmp_path / "out.flac"
    for source in (str(finished_runs["vits"]), voice):
        assert main(["export", source, "-o", voice, "--overwrite"]) == 0
        words = [voice, str(demo_path("cori", 1)), "-o", str(output), "--speaker", "john", "--overwrite"]
        assert main(["convert", *words]) == 0
    write_preview(output, output)
    assert refused == []
