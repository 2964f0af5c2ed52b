import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.helpers import CONFIGS, load, metrics_in, names_in, write_lines
from timbrel.cli import main
from timbrel.comparison.entries import Budget, gather_entries
from timbrel.comparison.run import train_entry
from timbrel.comparison.sweep import Sweep
from timbrel.training.setup.run_folder import RunFolder
from util.errors import TimbrelError


def test_a_grid_trains_each_point_with_each_seed_and_names_it_by_what_differs():
    words = ["prosody_inputs=[pitch, energy],[]", "optimizer.lr=1e-3, 0.01", "sampling.steps=1,2", "retrieval=0,0.5"]
    sweep = Sweep.parse(words, seeds=2)
    entries = gather_entries(["flow"], Budget(None, 10), ["seed=7"], None, None, sweep)
    rows = [f"flow prosody_inputs={inputs} lr={rate}" for inputs in ("[pitch,energy]", "[]") for rate in (0.001, 0.01)]
    assert [entry.row for entry in entries] == 2 * rows and len({entry.name for entry in entries}) == 8
    settings = [entry.config.settings for entry in entries]
    assert [(one.seed, one.prosody_inputs, one.optimizer["lr"]) for one in settings[3:5]] == [
        (7, (), 0.01),
        (8, ("pitch", "energy"), 0.001),
    ]
    last = sweep.conversion[-1]
    changes = last.changes({"steps": 9, "guidance": 1})
    assert (last.label, changes.sampling, changes.retrieval) == (
        "steps=2 retrieval=0.5",
        {"steps": 2, "guidance": 1},
        0.5,
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["optimizer.lr"], "Write a key and its values"),
        (["optimizer.lr=1e-3 3e-3"], "two or more values"),
        (["optimizer.lr=0.001,1e-3"], "that differ"),
        (["prosody_inputs=[pitch,[]"], "Put commas"),
        (["split.test=0.1,0.2"], "the same data"),
        (["max_steps=1,2"], "the same budget"),
        (["seed=1,2"], "--seeds"),
        (["retrieval=0,lots"], "cannot be lots"),
        (["sampling.steps=1,2", "decoder_params.sampling.steps=3,4"], "varied twice"),
        ([f"key{number}=1,2" for number in range(9)], "up to 256"),
    ],
)
def test_a_bad_grid_is_refused(words, message):
    with pytest.raises(TimbrelError, match=message):
        Sweep.parse(words, 1)


def test_a_bad_setting_of_conversion_is_found_before_training():
    (entry,) = gather_entries(["flow"], Budget(1, None), [], None, None, Sweep.parse(["sampling.stpes=1,2"], 3))
    assert "stpes" in entry.failure


@pytest.mark.slow
def test_seeds_pool_into_a_row_and_more_of_them_continue_the_sweep(small_corpus, dump_dir, tmp_path, capsys):
    out, split = tmp_path / "out", f"split.test_list={write_lines(tmp_path / 'test', 'demo_006')}"
    words = [CONFIGS / "flow.yaml", "--steps", 5, "--vary", "sampling.steps=1,2", f"dump_dir={dump_dir}", split]
    words += ["--data", small_corpus, "-o", out, "--count", 1, "--asr", "none", "--speaker-model", "none"]
    assert main(["compare", *map(str, words), "--naturalness", "none"]) == 0
    single = metrics_in(out)["groups"]["seen"]["figures"]["flow steps=2"]["mcd"]["mean"]
    capsys.readouterr()
    assert main(["compare", *map(str, words), "--naturalness", "none", "--seeds", "2"]) == 0
    scored = [line for line in capsys.readouterr().out.splitlines() if "Scoring" in line]
    assert scored == ["Scoring flow steps=1 (seed 2).", "Scoring flow steps=2 (seed 2)."]

    runs = {name: load(out / "runs" / name / "ckpt" / "best.pth") for name in names_in(out / "runs")}
    assert {name: run["config"]["seed"] for name, run in runs.items()} == {"flow": 1234, "flow (seed 2)": 1235}
    metrics = metrics_in(out)
    facts, figures = metrics["systems"]["flow steps=2"], metrics["groups"]["seen"]["figures"]
    assert list(figures)[:3] == ["flow steps=1", "flow steps=2", "source"]
    assert (facts["seeds"], facts["sampling"]["steps"]) == (2, 2)
    second = json.loads((out / "scores" / "flow steps=2 (seed 2).json").read_bytes())["scores"][0]["values"]["mcd"]
    assert second != single and figures["flow steps=2"]["mcd"]["mean"] == pytest.approx(np.mean([single, second]))
    assert "Training steps" in (out / "charts" / "learning-spectral_distance.svg").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_earlier_commands_overrides_never_pass_for_the_configs_own_settings(small_corpus, dump_dir, tmp_path):
    recipe = write_lines(tmp_path / "flow.yaml", f"extends: {CONFIGS / 'flow.yaml'}")
    folder, first = RunFolder(tmp_path / "flow"), ["seed=1235", "optimizer.lr=0.001", "decoder_params.sampling.steps=1"]

    def configs(*overrides):
        words, budget = [f"dump_dir={dump_dir}", *overrides], Budget(None, 1)
        entries = gather_entries([str(recipe)], budget, words, str(small_corpus), None, Sweep(seeds=2), tmp_path)
        return [entry.config for entry in entries]

    fresh = [config.settings for config in configs()]
    begun = configs(*first)[0]
    shared = {"split": begun.settings.split.model_copy(update={"valid": 0.2}), "valid_items": 2}
    train_entry(replace(begun, settings=begun.settings.model_copy(update=shared)), folder, "digest")
    assert [(config.settings.seed, config.notices) for config in configs(*first)] == [(1235, ()), (1236, ())]
    assert [config.settings for config in configs()] == fresh and [one.seed for one in fresh] == [1234, 1235]
    for overrides, change in ((first[1:], "seed: 1235 -> 1234"), (first[:1], "optimizer.lr: 0.001 -> 0.005")):
        with pytest.raises(TimbrelError, match=f"other settings \\({change}\\)"):
            train_entry(configs(*overrides)[0], folder, "digest")

    # A stored setting that no command gave, such as the default of an earlier release, holds for every seed.
    for path in folder.checkpoints.glob("*.pth"):
        checkpoint = load(path)
        checkpoint["config"]["ema_decay"] = 0.5
        torch.save(checkpoint, path)
    assert [config.settings.ema_decay for config in configs(*first)] == [0.5, 0.5]
    assert "ema_decay is 0.5" in str(configs(*first)[0].notices[0])
