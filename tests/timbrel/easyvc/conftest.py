import shutil

import pytest

from tests.timbrel.easyvc.workspace import make_workspace


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    return make_workspace(tmp_path_factory.mktemp("easyvc"))


@pytest.fixture
def workspace(pristine, tmp_path, monkeypatch):
    """A copy to change, as the current folder."""
    monkeypatch.chdir(root := shutil.copytree(pristine, tmp_path / "easyvc"))
    return root
