import re

from model.registry import TRAINERS
from tests.helpers import ROOT, python


def test_the_loop_names_no_trainer():
    for path in (ROOT / "timbrel" / "training").rglob("*.py"):
        assert not re.search("|".join(TRAINERS.built_in), path.read_text(encoding="utf-8")), path


def test_every_public_name_can_be_imported():
    import timbrel

    assert [getattr(timbrel, name).__name__ for name in timbrel.__all__] == timbrel.__all__


def test_a_users_file_that_hides_a_package_is_named(tmp_path):
    (tmp_path / "dataset").mkdir()  # a plain folder of data hides nothing
    assert python("-c", "import timbrel", cwd=tmp_path).returncode == 0
    (tmp_path / "model.py").write_text("")
    assert "model.py hides Timbrel's own `model`" in python("-c", "import timbrel", cwd=tmp_path).stderr


def test_only_the_task_asks_what_a_trainer_is_for():
    asking = re.compile(r'\.converts\b|output [!=]= "text"')
    files = (ROOT / "timbrel" / "training").rglob("*.py")
    assert [path.name for path in files if asking.search(path.read_text(encoding="utf-8"))] == ["task.py"]
