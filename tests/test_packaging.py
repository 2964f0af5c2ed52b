import shutil
import zipfile

import pytest

from tests.helpers import ROOT, python

pytestmark = pytest.mark.slow


def test_a_wheel_trains_on_its_demo_corpus_and_converts_from_another_folder(tmp_path):
    built = python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert sum(name.endswith(".opus") for name in wheel.namelist()) == len(list(ROOT.glob("dataset/demo/*/*.opus")))
        assert (
            sum("/report/web/" in name for name in wheel.namelist())
            == len(list(ROOT.glob("timbrel/**/report/web/*")))
            > 0
        )
        assert {"timbrel/web/page/views/live.js", "model/bases/causal_encoder.safetensors"} < set(wheel.namelist())
    demo = tmp_path / "site" / "dataset" / "demo"
    for path in demo.glob("*/*.opus"):  # a few sentences are enough here
        if path.stem > "demo_004":
            path.unlink()
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(demo / "john" / "demo_001.opus", tmp_path / "elsewhere")

    for command in (
        "train -c vits content.type=cepstral max_steps=2 valid_previews=0",
        "convert exp/vits/default demo_001.opus --speaker cori -o out.wav",
    ):
        done = python("-m", "timbrel", *command.split(), cwd=tmp_path / "elsewhere", PYTHONPATH=str(tmp_path / "site"))
        assert done.returncode == 0, done.stderr
    assert "Recordings: 12 newly prepared" in (tmp_path / "elsewhere/exp/vits/default/train.log").read_text()
    assert (tmp_path / "elsewhere" / "out.wav").stat().st_size > 32000
