"""The doctor's self-test, on two CPU processes."""

import pytest
import torch

from timbrel.doctor import self_test
from timbrel.training.state import RunState
from util.errors import TimbrelError

pytestmark = pytest.mark.slow


def test_every_decoder_passes():
    lines = list(self_test.self_test_lines())[-len(self_test.DECODERS) :]
    assert [line.split()[0] for line in lines] == list(self_test.DECODERS)
    assert all("resumed 0.00%" in line and "two processes" in line for line in lines)


def test_a_resumed_run_that_differs_fails(monkeypatch):
    @torch.no_grad()
    def resume_badly(state, checkpoint):
        next(state.voice.trainer.parameters()).mul_(0.9)

    monkeypatch.setattr(RunState, "_resume", resume_badly)
    with pytest.raises(TimbrelError, match="flow did not train as on the CPU"):
        list(self_test.self_test_lines(["flow"]))
