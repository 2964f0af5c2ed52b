"""Triggers, limits and schedules: all that follows from a run's position."""

from functools import partial
from itertools import accumulate, pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler

from timbrel.training.optim import ScheduleSettings
from timbrel.training.progress import Limits, TrainingProgress, Trigger
from timbrel.training.validation.validator import ScoreHistory


def positions(steps_per_epoch, seconds_per_step, steps):
    return list(
        accumulate(
            range(1, steps + 1),
            lambda at, n: at.after_step(n * seconds_per_step),
            initial=TrainingProgress(steps_per_epoch),
        )
    )


@pytest.mark.parametrize(
    ("interval", "steps"), [(2, [6, 12]), ("5 steps", [5, 10]), ("1 epoch", [3, 6, 9, 12]), ("1.5 minutes", [4, 8, 11])]
)
def test_triggers_fire_on_their_unit(interval, steps):
    trigger = Trigger.parse(interval, "epoch")
    assert [after.steps for before, after in pairwise(positions(3, 25, 12)) if trigger.fires(before, after)] == steps


@pytest.mark.parametrize(
    ("limits", "steps_per_epoch", "last_step"),
    [
        (Limits(2, 100, 100), 7, 14),
        (Limits(2, 9, None), 7, 9),
        (Limits(None, None, 2), 7, 119),  # short epochs: the last whole one that fits
        (Limits(None, None, 2), 50, 120),
        (Limits(None, None, 2, prefers_whole_epochs=False), 7, 120),
    ],
)
def test_a_run_ends_at_its_first_limit(limits, steps_per_epoch, last_step):
    run = positions(steps_per_epoch, 1, 200)
    assert next(position.steps for position in run if limits.reached(position)) == last_step
    assert limits.seconds_left(run[4], 1) == pytest.approx(last_step - 4, abs=1)


def test_noam_is_the_transformer_papers_formula():
    schedule = ScheduleSettings(type="noam", warmup_steps=4000, anneal_steps=(9000,))
    for step, anneal in [(1, 1), (4000, 1), (9000, 1), (9001, 0.3)]:
        assert schedule.factor(step, 0) == pytest.approx(anneal * 4000**0.5 * min(step**-0.5, step * 4000**-1.5))


def test_exponential_decay_goes_by_epochs():
    assert ScheduleSettings(type="exponential", lr_decay=0.5).factor(1000, 3) == 0.125


def test_the_linear_schedule_climbs_then_falls_to_zero_and_stays():
    schedule = ScheduleSettings(type="linear", warmup_steps=10, total_steps=110)
    assert [schedule.factor(step, 0) for step in (5, 10, 35, 110, 999)] == [0.5, 1, 0.75, 0, 0]


@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({"type": "step", "period_steps": 7}, partial(lr_scheduler.StepLR, step_size=7, gamma=0.3)),
        (
            {"type": "cosine_restarts", "period_steps": 5, "period_growth": 2, "floor": 0.1},
            partial(lr_scheduler.CosineAnnealingWarmRestarts, T_0=5, T_mult=2, eta_min=0.1),
        ),
        ({"type": "cosine_restarts", "period_steps": 9}, partial(lr_scheduler.CosineAnnealingWarmRestarts, T_0=9)),
    ],
)
def test_after_the_warm_up_a_schedule_is_torchs_own(settings, peer):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule, peer = ScheduleSettings(warmup_steps=4, **settings), peer(optimizer)
    assert [schedule.factor(step, 0) for step in range(1, 5)] == [0.25, 0.5, 0.75, 1]
    for step in range(5, 45):
        assert schedule.factor(step, 0) == pytest.approx(peer.get_last_lr()[0])
        optimizer.step()
        peer.step()


def test_the_cosine_falls_to_its_floor_and_stays():
    schedule = ScheduleSettings(type="cosine", warmup_steps=10, total_steps=130, floor=0.2)
    assert [schedule.factor(step, 0) for step in (5, 10, 50, 70, 130, 999)] == pytest.approx(
        [0.5, 1, 0.8, 0.6, 0.2, 0.2]
    )


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(1, 4))
def test_the_plateau_schedule_cuts_where_torchs_does(scores, patience):
    """torch counts the bad validations that it tolerates, which is one fewer."""
    schedule, history = ScheduleSettings(type="plateau", patience=patience, floor=0.01), ScoreHistory(1.5)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    peer = lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.3, patience - 1, 1.5, "abs", min_lr=0.01)
    for score in scores:
        history.add(score, "same items")
        peer.step(score)
        assert schedule.factor(1, 0, history.stalls) == pytest.approx(peer.get_last_lr()[0])
    history.add(99, "other items")
    assert schedule.factor(1, 0, history.stalls) == pytest.approx(peer.get_last_lr()[0]) and not history.has_stalled(1)
