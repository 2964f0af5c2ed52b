"""No work is lost to signals, kills or a full disk. These are real processes, with loader workers on."""

import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from model.files.checkpoints import Checkpoint
from model.registry import TRAINERS
from tests.helpers import TRIAL, assert_same_state, load, logged, names_in, tiny_settings
from tests.processes import free_port, wait_until
from tests.timbrel.training.every_trainer import MODELS
from tests.timbrel.training.helpers import events
from timbrel import Callback
from util.errors import TimbrelError
from util.files import PARTIAL_PATTERN

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")]
ENDLESS = ["num_workers=1", "epochs=100000"]


@pytest.fixture
def run(tmp_path):
    return tmp_path / "exp" / "trial" / "default"


@pytest.mark.parametrize("processes", [1, 2])
def test_every_trainer_restarts_in_mid_epoch_to_the_very_same_weights(
    spawn, small_corpus, dump_dir, tmp_path, processes
):
    assert {tiny_settings(model).trainer for model in MODELS} == set(TRAINERS.built_in)
    for stage in ("begin", "resume"):
        words = ["-m", "tests.timbrel.training.every_trainer", stage, small_corpus, dump_dir]
        if processes == 2:
            words = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}", *words]
        output = spawn(*words).succeed()
    assert len(re.findall(r"Resumed from .*step_5.pth", output)) == len(MODELS)
    for model in MODELS:
        found, expected = (load(tmp_path / "exp" / model / name / "ckpt/step_7.pth") for name in ("broken", "unbroken"))
        assert_same_state(found, expected)


@pytest.mark.parametrize(("number", "processes"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_a_signal_saves_the_next_step_and_prints_a_command_that_resumes(spawn, script, run, number, processes):
    words = script(TRIAL, *ENDLESS, f"nproc={processes}", "--reset", "save_freq=100000", "valid_freq=100000")
    running = spawn(*words, "--overrides", '{"show_freq": "1 step"}')
    running.wait_for("step 4:")
    assert len(running.family()) >= 2 * processes
    running.signal_all(number)
    assert running.finish() == 128 + number and "Traceback" not in running.output
    (saved,) = (run / "ckpt").iterdir()
    reached = max(logged(run, "train/loss"))
    assert load(saved)["iters"] == reached and f"Stopped at step {reached}." in running.output

    _, *command = shlex.split(re.search(r"To resume:\n(.*)", running.output)[1])
    resumed = spawn(*command, f"max_steps={reached + 1}", "num_workers=0", "nproc=1").succeed()
    assert f"at step {reached}, after" in resumed and f"Finished at step {reached + 1}," in resumed
    assert ("in 2 process(es), float32 -> the CPU in 1" in resumed) == (processes == 2)


def test_ctrl_c_while_the_workers_still_start_is_as_orderly(spawn, script):
    running = spawn(*script(TRIAL, *ENDLESS))
    running.wait_for("steps an epoch")
    wait_until(lambda: any("spawn_main" in " ".join(one.cmdline()) for one in running.family()))
    os.killpg(running.process.pid, signal.SIGINT)
    assert running.finish() == 130 and "Traceback" not in running.output and "Stopped at step" in running.output


def test_a_second_ctrl_c_leaves_without_waiting_for_the_step(spawn, script, run):
    hang = "decoder_params.sampling={kind: hang, recording: john/demo_003, from_step: 4}"
    running = spawn(*script(TRIAL, *ENDLESS, "nproc=2", "batch_size=1", "save_freq=3 steps", hang))
    running.wait_for("Hanging.")
    for _ in range(2):
        with pytest.raises(subprocess.TimeoutExpired):
            running.process.wait(0.5)
        os.killpg(running.process.pid, signal.SIGINT)
    assert running.finish() == 130 and "Traceback" not in running.output and "To resume" in running.output
    assert all(Checkpoint.load(path) for path in (run / "ckpt").glob("*.pth"))


@pytest.mark.parametrize("moment", ["validation", "end"])
def test_a_signal_after_the_last_step_is_not_swallowed(train, run, moment):
    with pytest.raises(KeyboardInterrupt):
        train(TRIAL, "valid_freq=99", callbacks=[Callback(lambda _: signal.raise_signal(signal.SIGTERM), moment)])
    assert names_in(run / "ckpt") == ["best.pth", "epoch_1.pth", "epoch_2.pth"]


def test_a_killed_loader_worker_ends_the_run_with_one_message(spawn, script):
    running = spawn(*script(TRIAL, *ENDLESS))
    running.wait_for("step 4:")
    next(one for one in running.family() if "spawn_main" in " ".join(one.cmdline())).kill()
    assert running.finish() == 2 and "Lower num_workers" in running.output and "Traceback" not in running.output


def test_kills_in_the_middle_of_saves_cost_no_checkpoint_and_no_exactness(spawn, script, train, run):
    same = ["save_freq=1 step", "keep_checkpoints=1", "decoder_params.ballast=5000000", "show_freq=1", "epochs=5"]
    for kills, step in enumerate([2, 7]):
        running = spawn(*script(TRIAL, *same, "num_workers=1"))
        running.wait_for(f"step_{step}.pth\n")
        if not kills:
            running.process.send_signal(signal.SIGSTOP)
            with pytest.raises(TimbrelError, match="Another run"):
                train(TRIAL)
            running.process.send_signal(signal.SIGCONT)
        wait_until(lambda: any((run / "ckpt").glob(PARTIAL_PATTERN)))
        running.process.kill()
        running.finish()
        assert max(Checkpoint.load(path).iters for path in (run / "ckpt").glob("*.pth")) >= step
    spawn(*script(TRIAL, *same, "num_workers=0")).succeed()
    spawn(*script(TRIAL, *same, "-e", "unbroken")).succeed()
    assert names_in(run / "ckpt") == ["best.pth", "epoch_5.pth"]
    for name in names_in(run / "ckpt"):
        assert_same_state(load(run / "ckpt" / name), load(run.with_name("unbroken") / "ckpt" / name))
    steps = [event.step for event in events(run).Scalars("train/loss")]
    assert steps == sorted(set(steps)) and steps[-1] == 15


def test_a_disk_that_fills_during_a_save_costs_no_checkpoint(spawn, script, train, run):
    same = ["keep_checkpoints=1", "decoder_params.ballast=500000"]
    train(TRIAL, *same, "epochs=1")
    before = {path.name: path.read_bytes() for path in (run / "ckpt").iterdir()}
    # The system then refuses writes past half a checkpoint, just as a full disk would.
    limited = "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6));"
    limited += "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    running = spawn("-c", limited, *script(TRIAL, *same, "epochs=2", "num_workers=1"))
    assert running.finish() == 2 and "Traceback" not in running.output
    assert re.search(r"Cannot save .*epoch_2.pth: File too large.*Free some space", running.output)
    assert {path.name: path.read_bytes() for path in (run / "ckpt").iterdir()} == before
