import os
import re
import zipfile

import pytest
import soundfile

from decoder.base import Trainer
from decoder.fastspeech2.trainer import FS2Trainer
from model.registry import Registry
from tests.helpers import ROOT, python
from timbrel import Converter
from util.errors import TimbrelError

pytestmark = pytest.mark.slow


def test_the_manuals_example_installs_trains_in_two_processes_and_converts(small_corpus, dump_dir, tmp_path):
    package, site = tmp_path / "package", tmp_path / "site"
    package.mkdir()
    page = (ROOT / "docs" / "developing.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"^`(\w+\.\w+)`[^\n]*:\n\n```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        (package / name).write_text(text)
    built = python("-m", "build", "--wheel", "--no-isolation", cwd=package)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(package.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)

    source = small_corpus / "ljspeech" / "demo_001.opus"
    quick = ["content.type=cepstral", "max_steps=2", "nproc=2", "batch_size=2", f"dump_dir={dump_dir}"]
    train = ["train", "-c", package / "conv.yaml", "--data", small_corpus, *quick]
    convert = ["convert", "exp/conv/default", source, "--speaker", "john", "-o", "john.wav", "--overwrite"]
    for words in (train, convert):
        done = python("-m", "timbrel", *words, cwd=tmp_path, PYTHONPATH=os.pathsep.join(map(str, (ROOT, site))))
        assert done.returncode == 0, done.stderr
    assert soundfile.info(tmp_path / "john.wav").duration == pytest.approx(soundfile.info(source).duration, abs=0.01)

    with pytest.raises(TimbrelError, match=r"'ConvTrainer'.*install"):  # this process does not have the package
        Converter(tmp_path / "exp" / "conv" / "default")


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """offer(package, *lines) installs a package with those entry points, and gives a registry that sees it."""

    def install(package, *lines):
        folder = tmp_path / f"{package}-1.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text("\n".join(["[trial.trainers]", *lines]))
        monkeypatch.syspath_prepend(tmp_path)
        return Registry("trainer", Trainer, "trial.trainers", [FS2Trainer])

    return install


def test_a_broken_package_spoils_only_its_own_trainer_and_replaces_none(offer):
    registry = offer("broken", "Broken = no_such_module:Broken", "FS2Trainer = no_such_module:Mine", "Odd = os:getcwd")
    assert registry.names() == ["Broken", "FS2Trainer", "Odd"]
    assert registry["FS2Trainer"] is FS2Trainer
    for name, message in [
        ("Broken", "no_such_module:Broken: ModuleNotFoundError.*reinstall"),
        ("Odd", "must subclass Trainer"),
        ("Brokn", "Did you mean 'Broken'"),
    ]:
        with pytest.raises(TimbrelError, match=message):
            registry[name]


def test_two_packages_that_offer_one_name_are_both_named(offer):
    offer("first", "Mine = first:Mine")
    with pytest.raises(TimbrelError, match=r"first:Mine, second:Mine\. Uninstall"):
        offer("second", "Mine = second:Mine")["Mine"]
