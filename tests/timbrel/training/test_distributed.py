import copy
import os
import pickle
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
import torch
import torch.distributed as dist

from tests.helpers import ROOT, TRIAL, fresh_voice, load, logged, made_up_batch, names_in, pretend_gpus, tiny_settings
from tests.processes import free_port, wait_until
from tests.timbrel.training.helpers import Trap
from timbrel.training.distributed.batch_norm import synchronise_batch_norm
from timbrel.training.distributed.launch import launched
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.distributed.rendezvous import RankInfo, fresh_name
from timbrel.training.distributed.settings import DistributedSettings
from timbrel.training.hardware import Hardware, choose_hardware
from timbrel.training.progress import TrainingProgress
from timbrel.training.setup.plan import Plan
from timbrel.training.step import StepRunner
from util.errors import TimbrelError

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")]
CPU = torch.device("cpu")
LENGTHS = [31, 25, 9, 7]


def two_nodes(spawn, words):
    """A torchrun on each, as docs/distributed.md has it."""
    rendezvous = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"]
    return [spawn("-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", *rendezvous, *words) for _ in "ab"]


def by_hand(spawn, words):
    return [spawn(*words, RANK=rank, WORLD_SIZE=2) for rank in range(2)]


def test_two_nodes_train_as_one_process_does_and_only_one_prepares(spawn, script, train, tmp_path):
    same = ["valid_train_items=3", "optimizer.type=sgd", "distributed.sync_batch_norm=true"]
    nodes = two_nodes(spawn, script(TRIAL, *same, "batch_size=2", f"dump_dir={tmp_path / 'dump'}"))
    output = "".join(node.succeed() for node in nodes)
    assert output.count("12 newly prepared") == output.count("Recordings:") == output.count("Finished at step 6") == 1
    run, alone = tmp_path / "exp/trial/default", train(TRIAL, *same, exp_name="alone")
    for tag in ("train/loss", "valid/loss", "valid/train/loss"):
        assert logged(run, tag) == pytest.approx(logged(alone, tag), rel=1e-4)
    torch.testing.assert_close(*(load(one / "ckpt/epoch_2.pth")["model"] for one in (run, alone)), rtol=0, atol=1e-4)


def test_two_nodes_that_torchrun_restarts_meet_again_and_go_on_despite_reset(spawn, script, tmp_path):
    """The one whose process did not fail by itself need not count the restart."""
    words = script(TRIAL, "epochs=100000", "valid_freq=100000", "save_freq=2 steps", "--reset")
    nodes = two_nodes(spawn, ["--max-restarts=3", *words])

    def output():
        return "".join(node.output for node in nodes)

    wait_until(lambda: "epoch_2.pth" in output(), output)
    first, second = sorted(nodes, key=lambda node: "epoch_2.pth" not in node.output)
    workers = {node: [one for one in node.family() if one.ppid() == node.process.pid] for node in nodes}
    workers[first][0].suspend()  # so that its torchrun learns of the failure from the other
    workers[second][0].kill()
    with suppress(psutil.TimeoutExpired):
        workers[first][0].wait(3)
    workers[first][0].resume()
    wait_until(lambda: "Resumed from" in output() or output().count("fresh weights") > 1, output)
    assert "Ignoring --reset" in output() and names_in(tmp_path / "exp/trial") == ["default"]


def test_keys_that_an_earlier_try_left_in_the_launchers_store_mislead_nobody():
    store, names = dist.HashStore(), []
    for late in (0, 0, 2):
        with ThreadPoolExecutor(3) as pool:
            early = [pool.submit(fresh_name, store, RankInfo(rank, 3, 0)) for rank in range(3) if rank != late]
            time.sleep(0.2)
            (name,) = {fresh_name(store, RankInfo(late, 3, 0)), *(one.result() for one in early)}
        names.append(name)
    assert len(set(names)) == 3


