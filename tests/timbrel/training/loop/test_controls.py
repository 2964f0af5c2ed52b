"""Each setting that steers a run has the effect that the manual gives it."""

import json
import re
import subprocess

import pytest
import torch

from tests.helpers import ROOT, TRIAL, assert_same_state, demo_path, load, logged, made_up_batch, names_in
from tests.timbrel.training.helpers import LENGTHS, events, fault, runner_for, weights
from timbrel import Callback, Converter
from timbrel.training.optim import OptimizerSettings
from timbrel.training.progress import TrainingProgress
from timbrel.training.setup.versions import git_commit
from util.errors import TimbrelError

NEVER_BETTER = ["min_improvement=100", "valid_freq=2 steps", "epochs=9"]


def rms(gradient):
    return (0.1 * gradient**2).sqrt() + 1e-3


@pytest.mark.parametrize(
    ("optimizer", "second_update"),
    [
        ("type: sgd", lambda g, w: 1.9 * g),
        ("type: sgd, momentum: 0, weight_decay: 0.5", lambda g, w: g + 0.5 * w),
        ("type: rmsprop, alpha: 0.9", lambda g, w: g / ((0.19 * g**2).sqrt() + 1e-3)),
        ("type: rmsprop, alpha: 0.9, momentum: 0.5", lambda g, w: g / ((0.19 * g**2).sqrt() + 1e-3) + 0.5 * g / rms(g)),
        ("type: adam, weight_decay: 0.5", lambda g, w: (g + 0.5 * w) / ((g + 0.5 * w).abs() + 1e-3)),
        ("type: adamw, weight_decay: 0.5", lambda g, w: g / (g.abs() + 1e-3) + 0.5 * w),
    ],
)
def test_each_optimiser_follows_its_formula(optimizer, second_update):
    """The weights are put back after the first step, so that the second has the same gradient."""
    section = f"optimizer={{{optimizer}, lr: 0.01, eps: 1.0e-3}}"
    settings, trainer, runner = runner_for("fastspeech2", section, "scheduler.type=constant")
    batch, before = made_up_batch(settings, LENGTHS), weights(trainer)
    for _ in range(2):
        torch.nn.utils.vector_to_parameters(before.clone(), trainer.parameters())
        runner.step([batch], TrainingProgress(1))
    gradient = torch.cat([parameter.grad.flatten() for parameter in trainer.parameters()])
    torch.testing.assert_close(weights(trainer), before - 0.01 * second_update(gradient, before), rtol=0, atol=1e-5)


@pytest.mark.parametrize("shape", [(128, 200), (200, 128)])
def test_muon_moves_a_large_matrix_equally_in_all_directions_and_the_rest_as_adam_does(shape):
    torch.manual_seed(0)
    matrix, bias = (torch.nn.Parameter(torch.zeros(size)) for size in (shape, 5))
    matrix.grad, bias.grad = torch.randn(shape) * torch.linspace(0.2, 2, shape[1]), torch.randn(5)
    OptimizerSettings(type="muon", lr=0.01).build([matrix, bias]).step()
    sizes = torch.linalg.svdvals(matrix.detach())
    assert sizes.max() / sizes.min() < 2 and (matrix * matrix.grad).sum() < 0
    assert matrix.square().mean().sqrt().item() == pytest.approx(0.002, rel=0.2)
    torch.testing.assert_close(bias.detach(), -0.01 * bias.grad.sign())


@pytest.mark.parametrize("optimizer", ["{type: sgd}", "{type: rmsprop, momentum: 0.5}"])
@pytest.mark.slow
def test_other_optimisers_resume_exactly_and_hand_over_to_adam(train, caplog, optimizer):
    same = [f"optimizer={optimizer}", "scheduler={type: cosine_restarts, period_steps: 2}"]
    train(TRIAL, *same, "max_steps=4")
    runs = train(TRIAL, "max_steps=null"), train(TRIAL, *same, exp_name="whole")
    assert_same_state(*(load(run / "ckpt/epoch_2.pth") for run in runs))
    assert (train(TRIAL, "epochs=3", "optimizer.type=adam") / "ckpt/epoch_3.pth").exists()
    assert "adam, which starts afresh" in caplog.text


