import shutil

import pytest

from dataset.layouts import find_recordings
from dataset.recordings import DEMO_CORPUS
from dataset.splits import listed_splits
from tests.helpers import demo_path, write_lines
from timbrel.comparison.shared_data import SharedData
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.testset.protocol import Selection
from timbrel.training.config.loading import load_config
from util.config.tree import parse_overrides
from util.errors import TimbrelError


@pytest.fixture
def choose(tmp_path):
    def choose(*overrides, runs=(), test_list=None, pairs=None):
        configs = [load_config(name, overrides).settings for name in ("paper/flow", "flow")]
        selection = Selection(None, None, test_list and str(test_list), pairs and str(pairs), 60)
        return SharedData.choose(configs, runs, parse_overrides(overrides), selection, ReportFolder(tmp_path))

    return choose


def test_a_small_corpus_gives_up_enough_sentences_for_a_verdict_unless_told_otherwise(choose):
    assert (choose().settings["split"].test, choose("split.test=0.01").settings["split"].test) == (0.2, 0.01)
    assert choose().settings["valid_items"] == load_config("flow").settings.valid_items


@pytest.mark.parametrize(("flag", "line"), [("test_list", "john/demo_007"), ("pairs", "john/demo_007,cori")])
def test_what_is_named_for_the_test_is_kept_from_training(choose, tmp_path, flag, line):
    split = choose(**{flag: write_lines(tmp_path / "list", line)}).settings["split"]
    listed = listed_splits(find_recordings(DEMO_CORPUS), split)
    assert {recording.name: name for recording, name in listed.items()} == {"john/demo_007.opus": "test"}


def test_a_finished_run_sets_what_the_command_does_not(choose, finished_runs, small_corpus):
    runs = [Candidate.load("run", finished_runs["vits"], Changes())]
    settings = choose("split.valid=0.3", runs=runs).settings
    assert (settings["data"], settings["split"].test, settings["split"].valid) == (str(small_corpus), 0, 0.3)
    with pytest.raises(TimbrelError, match=r"other speakers .* such as 'cori'"):
        choose(f"data={DEMO_CORPUS}", runs=runs)


def test_the_digest_follows_the_recordings_and_not_their_place(choose, small_corpus, tmp_path):
    moved, digest = shutil.copytree(small_corpus, tmp_path / "moved"), choose(f"data={small_corpus}").digest
    assert choose(f"data={moved}").digest == digest
    shutil.copy(demo_path("john", 9), moved / "john")
    assert choose(f"data={moved}").digest != digest