def test_a_second_ctrl_c_to_torchrun_leaves_without_waiting_for_the_step(spawn, script):
    words = script(TRIAL, "decoder_params.sampling={kind: stuck}")
    running = spawn("-m", "torch.distributed.run", f"--master-port={free_port()}", *words)
    running.wait_for("Hanging.")
    running.process.send_signal(signal.SIGINT)
    running.wait_for("Stopping:")
    time.sleep(0.2)
    running.process.send_signal(signal.SIGINT)
    running.finish()
    assert "To resume" in running.output  # a process that torchrun had to kill says nothing


def test_sigterm_to_one_process_saves_and_stops_all_and_a_left_over_file_does_no_harm(spawn, script, tmp_path):
    note = tmp_path / "meet"
    note.write_text(f"timbrel-rendezvous 127.0.0.1 {free_port()}\n")
    words = script(TRIAL, "epochs=100000", "save_freq=100000", f"distributed.rendezvous=file://{note}")
    first, second = by_hand(spawn, words)
    first.wait_for("step 4:")
    second.process.terminate()
    assert (first.finish(), second.finish()) == (143, 143) and not note.exists()
    assert re.search(r"Saved .*_\d+.pth\n(.*\n)*Stopped at step", first.output) and "step" not in second.output


def test_the_others_wait_out_a_slow_preparation_but_not_a_frozen_process(spawn, script, tmp_path):
    """The main rank reads a split list from a pipe, which stays silent for longer than the timeout."""
    listing = tmp_path / "list"
    os.mkfifo(listing)
    rendezvous = [f"distributed.rendezvous=tcp://127.0.0.1:{free_port()}", "distributed.timeout=5"]
    first, second = by_hand(spawn, script(TRIAL, "epochs=100000", f"split.valid_list={listing}", *rendezvous))
    with listing.open("w") as pipe:
        time.sleep(7)
        pipe.write("demo_001\n")
    first.wait_for("step 4:")
    second.process.send_signal(signal.SIGSTOP)
    assert first.finish() == 1 and "has not answered for distributed.timeout" in first.output


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_process_ends_the_run_and_the_main_rank_saves_what_it_has(spawn, script, tmp_path, victim):
    running = spawn(*script(TRIAL, "epochs=100000", "nproc=2", "num_workers=1", "save_freq=9999", "valid_freq=9999"))
    running.wait_for("step 4:")
    ranks = [one for one in running.family() if any("spawn_main" in " ".join(c.cmdline()) for c in one.children())]
    ranks[victim].kill()
    status = running.finish()
    if victim:
        assert status == 2 and "Another process of this run has died" in running.output
        assert "Traceback" not in running.output
        (saved,) = (tmp_path / "exp/trial/default/ckpt").iterdir()
        assert load(saved)["iters"] >= 4


def test_a_fault_in_one_process_is_skipped_by_all_and_an_error_there_names_its_recordings(train, caplog):
    same = ["nproc=2", "batch_size=1", "epochs=1", "verbosity=debug"]
    train(TRIAL, *same, exp_name="sound")
    recordings = {f"{speaker}/demo_00{n}.opus" for speaker in ("john", "ljspeech") for n in range(1, 7)}
    firsts = set(re.findall(r"It had (.*)\.\n", caplog.text))
    trained = {name for name in recordings if any(name.split("/")[1] in other for other in firsts)}
    seconds = min(trained - firsts)  # which only the second process is dealt

    run = train(TRIAL, *same, f"decoder_params.sampling={{kind: nan_loss, recording: {seconds}}}")
    assert re.findall(r"Skipped step \d: .* It had (.*)\.\n", caplog.text) == [seconds]
    assert all(tensor.isfinite().all() for tensor in load(run / "ckpt/epoch_1.pth")["model"].values())
    with pytest.raises(TimbrelError, match=rf"Process 1 failed. KeyError: 'on purpose'\n.*It had {seconds}"):
        train(TRIAL, *same, f"decoder_params.sampling={{kind: error, recording: {seconds}}}", exp_name="error")


def state_after_a_step(ranks, is_synchronised):
    settings = tiny_settings(TRIAL, "optimizer={type: sgd, lr: 0.1}")
    trainer = fresh_voice(settings).trainer
    if is_synchronised:
        assert synchronise_batch_norm(trainer, CPU) == 1
    size = len(LENGTHS) // ranks.size
    batch = made_up_batch(settings, LENGTHS[ranks.rank * size :][:size], first_seed=ranks.rank * size)
    StepRunner(trainer, settings, Hardware("cpu", ranks.size, None), ranks).step([batch], TrainingProgress(1, 3))
    return trainer.state_dict()


