import logging
import pickle

from util.errors import Problem, TimbrelError
from util.log import log


def test_an_error_keeps_its_remedy_apart_across_processes_and_contexts():
    error = pickle.loads(pickle.dumps(TimbrelError("It has two speakers.", "Add --speaker.", key="speaker")))
    assert str(error) == "It has two speakers. Add --speaker."
    assert error.prefixed("In a.wav:").problem == Problem("In a.wav: It has two speakers.", "Add --speaker.", "speaker")


def test_a_warning_prints_whole_and_keeps_its_parts(caplog):
    problem = Problem("It is 100% sung.", "Add --mode song.", key="mode")
    with caplog.at_level(logging.WARNING):
        log.warning(problem)
    assert caplog.messages == ["It is 100% sung. Add --mode song."]
    assert caplog.records[0].msg == problem
