"""The first minutes: the demo, and an installation outside the checkout."""

import ast
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cli.shell import Shell
from tests.support.model_server import say, shell
from tests.support.programs import ROOT, missing, need
from tests.support.repos import commit, make_repo, write_files
from tests.support.waiting import PATIENCE

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]


def test_the_demo_needs_only_git(tmp_path):
    for folder in ("bin", "tmp"):
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    env = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path), "TMPDIR": str(tmp_path / "tmp")}
    done = subprocess.run(
        [sys.executable, ROOT / "examples/demo.py"], env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    assert "1 check passed" in done.stderr
    assert "+    return sum(numbers) / len(numbers)" in done.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"bin", "tmp"}
    assert not list((tmp_path / "tmp").iterdir())


def test_the_demo_lets_an_agent_reach_its_model_on_loopback(tmp_path, model):
    need("bwrap")
    provider = f'{{ name = "local", base_url = "{model.url}/v1" }}'
    config = f'model = "scripted"\nmodel_provider = "local"\nmodel_providers.local = {provider}'
    write_files(tmp_path, {".codex/config.toml": config})
    model.script(shell("sed -i 's/ + 1//' average.py"), say("Fixed."))
    env = {"PATH": f"{Path(need('codex')).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    argv = [sys.executable, ROOT / "examples/demo.py", "codex"]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done
    assert "1 check passed" in done.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree, as a repository of its own."""
    if not importlib.util.find_spec("hatchling"):
        missing("hatchling is not installed")
    repo = make_repo(tmp_path_factory.mktemp("source"))
    for name in ("cli", "integrations", "sdk", "services"):
        shutil.copytree(
            ROOT / name, repo / name, ignore=shutil.ignore_patterns("__pycache__", "node_modules")
        )
    commit(repo, {name: (ROOT / name).read_text() for name in ("pyproject.toml", "LICENSE", ".gitignore")})
    return repo


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_runs_a_task_when_installed_elsewhere(tmp_path, source, way):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # This lends the dependencies but not the checkout: a folder's own .pth files are not read.
    site = Path(sysconfig.get_path("purelib", vars={"base": venv}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}

    def python(*arguments):
        subprocess.run([venv / "bin/python", *arguments], env=env, cwd=tmp_path, check=True)

    target = f"git+{source.as_uri()}"
    if way == "wheel":
        python(
            "-c",
            f"import os, hatchling.build as b; os.chdir({str(source)!r}); b.build_wheel({str(tmp_path)!r})",
        )
        (target,) = tmp_path.glob("*.whl")
    python("-m", "pip", "install", *OFFLINE, "--no-compile", "--ignore-installed", target)
    python("-c", f"import taskyard_node as n; assert n.__file__.startswith({str(site)!r})")

    with Shell(tmp_path, command=[str(venv / "bin/taskyard")]) as shell:
        up = shell.up()
        assert shell.run("run", "--executor", "echo", "Hello").stdout == "Hello\n"
        up.process.terminate()
        assert up.wait() == 0


def test_the_client_installs_alone_and_imports_only_what_it_declares(source, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *OFFLINE, "--target", tmp_path, source / "sdk"], check=True
    )
    [distribution] = importlib.metadata.distributions(path=[str(tmp_path)])
    provided = {
        "googleapis-common-protos": "google.rpc",
        "grpcio": "grpc",
        "platformdirs": "platformdirs",
        "protobuf": "google.protobuf",
    }
    assert [re.match(r"[\w-]+", each)[0] for each in distribution.requires] == list(provided)
    # Several distributions share the namespace `google`.
    imported = {
        re.match(r"(google\.)?\w+", node.module if isinstance(node, ast.ImportFrom) else node.names[0].name)[
            0
        ]
        for file in tmp_path.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert imported - sys.stdlib_module_names == {"taskyard", *provided.values()}
