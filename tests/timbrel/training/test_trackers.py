"""TensorBoard's HParams, and the real stores of Weights & Biases and MLflow."""

import json
import struct

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from tests.helpers import load, logged

pytestmark = pytest.mark.slow


def test_hparams_has_the_settings_and_the_best_checkpoints_metrics(finished_runs):
    events = EventAccumulator(str((run := finished_runs["vits"]) / "tb")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    found = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (found["trainer"].string_value, found["optimizer.lr"].number_value) == ("VITSTrainer", 5e-3)
    assert events.Scalars("best/spectral_distance")[-1].value == pytest.approx(load(run / "ckpt/best.pth")["score"])


def test_a_resumed_run_goes_on_in_the_same_mlflow_run(train, tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    own = {"TRACKING_URI": (tmp_path / "store").as_uri(), "ALLOW_FILE_STORE": "true", "DISABLE_TELEMETRY": "true"}
    for key, value in own.items():
        monkeypatch.setenv(f"MLFLOW_{key}", value)
    train("fastspeech2", "trackers=mlflow", "epochs=1")
    folder, client = train("fastspeech2", "epochs=2"), mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("timbrel").experiment_id])
    assert (run.info.status, run.data.params["epochs"], run.data.tags["now.epochs"]) == ("FINISHED", "1", "2")
    for tag in ("train/loss", "valid/spectral_distance"):
        assert {one.step: one.value for one in client.get_metric_history(run.info.run_id, tag)} == dict(
            logged(folder, tag)
        )


def records_in(path):
    """Offline runs are kept in LevelDB's log format, in blocks of 32 kB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, parts = path.read_bytes(), 7, b""
    while (place := place + (-place % 32768 if -place % 32768 < 7 else 0)) + 7 <= len(data):
        length, kind = struct.unpack_from("<HB", data, place + 4)
        parts, place = parts + data[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def test_a_resumed_run_goes_on_under_the_same_id_in_weights_and_biases(spawn, script, tmp_path):
    pytest.importorskip("wandb")
    own = {f"WANDB_{kind}_DIR": tmp_path / "own" for kind in ("CONFIG", "CACHE", "DATA")}
    for words in (["trackers=[wandb]", "epochs=1"], ["epochs=2"]):
        spawn(*script("fastspeech2", *words), WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", **own).succeed()
    folder = tmp_path / "exp/fastspeech2/default"
    files = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    assert [one.name for one in files] == 2 * [f"run-{(folder / 'run_id').read_text()}.wandb"]
    items = [record.history.item for file in files for record in records_in(file)]
    rows = [{one.key or one.nested_key[0]: json.loads(one.value_json) for one in some} for some in items]
    assert {row["step"]: row["valid/loss"] for row in rows if "valid/loss" in row} == dict(logged(folder, "valid/loss"))


def test_a_tracker_that_fails_does_not_end_the_run(train, monkeypatch, caplog):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nothing://here")
    assert load(train("fastspeech2", "trackers=mlflow") / "ckpt/best.pth")["iters"]
    assert "Cannot log to mlflow" in caplog.text
