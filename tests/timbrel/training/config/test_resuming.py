"""A resumed run takes its stored settings, then the edits of the user's own files, then the command's overrides."""

import shutil
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from munch import unmunchify

from model.files.checkpoints import Checkpoint
from tests.helpers import ROOT, write_lines
from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config import loading
from timbrel.training.config.loading import load_config, shipped_configs
from timbrel.training.setup.resuming import config_for_run, stored_config
from timbrel.training.setup.run_folder import RunFolder
from util.config.tree import leaves, override_words, parse_overrides
from util.errors import TimbrelError

FIRST_RELEASE = ROOT / "tests" / "fixtures" / "release_1"
FIRST_CONFIGS = sorted(name for name in shipped_configs() if (FIRST_RELEASE / f"configs/{name}.yaml").is_file())
STORED = sorted(FIRST_RELEASE.parent.glob("release_*/*/ckpt/*.pth"))
CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "batch_size": st.sampled_from([2, 12]),
        "max_steps": st.sampled_from([None, 7]),
        "optimizer.lr": st.sampled_from([1e-4, 3e-3]),
        "optimizer.discriminator.lr": st.sampled_from([1e-5, 1e-3]),
        "losses.kl": st.sampled_from([0.15, 1.0]),
        "decoder_params.sampling.temperature": st.sampled_from([0.3, 0.9]),
    },
)


def settings_of(config):
    return leaves(config.settings.model_dump(mode="json"))


def stored_run(path, config, records_file=True):
    """Write a run of `config` at step 3. The releases did not record the user's file in a checkpoint."""
    folder = RunFolder(path)
    folder.checkpoints.mkdir(parents=True)
    template = Checkpoint.load(FIRST_RELEASE / "flow/ckpt/step_3.pth")
    training = template.training | ({"own_config": config.own} if records_file else {})
    settings = config.settings.model_dump(mode="json")
    replace(template, config=settings, training=training, run_id=folder.run_id()).save(
        folder.checkpoints / "step_3.pth"
    )
    folder.record_start(config, 0, {})
    return folder


def write_config(path, parent, changes):
    path.write_text(yaml.safe_dump({"extends": parent, **unmunchify(parse_overrides(override_words(changes)))}))
    return path


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """A copy of the shipped configs, which a test may change."""
    monkeypatch.setattr(loading, "SHIPPED_CONFIGS", shutil.copytree(loading.SHIPPED_CONFIGS, tmp_path / "configs"))
    return tmp_path / "configs"


@given(then=CHANGES, earlier=CHANGES, now=CHANGES, overrides=CHANGES, records_file=st.booleans(), by_p=st.booleans())
def test_each_setting_is_the_override_or_the_edit_or_the_stored_one(
    tmp_path_factory, then, earlier, now, overrides, records_file, by_p
):
    root = tmp_path_factory.mktemp("resuming")
    first = load_config(write_config(root / "mine.yaml", "vits", then), earlier)
    folder = stored_run(root / "run", first, records_file)
    today = settings_of(load_config(write_config(root / "mine.yaml", "vits", now)))
    edits = {key: today[key] for key in then | now if then.get(key, ...) != now.get(key, ...)}

    start = folder.checkpoints / "step_3.pth" if by_p else None
    resumed = config_for_run(
        RunFolder(root / "new") if by_p else folder, root / "mine.yaml", overrides, None, None, start
    )
    assert settings_of(resumed) == settings_of(first) | edits | overrides
    assert bool(resumed.notices) == (settings_of(resumed) != today | overrides)
    assert settings_of(stored_config(folder, overrides, None, None)) == settings_of(first) | overrides


@pytest.mark.parametrize("name", [*FIRST_CONFIGS, "voice"])
def test_a_run_of_the_first_release_keeps_every_setting_under_todays_config_of_its_name(name, tmp_path):
    first = load_config(
        "voice_flow" if name == "voice" else FIRST_RELEASE / f"configs/{name}.yaml", ["judges.naturalness=dnsmos"]
    )
    folder = stored_run(tmp_path / "run", replace(first, arguments=("-c", f"configs/{name}.yaml")), records_file=False)
    alone = shutil.copy(folder.checkpoints / "step_3.pth", tmp_path)
    for place, start in ((folder, None), (RunFolder(tmp_path / "new"), alone)):
        assert config_for_run(place, name, pretrained_model=start).settings == first.settings


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parents[2].name}/{path.parents[1].name}")
def test_every_stored_run_goes_on_with_its_own_settings_by_either_command(path, tmp_path):
    stored, run = ResumePoint.read(path, resumes=True), path.parents[1]
    name = {"source_filter": "voice", "vits_mel": "vits", "on_shipped_encoder": "live"}.get(run.name, run.name)
    words = [f"dump_dir={stored.config['dump_dir']}"]
    configs = [config_for_run(RunFolder(tmp_path), name, words, pretrained_model=path)]
    if (run / "run_id").is_file():
        configs.append(stored_config(RunFolder(run), (), None, None))
    assert all(config.settings.model_dump(mode="json") == stored.config for config in configs)


