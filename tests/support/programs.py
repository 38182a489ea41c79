"""Outside programs. A missing one skips a test locally and fails it in CI."""

import os
import pwd
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("TASKYARD_TEST_TOOLS", ROOT / ".tools"))


def find(name):
    """The program's path: among those that .ci/run installs, on PATH, or where Debian keeps PostgreSQL."""
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [TOOLS / "node_modules/.bin", os.environ["PATH"], "/usr/sbin", *postgres, TOOLS / "conda/bin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def need(name):
    return find(name) or missing(f"{name} is not installed")


def need_named_user(program):
    """The user's passwd entry. A container that runs under an arbitrary uid has none."""
    try:
        return pwd.getpwuid(os.getuid())
    except KeyError:
        return missing(f"{program} refuses a user who is not in /etc/passwd")


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
