from tests.processes import wait_until
from util import log as logging
from util.log import activity, log_to_terminal, with_progress


def test_a_silent_step_says_what_it_is_and_how_far(monkeypatch, caplog):
    monkeypatch.setattr(logging, "MOST_SILENT_SECONDS", 0.02)
    with log_to_terminal(), activity("Validating"):
        for item in with_progress("ab", "Scoring"):
            wait_until(lambda item=item: f"Scoring: {'ab'.index(item)} of 2 ..." in caplog.messages)
        caplog.clear()
        wait_until(lambda: "Validating ..." in caplog.messages)
