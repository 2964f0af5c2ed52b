import ast
import re

from model.registry import TRAINERS
from tests.helpers import ROOT, python

# Highest first. The package's own __init__ is a lazy table of the public names, outside the order.
LAYERS = [
    "timbrel.cli",
    "timbrel.comparison",
    "timbrel.training",
    "timbrel.evaluation",
    "timbrel.conversion",
    "timbrel.easyvc",
    "model",
    "decoder",
    "dataset",
    "util",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_downward_only():
    for depth, layer in enumerate(LAYERS):
        forbidden = LAYERS[:depth] + ([] if layer.startswith("timbrel") else ["timbrel"])
        paths = list(ROOT.joinpath(*layer.split(".")).rglob("*.py"))
        assert paths
        for path in paths:
            upward = [name for name in imports_of(path) if f"{name}.".startswith(tuple(f"{up}." for up in forbidden))]
            assert not upward, f"{path} imports {upward}"


def test_every_workflow_package_has_its_place_in_the_order():
    packages = {f"timbrel.{path.parent.name}" for path in ROOT.glob("timbrel/*/__init__.py")}
    assert packages <= set(LAYERS)


def test_the_loop_names_no_trainer():
    for path in (ROOT / "timbrel" / "training").glob("*.py"):
        assert not re.search("|".join(TRAINERS.built_in), path.read_text(encoding="utf-8")), path


def test_every_public_name_can_be_imported():
    import timbrel

    assert [getattr(timbrel, name).__name__ for name in timbrel.__all__] == timbrel.__all__


def test_a_users_file_that_hides_a_package_is_named(tmp_path):
    (tmp_path / "dataset").mkdir()  # a plain folder of data hides nothing
    assert python("-c", "import timbrel", cwd=tmp_path).returncode == 0
    (tmp_path / "model.py").write_text("")
    assert "model.py hides Timbrel's own `model`" in python("-c", "import timbrel", cwd=tmp_path).stderr
