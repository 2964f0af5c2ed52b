"""Stored records of every version are lifted to today's, and later ones are refused."""

import json
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from model.files.checkpoints import Checkpoint
from model.files.migrations import header, migrate
from model.files.tensors import TensorFormat
from model.stored import open_voice
from tests.helpers import ROOT, load
from timbrel.training.config.settings import RunSettings
from util.errors import TimbrelError

FIXTURES = ROOT / "tests" / "fixtures"


def named(path):
    return path.relative_to(FIXTURES).as_posix()


def record_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["timbrel"])


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("release_*/**/*.pth")), ids=named)
def test_a_released_checkpoint_has_every_setting_and_key_of_a_new_one(path, finished_runs):
    """It fails when a setting is added without a step that gives stored runs their value of it."""
    old, new = Checkpoint.load(path), Checkpoint.load(finished_runs["fastspeech2"] / "ckpt" / "best.pth")
    assert old.config == RunSettings(**old.config).resolved().model_dump(mode="json")
    assert {key for key in new.training if not key.startswith("optimizer.")} <= old.training.keys()


@pytest.mark.parametrize("path", sorted(FIXTURES.rglob("*.safetensors")), ids=named)
def test_migrating_changes_no_input_and_a_second_time_nothing(path):
    record = record_of(path)
    name, before = record["format"], deepcopy(record)
    lifted = migrate(name, record["format_version"], record, path)
    assert record == before and lifted.items() >= header(name).items()
    assert migrate(name, lifted["format_version"], lifted, path) == lifted


@pytest.mark.parametrize("file", ["base/base", "live/voice", "live/frames", "live/encoder_c71c866e"])
def test_a_file_of_a_later_version_is_refused(file, tmp_path):
    record, path = record_of(source := FIXTURES / "release_2" / f"{file}.safetensors"), tmp_path / "later.safetensors"
    later = header(record["format"])["format_version"] + 1
    save_file(load_file(source), path, {"timbrel": json.dumps(record | {"format_version": later})})
    with pytest.raises(TimbrelError, match=r"later\.safetensors is from a later Timbrel.*Upgrade Timbrel"):
        TensorFormat(record["format"]).read(path)


def test_a_checkpoint_of_a_later_version_is_refused_whatever_its_keys(tmp_path):
    later = header("timbrel-checkpoint")["format_version"] + 1
    torch.save({"format": "timbrel-checkpoint", "format_version": later}, tmp_path / "later.pth")
    with pytest.raises(TimbrelError, match="Upgrade Timbrel"):
        Checkpoint.load(tmp_path / "later.pth")


@pytest.mark.parametrize(
    "change", [{"format_version": one} for one in (0, "1", None, True, 1.0)] + [{"config": None}, {"statistics": {}}]
)
def test_a_damaged_record_gets_a_message_and_no_traceback(change):
    record = load(FIXTURES / "release_1" / "vits" / "ckpt" / "step_3.pth") | change
    with pytest.raises(TimbrelError, match=r"a\.pth is damaged"):
        migrate("timbrel-checkpoint", record["format_version"], record, Path("a.pth"))


@pytest.mark.parametrize("kept", [{}, {"training": {}}])
def test_a_checkpoint_stripped_of_its_training_state_is_called_incomplete(kept, tmp_path):
    record = load(FIXTURES / "release_1" / "flow" / "ckpt" / "step_3.pth")
    del record["training"]
    torch.save(record | kept, tmp_path / "small.pth")
    with pytest.raises(TimbrelError, match="incomplete: it lacks training"):
        open_voice(tmp_path / "small.pth")


def test_a_base_given_as_a_voice_is_named_as_a_base():
    with pytest.raises(TimbrelError, match=r"is a timbrel-base file.*base="):
        open_voice(FIXTURES / "release_2" / "base" / "base.safetensors")