def with_and_without(ranks):
    return [state_after_a_step(ranks, is_synchronised) for is_synchronised in (True, False)]


def test_synchronised_batch_norm_gives_the_step_of_the_joined_batch():
    with launched(with_and_without, [CPU] * 2, DistributedSettings()) as ranks:
        synchronised, apart = with_and_without(ranks)
    expected = state_after_a_step(Ranks(), is_synchronised=False)
    torch.testing.assert_close(synchronised, expected, rtol=1e-4, atol=1e-6)
    assert not any(
        torch.allclose(apart[name], expected[name], 1e-4, 1e-6) for name in ("norm.running_var", "out.weight")
    )


def gradients_of_the_same_step_twice(ranks):
    """A process's first step, as after resuming, and a later one."""
    settings = tiny_settings("fastspeech2", "deterministic=true")
    trainer, found = fresh_voice(settings).trainer, []
    runner, initial = (
        StepRunner(trainer, settings, Hardware("cpu", 3, None), ranks),
        copy.deepcopy(trainer.state_dict()),
    )
    for _ in range(2):
        trainer.load_state_dict(initial)
        runner.step([made_up_batch(settings, [LENGTHS[ranks.rank]], first_seed=ranks.rank)], TrainingProgress(1))
        found.append(torch.cat([parameter.grad.flatten() for parameter in trainer.parameters()]))
    return found


def test_deterministic_mode_sums_three_processes_gradients_in_a_fixed_order():
    with launched(gradients_of_the_same_step_twice, [CPU] * 3, DistributedSettings()) as ranks:
        first, later = gradients_of_the_same_step_twice(ranks)
    assert first.any() and torch.equal(first, later)


def test_a_script_without_a_main_guard_is_told_so(spawn, small_corpus, dump_dir, tmp_path):
    overrides = {"nproc": 2, "dump_dir": str(dump_dir)}
    config = ROOT / "tests/site/trial.yaml"
    (tmp_path / "mine.py").write_text(
        f"import timbrel\ntimbrel.train({str(config)!r}, data={str(small_corpus)!r}, overrides={overrides})"
    )
    running = spawn("mine.py")
    assert running.finish() == 1 and 'under `if __name__ == "__main__":`' in running.output.splitlines()[-1]


@pytest.mark.parametrize(
    ("environment", "override", "message"),
    [
        ({"RANK": "2", "WORLD_SIZE": "2"}, "seed=1", "RANK below WORLD_SIZE"),
        ({"RANK": "0", "WORLD_SIZE": "2"}, "seed=1", "Set distributed.rendezvous"),
        ({"RANK": "0", "WORLD_SIZE": "2"}, "distributed.rendezvous=file://mine.txt", "would be overwritten"),
        ({}, '{"nproc": 2, "distributed.backend": "nccl"}', "nccl needs NVIDIA GPUs"),
    ],
)
def test_a_set_up_that_cannot_work_is_refused_at_once(train, tmp_path, monkeypatch, environment, override, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").write_text("mine")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TimbrelError, match=message):
        train(TRIAL, override)
    assert (tmp_path / "mine.txt").read_text() == "mine"


def test_a_launcher_decides_the_number_of_processes_but_cannot_exceed_the_gpus(monkeypatch):
    pretend_gpus(monkeypatch, [(8, 0)] * 2)
    settings, rank_info = tiny_settings(TRIAL, "ngpu=auto"), RankInfo(rank=5, size=8, local_rank=1)
    assert choose_hardware(settings, rank_info) == Hardware("cuda", 8, None)
    with pytest.raises(TimbrelError, match="sees 2 GPU"):
        choose_hardware(settings, replace(rank_info, local_rank=2))


def test_what_arrives_as_a_plan_runs_no_code(tmp_path):
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        Plan.from_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    assert not (tmp_path / "sprung").exists()
