"""protos/check-breaking, in a repository of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.programs import ROOT
from tests.support.repos import git


def test_a_breaking_change_fails_against_the_commit_before_and_against_the_release(tmp_path):
    shutil.copytree(ROOT / "protos", tmp_path / "protos")
    shutil.copy(ROOT / "buf.yaml", tmp_path)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "BUF": str(Path(sys.executable).parent / "buf")}

    def check():
        script = tmp_path / "protos/check-breaking"
        return subprocess.run([script], cwd=tmp_path, env=env, capture_output=True, text=True)

    def commit(old="", new=""):
        task = tmp_path / "protos/taskyard/v1/task.proto"
        task.write_text(task.read_text().replace(old, new))
        git(tmp_path, "add", "protos", "buf.yaml")
        git(tmp_path, "commit", "--message", "x")

    git(tmp_path, "init")
    commit()
    assert "no earlier API" in check().stdout
    commit("string prompt = 1;", "string prompt = 1;\n  string added = 999;")
    assert check().returncode == 0
    commit("string added = 999;", "bool added = 999;")
    assert "changed type" in check().stdout

    git(tmp_path, "tag", "v1.0.0")
    commit("bool added = 999;", "")
    commit("string prompt = 1;", "string prompt = 1;\n  string harmless = 998;")
    done = check()
    assert done.returncode != 0 and "v1.0.0" in done.stdout and '"added"' in done.stdout