@pytest.mark.slow
def test_early_stopping_ends_the_run_with_a_checkpoint_and_stays_ended(train, caplog):
    for _ in range(2):
        run = train(TRIAL, *NEVER_BETTER, "early_stopping=3")
    assert list(logged(run, "valid/loss")) == [2, 4, 6, 8] and (run / "ckpt/step_8.pth").exists()
    assert "already reached early_stopping=3" in caplog.text
    improving = train(TRIAL, "valid_freq=2 steps", "epochs=4", "early_stopping=1", "best_by=loss", exp_name="on")
    assert max(logged(improving, "valid/loss")) == 12


def test_a_run_ends_when_its_rate_is_zero_for_good(train, caplog):
    for _ in range(2):
        run = train(TRIAL, "scheduler={type: cosine, warmup_steps: 1, total_steps: 4}")
    assert (run / "ckpt/step_4.pth").exists() and "already reached scheduler.total_steps" in caplog.text
    assert (train(TRIAL, "scheduler={type: cosine, warmup_steps: 1, total_steps: 9}") / "ckpt/epoch_2.pth").exists()


@pytest.mark.parametrize("stop", ["at a validation", "between two", "before its validation"])
@pytest.mark.slow
def test_the_plateau_schedule_cuts_the_rate_and_resumes_exactly(train, stop):
    same = [*NEVER_BETTER, "scheduler={type: plateau, patience: 2, anneal_rate: 0.5}", "show_freq=1", "epochs=4"]
    if stop == "before its validation":
        with pytest.raises(ZeroDivisionError):
            train(TRIAL, *same, callbacks=[Callback(lambda _: 1 / 0, "4 steps")])
    else:
        train(TRIAL, *same, f"max_steps={4 if stop == 'at a validation' else 5}")
    run, unbroken = train(TRIAL, "epochs=4", "max_steps=null"), train(TRIAL, *same, exp_name="unbroken")
    assert list(logged(run, "learning_rate/generator").values()) == [5e-3] * 6 + [2.5e-3] * 4 + [1.25e-3] * 2
    assert_same_state(load(run / "ckpt/epoch_4.pth"), load(unbroken / "ckpt/epoch_4.pth"))
    steps = [event.step for event in events(run).Scalars("valid/loss")]
    assert steps == sorted(set(steps))


@pytest.mark.slow
def test_the_average_is_the_mean_of_the_last_checkpoints_and_converts(train, tmp_path, caplog):
    train(TRIAL, "epochs=4")
    folder = train(TRIAL, "epochs=4", "average_checkpoints=3") / "ckpt"
    average, last = load(folder / "average.pth"), [load(folder / f"epoch_{n}.pth") for n in (2, 3, 4)]
    for part, name in [("model", "out.weight"), ("ema", "out.weight"), ("model", "norm.running_var")]:
        torch.testing.assert_close(average[part][name], sum(one[part][name] for one in last) / 3)
    assert average["model"]["norm.num_batches_tracked"] == 12 and re.search("mean of .*Validation: loss", caplog.text)
    Converter(folder / "average.pth", device="cpu").convert(demo_path("cori", 1), tmp_path / "a.wav", speaker="john")
    train(TRIAL, "epochs=5", "average_checkpoints=2", "keep_checkpoints=2")
    assert names_in(folder) == ["average.pth", "best.pth", "epoch_4.pth", "epoch_5.pth"]
    assert load(folder / "average.pth")["training"]["averaged"] == ["epoch_4.pth", "epoch_5.pth"]
    assert f"Resumed from {folder / 'epoch_4.pth'}" in caplog.text


@pytest.mark.slow
def test_deterministic_mode_refuses_what_cannot_be_repeated_and_ends_with_the_run(train, finished_runs):
    train(TRIAL, fault("unrepeatable"), exp_name="lax")
    with pytest.raises(TimbrelError, match=r"uses put_.*deterministic=false"):
        train(TRIAL, fault("unrepeatable"), "deterministic=true")
    assert not torch.are_deterministic_algorithms_enabled()
    runs = train("vits", "deterministic=true"), finished_runs["vits"]
    assert_same_state(*(load(run / "ckpt/epoch_2.pth") for run in runs))


@pytest.mark.slow
def test_verbosity_changes_the_terminal_and_never_thins_the_log(train, capsys):
    run = train(TRIAL, "verbosity=quiet", fault("nan_loss", from_step=6))
    assert re.fullmatch(r"warning: Too little speech.*\nwarning: Skipped step 6.*\n", capsys.readouterr().out)
    assert "Finished" in (run / "train.log").read_text()
    for verbosity, lines in [("debug", 6), ("normal", 0)]:
        train(TRIAL, f"verbosity={verbosity}", exp_name=verbosity)
        assert len(re.findall(r"^Step \d: .*demo_", capsys.readouterr().out, re.MULTILINE)) == lines


