import pytest

from tests.node.workdir.rig import Rig
from tests.support.repos import make_repo


@pytest.fixture
def repo(tmp_path):
    files = {"app.py": "one\ntwo\nthree\n", "docs/guide.md": "guide\n", ".gitignore": "*.log\n"}
    return make_repo(tmp_path / "repos/app", files)


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)
