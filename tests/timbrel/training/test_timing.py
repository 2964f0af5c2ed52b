"""Triggers, limits and schedules: all that follows from a run's position."""

from itertools import accumulate, pairwise

import pytest

from timbrel.training.limits import Limits
from timbrel.training.position import Position
from timbrel.training.schedules import ScheduleSettings
from timbrel.training.triggers import Trigger


def positions(steps_per_epoch, seconds_per_step, steps):
    return list(
        accumulate(
            range(1, steps + 1), lambda at, n: at.after_step(n * seconds_per_step), initial=Position(steps_per_epoch)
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