def test_an_override_may_fit_only_the_runs_own_decoder(tmp_path):
    folder = stored_run(tmp_path, replace(load_config("voice_flow"), own={"extends": "voice"}))
    config = config_for_run(folder, "voice", ["decoder_params.sampling.steps=2"])
    assert config.settings.decoder_params["sampling"]["steps"] == 2
    assert "trainer is FlowTrainer, not AdaptiveTrainer" in str(*config.notices)


def test_a_change_to_a_shipped_config_is_told_with_the_override_that_applies_it(tmp_path, shipped):
    folder = stored_run(tmp_path / "run", first := load_config(shipped / "vits.yaml"))
    assert config_for_run(folder, "vits").notices == ()
    (shipped / "vits.yaml").write_text((shipped / "vits.yaml").read_text().replace("max_minutes: 5", "max_minutes: 30"))
    config = config_for_run(folder, shipped / "vits.yaml")
    assert config.settings == first.settings
    assert "max_minutes is 5.0, not 30.0" in str(*config.notices) and str(*config.notices).endswith("max_minutes=30.0")


def test_an_edit_counts_in_any_of_the_users_files_and_a_new_type_brings_its_whole_section(tmp_path):
    write_lines(tmp_path / "parent.yaml", "extends: flow", "scheduler: {type: noam, warmup_steps: 7}")
    mine = write_lines(tmp_path / "mine.yaml", "extends: parent.yaml")
    folder = stored_run(tmp_path / "run", load_config(mine, ["scheduler.floor=0.5"]))
    write_lines(tmp_path / "parent.yaml", "extends: flow", "scheduler: {type: cosine, warmup_steps: 7}")
    assert config_for_run(folder, mine).settings == load_config(mine).settings


def test_all_of_the_users_file_counts_for_a_checkpoint_that_knows_nothing_of_it(tmp_path):
    start = FIRST_RELEASE / "flow/ckpt/step_3.pth"
    mine = write_lines(tmp_path / "mine.yaml", "extends: flow", "batch_size: 12")
    settings = config_for_run(RunFolder(tmp_path), mine, pretrained_model=start).settings
    assert (settings.batch_size, settings.decoder_params["width"]) == (12, 16)
    assert settings.dump_dir == load_config(mine).settings.dump_dir


@pytest.mark.parametrize("records_file", [False, True])
def test_another_recipe_a_reset_and_fine_tuning_take_the_config_as_it_is(tmp_path, records_file):
    folder = stored_run(tmp_path / "run", load_config("vits", ["batch_size=3"]), records_file)
    assert config_for_run(folder, "paper/vits").settings == load_config("paper/vits").settings
    assert config_for_run(folder, "vits", reset=True).settings == load_config("vits").settings
    words, start = ["load_only_params=true"], folder.checkpoints / "step_3.pth"
    for place in (folder, RunFolder(tmp_path / "new")):
        tuned = config_for_run(place, "vits", words, pretrained_model=start)
        assert tuned.settings == load_config("vits", words).settings


def test_another_encoder_does_not_inherit_the_pinned_revision(tmp_path):
    folder = stored_run(tmp_path, load_config("flow", ["content.revision=abc"]))
    assert config_for_run(folder, "flow").settings.content.revision == "abc"
    assert config_for_run(folder, "flow", ["content.name=other"]).settings.content.revision is None
    assert stored_config(folder, ["content.name=other"], None, None).settings.content.revision is None


def test_a_copy_that_is_kept_for_good_gives_a_run_none_of_its_settings(tmp_path):
    folder = stored_run(tmp_path, first := load_config("flow"))
    own = Checkpoint.load(folder.checkpoints / "step_3.pth")
    replace(own, iters=9, config=own.config | {"batch_size": 3}).save(folder.checkpoints / "kept.pth")
    assert config_for_run(folder, "flow").settings == first.settings


@pytest.mark.parametrize("records_file", [False, True])
def test_a_copied_project_trains_on_the_recordings_that_its_config_names(tmp_path, monkeypatch, records_file):
    (tmp_path / "first/voices").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "first")
    write_lines(tmp_path / "first/mine.yaml", "extends: flow", "data: voices")
    stored_run(tmp_path / "first/run", load_config("mine.yaml"), records_file)
    monkeypatch.chdir(copy := shutil.copytree(tmp_path / "first", tmp_path / "copy"))
    assert config_for_run(RunFolder(copy / "run"), "mine.yaml").settings.data == str(copy / "voices")


def test_a_run_whose_config_is_gone_is_told_how_to_resume(tmp_path):
    folder = stored_run(tmp_path / "run", load_config("flow"))
    with pytest.raises(TimbrelError, match=r"(?s)no config file gone.*--resume .*run"):
        config_for_run(folder, "gone")


def test_the_warning_of_kept_settings_suggests_only_an_override_that_a_resumed_run_takes(tmp_path):
    narrow = stored_run(tmp_path / "narrow", load_config("flow", ["decoder_params.width=16"]))
    assert str(*config_for_run(narrow, "flow").notices).endswith("add --reset or choose another -e.")
    both = stored_run(tmp_path / "both", load_config("flow", ["decoder_params.width=16", "seed=1"]))
    assert str(*config_for_run(both, "flow").notices).endswith("add: seed=1234")
