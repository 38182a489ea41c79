import os
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.support import access_in, isolation_in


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
def common_folder():
    """A folder that every user can write, for tests that need root in order to be several users."""
    if os.getuid():
        pytest.skip("only root can act as other users")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o1777)
        yield Path(name)
