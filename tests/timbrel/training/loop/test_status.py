"""A run's status.json says how far it has come, and how it has ended."""

import json
import shutil
import signal
from itertools import pairwise

import pytest

from tests.helpers import TRIAL, load, names_in
from tests.processes import wait_until
from tests.timbrel.training.helpers import fault
from timbrel import Callback, TimbrelError
from timbrel.training.setup.run_folder import MOST_PREVIEW_STEPS, RunFolder


def status_of(run):
    return json.loads((run / "status.json").read_text())


@pytest.fixture
def run(tmp_path):
    return tmp_path / "exp/trial/default"


def test_a_finished_run_names_its_limit_and_its_best_checkpoint_also_when_started_again(train, run):
    for _ in range(2):
        status, best = status_of(train(TRIAL)), load(run / "ckpt/best.pth")
        assert [status[key] for key in ("phase", "ending", "reason")] == ["ended", "finished", "reached epochs=2"]
        assert (status["step"], status["progress"], status["error"]) == (6, 1, None)
        assert status["best"] == {"metric": "spectral_distance", "score": best["score"], "step": best["iters"]}


def test_it_follows_a_run_that_trains_and_is_stopped(train, run):
    seen = []

    def watch_and_stop(_):
        seen.append(wait_until(lambda: (status := status_of(run))["step"] == 2 and status))
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(TRIAL, callbacks=[Callback(watch_and_stop, "2 steps")])
    assert (seen[0]["phase"], seen[0]["ending"], seen[0]["progress"]) == ("training", None, pytest.approx(1 / 3))
    assert seen[0]["seconds_left"] > 0
    assert [status_of(run)[key] for key in ("phase", "ending", "step")] == ["ended", "stopped", 2]


def test_resuming_a_run_without_a_status_file_keeps_its_previews(train, finished_runs, tmp_path):
    run = shutil.copytree(finished_runs["fastspeech2"], tmp_path / "exp/fastspeech2/default")
    (run / "status.json").unlink()
    shutil.rmtree(run / "previews")
    assert status_of(train("fastspeech2", "epochs=3"))["step"] == 9 and names_in(run / "previews") == ["3", "6", "9"]


def test_a_failure_has_its_cause_and_remedy_apart_until_the_next_start(train, run):
    with pytest.raises(TimbrelError) as caught:
        train(TRIAL, fault("nan_loss", from_step=2), "max_skipped_steps=2")
    status = status_of(run)
    assert (status["ending"], status["error"]["key"]) == ("failed", "optimizer.lr")
    assert f"{status['error']['cause']} {status['error']['remedy']}" == str(caught.value)
    assert status_of(train(TRIAL, fault("nan_loss", from_step=99)))["error"] is None


def test_a_long_run_keeps_a_bounded_number_of_previews_from_its_whole_length(tmp_path):
    folder = RunFolder(tmp_path)
    for step in range(1, 401):
        for name in ("spectrograms", "converted"):
            folder.new_preview(f"preview_1/{name}", step).touch()
    steps = folder.preview_steps()
    assert (len(steps), steps[0], steps[-1]) == (MOST_PREVIEW_STEPS, 1, 400)
    assert max(later - earlier for earlier, later in pairwise(steps)) <= 16