def test_histograms_show_weights_and_gradients_only_when_asked(train, finished_runs):
    run = train(TRIAL, "histogram_freq=3", "freeze=norm")
    found, final = events(run), load(run / "ckpt/epoch_2.pth")["model"]["out.weight"]
    assert [event.step for event in found.Histograms("gradients/out.weight")][-1] == 6
    weights = found.Histograms("weights/out.weight")[-1].histogram_value
    assert weights.max == pytest.approx(final.max().item())
    assert (weights.bucket_limit[0], weights.bucket_limit[-1]) == pytest.approx((weights.min, weights.max), rel=0.25)
    assert "gradients/norm.weight" not in found.Tags()["histograms"]
    assert not events(finished_runs["vits"]).Tags()["histograms"]


def test_each_report_shares_out_the_time_of_a_step(finished_runs):
    run, stages = finished_runs["vits"], ("data", "forward", "backward", "optimizer")
    seconds = [logged(run, f"seconds_per_step/{stage}")[4] for stage in stages]
    assert all(seconds) and sum(seconds) * logged(run, "throughput/steps_per_second")[4] == pytest.approx(1)
    assert re.search(", ".join(rf"{stage} \d+%" for stage in stages), (run / "train.log").read_text())


def test_every_start_records_its_versions(train):
    train(TRIAL, "epochs=1")
    run = train(TRIAL, "epochs=2")
    starts = [json.loads(line) for line in (run / "versions.jsonl").read_text().splitlines()]
    assert [(one["step"], one["torch"], one["trial"]) for one in starts] == [
        (n, torch.__version__, "1") for n in (0, 3)
    ]
    assert load(run / "ckpt/epoch_2.pth")["versions"].items() <= starts[1].items()
    assert starts[1].get("git_commit") == git_commit(ROOT)


def test_the_commit_is_that_of_the_checkout_itself_and_shows_changes(tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    (tmp_path / "venv").mkdir()
    (tmp_path / "file").write_text("one")
    for words in (["init"], ["add", "file"], ["commit", "-m", "first"], ["tag", "-a", "v1", "-m", "v1"]):
        git(*words)
    assert git_commit(tmp_path) == git("rev-parse", "HEAD") and git_commit(tmp_path / "venv") is None
    (tmp_path / "file").write_text("two")
    assert git_commit(tmp_path) == git("rev-parse", "HEAD") + "-dirty"


def test_callbacks_come_on_every_kind_of_trigger_and_change_no_weight(train, finished_runs):
    seen = {on: [] for on in ("start", "report", "validation", "checkpoint", "end", "4 steps", "1 epoch", "9 minutes")}

    def meddle(progress):
        progress.trainer.eval()
        progress.writer.add_scalar("mine", torch.rand(1).item(), progress.step)

    callbacks = [Callback(meddle, "1 step"), *(Callback(seen[on].append, on) for on in seen)]
    run = train("fastspeech2", callbacks=callbacks)
    steps = [[progress.step for progress in calls] for calls in seen.values()]
    assert steps == [[0], [2, 4, 6], [3, 6], [3, 6], [6], [4], [3, 6], []]
    assert [progress.validation["loss"] for progress in seen["validation"]] == list(logged(run, "valid/loss").values())
    assert [progress.checkpoint.name for progress in seen["checkpoint"]] == ["epoch_1.pth", "epoch_2.pth"]
    assert len(events(run).Scalars("mine")) == 6 and seen["4 steps"][0].losses["mel"] > 0
    assert_same_state(load(run / "ckpt/epoch_2.pth"), load(finished_runs["fastspeech2"] / "ckpt/epoch_2.pth"))


@pytest.mark.slow
def test_a_callback_that_cannot_be_pickled_stops_two_processes_in_good_order(train):
    run = train(TRIAL, "nproc=2", "batch_size=2", callbacks=[Callback(lambda progress: progress.stop(), "4 steps")])
    assert (run / "ckpt/step_4.pth").exists() and list(logged(run, "valid/loss")) == [3, 4]


def test_a_mistaken_callback_is_refused_before_training(train):
    with pytest.raises(TimbrelError, match=r"'100 steps'.*validation"):
        Callback(print, on="valdation")
    with pytest.raises(TimbrelError, match="needs its trigger"):
        train(TRIAL, callbacks=[print])
