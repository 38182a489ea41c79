import os
import re
import tempfile
from pathlib import Path

import pytest

from tests.node.sandbox.support import access_in, isolation_in
from tests.support.programs import need

TOOLS_SETTINGS = (
    r"(?i)PIP_|UV_|NPM_|YARN_|CARGO_|GO|RUSTUP_|PYENV_|NVM_|XDG_|JAVA_HOME|COREPACK_|\w+_CA_BUNDLE|\w+_proxy"
)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    return isolation_in(tmp_path_factory.mktemp("node"))


@pytest.fixture(params=["sandbox", "host"])
def isolation(request, tmp_path):
    return (
        request.getfixturevalue("sandbox") if request.param == "sandbox" else isolation_in(tmp_path, "host")
    )


@pytest.fixture
def access(tmp_path):
    return access_in(tmp_path)


@pytest.fixture
def operator(tmp_path, monkeypatch):
    """A home for the operator, whose PATH has only the system's programs so far."""
    (home := tmp_path / "operator").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{os.path.split(need('bwrap'))[0]}:/usr/bin:/bin")
    for name in [name for name in os.environ if re.match(TOOLS_SETTINGS, name)]:
        monkeypatch.delenv(name)
    return home


@pytest.fixture
def common_folder():
    """A folder that every user can write, for tests that need root in order to be several users."""
    if os.getuid():
        pytest.skip("only root can act as other users")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o1777)
        yield Path(name)
