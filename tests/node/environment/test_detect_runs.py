"""Detected recipes, run with the real tools on packages that lie in the repository."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from taskyard_node.environment.detect import recipe_for, suggested_checks
from taskyard_node.environment.rules import read_rules
from taskyard_node.environment.source.patterns import Patterns
from taskyard_node.environment.source.snapshot import GitSnapshot
from tests.support.programs import need
from tests.support.repos import ENVIRONMENT, git, make_repo, write_files

OFFLINE = {"PIP_NO_INDEX": "1", "npm_config_offline": "true", "CARGO_NET_OFFLINE": "true", "GOPROXY": "off"}


class Checkout:
    def __init__(self, folder, files):
        self.work = make_repo(folder / "work", files)
        home = folder / "home"
        home.mkdir()
        snapshot = GitSnapshot(SimpleNamespace(cwd=self.work, env=ENVIRONMENT), "HEAD")
        self.recipe = recipe_for(read_rules(snapshot, {}), snapshot)
        self.checks = suggested_checks(snapshot)
        path = [*self.recipe.path, str(Path(sys.executable).parent), os.environ["PATH"]]
        ours = {**self.recipe.env, "PATH": ":".join(path)}
        self.env = {
            **OFFLINE,
            "HOME": str(home),
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
            **{k: v.replace("{work}", str(self.work)).replace("{home}", str(home)) for k, v in ours.items()},
        }

    def run(self, command, works=True):
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert (done.returncode == 0) == works, done.stdout + done.stderr
        return done.stdout.strip()

    def set_up(self):
        self.run(self.recipe.setup)
        assert git(self.work, "status", "--porcelain") == ""


def wheel(name, files, version=1):
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in files)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return {f"wheels/{name}-{version}-py3-none-any.whl": data.getvalue()}


def test_npm_builds_workspaces_again_in_order(tmp_path):
    need("npm")
    manifests = {
        "": {"workspaces": ["packages/*"], "scripts": {"test": "node -p \"require('a')\""}},
        "packages/a/": {
            "name": "a",
            "dependencies": {"b": "*"},
            "scripts": {"prepare": "cp ../b/source.js index.js"},
        },
        "packages/b/": {"name": "b", "version": "1.0.0", "scripts": {"postinstall": "cp source.js index.js"}},
    }
    files = {f"{folder}package.json": json.dumps(each) for folder, each in manifests.items()}
    checkout = Checkout(
        tmp_path,
        files | {"packages/b/source.js": "module.exports = 1", ".gitignore": "node_modules\nindex.js"},
    )
    checkout.set_up()
    assert checkout.run(checkout.checks[0]).endswith("\n1")

    built = git(checkout.work, "ls-files", "--others").splitlines()
    stale = set(built) - set(Patterns(checkout.recipe.portable).among(built))
    assert stale == {"packages/a/index.js", "packages/b/index.js"}
    write_files(checkout.work, dict.fromkeys(stale) | {"packages/b/source.js": "module.exports = 2"})
    assert checkout.recipe.rebuild.index("packages/b") < checkout.recipe.rebuild.index("packages/a")
    checkout.run(checkout.recipe.rebuild)
    assert checkout.run(checkout.checks[0]).endswith("\n2")


def test_one_failure_does_not_stop_the_others(tmp_path):
    need("npm")
    files = {
        "package.json": "{",
        "-my api/requirements.txt": "-f wheels\nleft",
        "-my api/.python-version": "3.99",
        **{f"-my api/{path}": data for path, data in wheel("left", {"left.py": ""}).items()},
    }
    checkout = Checkout(tmp_path, files)
    checkout.run(checkout.recipe.setup, works=False)
    compiled = Path(checkout.run("python -Bc 'import left; print(left.__cached__)'"))
    assert compiled.is_file() and compiled.is_relative_to(checkout.work / "-my api/.venv")


def test_a_developer_tool_that_fails_does_not_cost_the_tests_pytest(tmp_path):
    files = {"requirements-dev.txt": "pytest\nlong-gone-linter", **wheel("pytest", {"pytest.py": ""})}
    checkout = Checkout(tmp_path, files)
    checkout.env["PIP_FIND_LINKS"] = "wheels"
    checkout.run(checkout.recipe.setup, works=False)
    checkout.run(".venv/bin/python -c 'import pytest'")


def test_a_pinned_release_of_the_project_does_not_stand_in_for_its_source(tmp_path):
    backend = """
import os, shutil
def build_editable(folder, config_settings=None, metadata_directory=None):
    return os.path.basename(shutil.copy("editable/own-2-py3-none-any.whl", folder))
"""
    editable = wheel("own", {"own.pth": f"{tmp_path}/work/src"}, version=2)
    files = {
        "pyproject.toml": '[project]\nname = "own"\nversion = "2"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": backend,
        "requirements-dev.txt": "-f wheels\nown==1",
        "src/own.py": "print('source')",
        **wheel("own", {"own.py": "print('release')"}),
        **{path.replace("wheels", "editable"): data for path, data in editable.items()},
    }
    checkout = Checkout(tmp_path, files)
    checkout.run(checkout.recipe.setup)
    assert checkout.run("python -c 'import own'") == "source"


def test_a_written_pip_install_lands_in_the_checkout(tmp_path):
    files = {"taskyard.toml": 'setup = "pip install -f wheels left"', ".gitignore": ".venv"}
    checkout = Checkout(tmp_path, files | wheel("left", {"left.py": ""}))
    checkout.set_up()
    assert checkout.run("python -c 'import left; print(left.__file__)'").startswith(f"{checkout.work}/.venv/")
    assert "wheels/left-1-py3-none-any.whl" in Patterns(checkout.recipe.inputs)


def test_a_missing_manager_comes_from_the_configured_index(tmp_path):
    entry = {"uv-1.dist-info/entry_points.txt": "[console_scripts]\nuv = uv:main"}
    write_files(tmp_path, wheel("uv", {"uv.py": "import sys\ndef main(): print(*sys.argv[1:])", **entry}))
    checkout = Checkout(tmp_path, {"pyproject.toml": "[project]", "uv.lock": ""})
    tools = tmp_path / "bin"
    tools.mkdir()
    for name, path in {
        "python3": sys.executable,
        **{name: need(name) for name in ("sh", "mkdir", "ln")},
    }.items():
        (tools / name).symlink_to(Path(path).resolve())
    checkout.env |= {
        "PATH": f"{tmp_path}/home/.local/bin:{tools}",
        "PIP_FIND_LINKS": str(tmp_path / "wheels"),
    }
    assert checkout.run(checkout.recipe.setup).endswith("sync --frozen")


@pytest.mark.parametrize(
    ("program", "files", "source", "text"),
    [
        (
            "cargo",
            {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"', ".gitignore": "/target"},
            "src/lib.rs",
            "#[test] fn a() { assert!(VALUE); }",
        ),
        (
            "go",
            {"go.mod": "module a\n\ngo 1.18\n"},
            "a_test.go",
            'package a\nimport "testing"\nfunc TestA(t *testing.T) { if !VALUE { t.Fail() } }',
        ),
    ],
    ids=["cargo", "go"],
)
def test_code_that_does_not_compile_is_set_up_all_the_same(tmp_path, program, files, source, text):
    need(program)
    checkout = Checkout(tmp_path, files | {source: text})
    checkout.set_up()
    for value in ("true", "false"):
        write_files(checkout.work, {source: text.replace("VALUE", value)})
        checkout.run(checkout.checks[0], works=value == "true")
