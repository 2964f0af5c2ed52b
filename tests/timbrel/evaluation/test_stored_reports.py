import json

import pytest

from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.listening.clips import read_metrics
from timbrel.evaluation.listening.votes import Listener
from util.errors import TimbrelError


@pytest.mark.parametrize(("version", "message"), [(99, "later Timbrel"), (None, "damaged"), (1, "Run the command")])
def test_a_report_that_cannot_serve_a_study_is_refused(tmp_path, version, message):
    (tmp_path / "metrics.json").write_text(json.dumps({"format": "timbrel-metrics", "format_version": version}))
    with pytest.raises(TimbrelError, match=message):
        read_metrics(ReportFolder(tmp_path))


@pytest.mark.parametrize(
    ("record", "message"),
    [({"format": "timbrel-votes", "format_version": 99}, "later Timbrel"), ([], "not a listener's file")],
)
def test_votes_of_a_later_version_or_another_form_are_refused(tmp_path, record, message):
    (tmp_path / "votes.json").write_text(json.dumps(record))
    with pytest.raises(TimbrelError, match=message):
        Listener.read(tmp_path / "votes.json")
