"""Configs as people type them, all the way to checked settings."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.helpers import write_lines
from timbrel.training.config.loading import SHIPPED_CONFIGS, load_config
from timbrel.training.progress import Trigger
from util.config.settings import Settings, parse_settings
from util.errors import TimbrelError

SHIPPED = sorted(path.stem for path in SHIPPED_CONFIGS.glob("*.yaml") if path.stem != "base")


def spelt(value):
    """YAML in which every number has an exponent and no dot."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {spelt(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(spelt, value)) + "]"
    if type(value) in (int, float):
        exponent = Decimal(repr(value)).as_tuple().exponent
        return f"{Decimal(repr(value)).scaleb(-exponent):f}e{exponent}"
    return "null" if value is None else repr(value)


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.slow
def test_every_number_can_be_written_with_an_exponent_and_no_dot(tmp_path, name):
    expected = load_config(name).settings.model_dump(mode="json")
    text = "".join(f"{key}: {spelt(value)}\r\n" for key, value in expected.items())
    assert re.search(r"lr: \d+e-\d", text)
    (tmp_path / "mine.yaml").write_bytes(text.encode("utf-8-sig"))
    words = [f"{key}={spelt(value)}" for key, value in expected.items()]
    for config in (load_config(tmp_path / "mine.yaml"), load_config(name, words)):
        assert repr(config.settings.model_dump(mode="json")) == repr(expected)


@pytest.mark.parametrize("interval", ["600\u00a0steps", "600\u202fsteps", "6e2 steps", "600 Steps", "6e2", "0600"])
def test_an_interval_is_read_as_it_is_meant(tmp_path, interval):
    path = write_lines(tmp_path / "mine.yaml", "extends: vits", f"save_freq: {interval}")
    found = load_config(path, [f"show_freq={interval}"]).settings
    assert Trigger.parse(found.save_freq, "step") == Trigger.parse(found.show_freq, "step") == Trigger(600, "step")


def test_a_tilde_is_the_home_folder_in_every_path(tmp_path, monkeypatch):
    home = tmp_path / "home"
    (home / "encoder").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    write_lines(home / "parent.yaml", "extends: vits", "dump_dir: ~/dump", "content: {name: ~/encoder}")
    write_lines(
        home / "encoder" / "mine.yaml",
        "extends: ~/parent.yaml",
        "data: [~/a, {path: ~/b}]",
        "split: {train_list: ~/train, valid_list: ~/valid, test_list: ~/test}",
        "valid_sets: {noisy: ~/noisy}",
        "distributed: {rendezvous: 'file://~/meet'}",
    )
    found = load_config("~/encoder/mine.yaml", ["sources=~/others"]).settings
    found = found.model_copy(update={"content": found.content.pinned()})
    text = found.model_dump_json()
    assert "~" not in text and text.count(f"{home}/") == 10
    assert load_config("vits", data="~/a").settings.data == str(home / "a")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dump_dir: ''", "dump_dir"),
        ("extends: ~nobody-of-this-name/a.yaml", "no config file .*~nobody-of-this-name"),
        ("extends: " + "a" * 5000, "`extends`|no config file"),
        ("dump_dir: ~", "write ~/ for your home folder"),
        ('sources: "a\\0b"', "null character"),
        ("content: {type: huggingface, revision: 1234e56}", "content.revision: .*in quotes"),
        ("split: {held_out_speakers: [1.10]}", "held_out_speakers: .*in quotes"),
        ("judges: {language: no}", "language: .*in quotes"),
        ("losses: {mel: yes}", "losses: .*true or false"),
        ("max_steps: 1e-4", "max_steps: .*integer"),
        ("save_freq: 1e999 minutes", "save_freq: write a whole number"),
        (f"scheduler: {{anneal_steps: {['x' * 300] * 100}}}", "and 80 more"),
    ],
    ids=lambda text: text[:20],
)
def test_what_would_be_misread_is_refused(tmp_path, line, message):
    path = write_lines(tmp_path / "mine.yaml", "trainer: VITSTrainer", line)
    with pytest.raises(TimbrelError, match=message):
        load_config(path)


def test_speakers_keep_their_leading_zeros():
    assert load_config("vits", ["split.held_out_speakers=[001, 010, 19]"]).settings.split.held_out_speakers == (
        "001",
        "010",
        "19",
    )


def test_a_plug_ins_settings_take_whatever_their_types_allow():
    class Own(Settings):
        maybe: bool | None = None
        switches: tuple[bool, ...] = ()
        either: float | str = ""
        free: dict[str, Any] = {}

    tree = {"maybe": True, "switches": (True,), "either": 0.5, "free": {"a": True, "b": 0.5}}
    assert parse_settings(Own, tree).model_dump() == tree


def paths_in(tree):
    for key, value in tree.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{path}" for path in paths_in(value))


SHARED = ["trainer", "losses", "decoder_params", *paths_in(yaml.safe_load((SHIPPED_CONFIGS / "base.yaml").read_text()))]
ODD = ["", "0", "-1", "1e-4", "1e999", "yes", "a", "~a/b", "[]", "[[1]]", "{}", "{type: []}", '"\\ud800"', '"\\0"']


@settings(max_examples=200)
@given(st.sampled_from(SHARED), st.sampled_from(ODD))
@example("split", '{"\\ud800": 1}')
@pytest.mark.slow
def test_any_value_of_any_setting_is_taken_or_refused(path, value):
    with suppress(TimbrelError):
        load_config("vits", [f"{path}={value}"])
