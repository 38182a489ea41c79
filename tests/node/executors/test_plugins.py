"""Executors from other packages, through the entry point group taskyard.executors."""

import importlib.util
import subprocess
import sys

import pytest

from taskyard import TaskSpec
from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import CHECK_VERDICT_UNCHECKED
from taskyard_common.settings import Settings
from taskyard_node.config_file import load_config
from taskyard_node.executors.registry import create_executors, installed_kinds
from tests.node.helpers import completed, failed, running_node
from tests.support.programs import missing
from tests.support.repos import commit, make_repo
from tests.support.yard import ROOT

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
PATCH = "--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-{}\n+{}\n"
HEADER = """
from taskyard_node.contract import *
Config = ExecutorConfig
def create(name, config, folder):
    return Mine()
"""
TURN = "\n    async def turn(self, run, prompt): ..."
AGENT = """
class Mine(Executor):
    traits = Traits(is_agent=True)

    async def turn(self, run, prompt):
        async with run.confinement.spawn(["sh", "-c", "echo turn >> turns"]) as process:
            await process.wait()
        return Result(output=prompt)
"""


def add_package(site, kind, source, name="plugin"):
    """What an installer leaves of a package with one module."""
    (metadata := site / f"{name}-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[taskyard.executors]\n{kind} = {name}\n")
    (site / f"{name}.py").write_text(source)


@pytest.fixture
def site(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)
    installed_kinds.cache_clear()
    yield site
    installed_kinds.cache_clear()
    sys.modules.pop("plugin", None)


def create(folder, kind):
    (file := folder / "node.toml").write_text(f'[executors.a]\nkind = "{kind}"')
    return create_executors(load_config(Settings(node_config=file)).executors, folder)


async def test_the_example_installs_and_runs_a_checked_task(shared_yard, tmp_path):
    if not importlib.util.find_spec("hatchling"):
        missing("hatchling is not installed")
    site, package = tmp_path / "site", ROOT / "examples/executor-plugin"
    subprocess.run([sys.executable, "-m", "pip", "install", *OFFLINE, "--target", site, package], check=True)
    commit(repo := make_repo(tmp_path / "repo"), {"answer": "41\n"})
    config = f'repos = ["{repo}"]\n[executors.apply]\nkind = "patch"\nignore_whitespace = true'

    def patching(old, new):
        checks, patch = ["grep -x 42 answer"], PATCH.format(old, new)
        return TaskSpec(executor="apply", prompt=patch, repo=str(repo), verify=checks, max_attempts=1)

    async with running_node(shared_yard, config, env={"PYTHONPATH": str(site)}) as (_, client):
        result = (await completed(client, patching(41, 42))).result
        assert result.files_changed == ["answer"]
        assert result.receipt.verdict != CHECK_VERDICT_UNCHECKED
        assert result.receipt.checks[0].output_tail == "42\n"
        assert result.evidence.isolation == "sandbox"
        assert (await failed(client, patching(41, 43), "VERIFY_FAILED")).result.receipt.rounds == 1
        assert "does not apply" in (await failed(client, patching(40, 42), "INVALID_TASK")).failure.message


async def test_a_declared_agent_gets_failed_checks_as_a_further_turn(shared_yard, tmp_path):
    add_package(tmp_path, "mine", HEADER + AGENT)
    check = "[ $(wc -l < turns) = 2 ] || { echo one more; exit 1; }"
    config, env = '[executors.a]\nkind = "mine"', {"PYTHONPATH": str(tmp_path)}
    async with running_node(shared_yard, config, env=env) as (_, client):
        result = (await completed(client, TaskSpec(executor="a", prompt="Go", verify=[check]))).result
    assert result.receipt.rounds == 2 and "one more" in result.output


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import no_such_library", "No module named 'no_such_library'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("", "needs `Config`"),
        ("Config = dict", "needs `Config`"),
        (HEADER + "del create", "needs `create(name, config, folder)`"),
        (HEADER + "def create(config): ...", "cannot create a (TypeError"),
        (HEADER + "Mine = dict", "created a dict: subclass Executor"),
        (HEADER + "class Mine(Executor): ...", "turn"),
        (HEADER + "class Mine(Executor):\n    traits = True" + TURN, "not a Traits"),
        (HEADER + "class Mine(Executor):\n    secrets = []" + TURN, "as methods"),
        (HEADER + "Traits(amendments='live')", "set is_agent=True"),
        (HEADER + "Traits(is_agent=True, amendments='soon')", "use 'next_turn' or 'live'"),
        (
            HEADER
            + "class Mine(InProcessExecutor):\n    traits = Traits()\n    async def run(self, call): ...",
            "no turns and no sandbox",
        ),
    ],
)
def test_a_faulty_plugin_gets_one_line_that_names_its_package(site, source, expected):
    add_package(site, "mine", source)
    with pytest.raises(TaskyardError) as raised:
        create(site, "mine")
    message = raised.value.message
    assert expected in message and "kind mine of the package plugin" in message and "\n" not in message


@pytest.mark.parametrize(("kind", "other"), [("echo", "taskyard"), ("land", "taskyard"), ("mine", "rival")])
def test_a_taken_name_is_refused(site, kind, other):
    add_package(site, kind, HEADER + AGENT)
    add_package(site, "mine", HEADER + AGENT, name="rival")
    with pytest.raises(TaskyardError, match=f"{kind} is claimed by the packages plugin and {other}"):
        create(site, kind)


def test_a_misspelt_plugin_is_suggested(site):
    add_package(site, "patch", HEADER + AGENT)
    with pytest.raises(TaskyardError, match="did you mean 'patch'"):
        create(site, "pach")


def test_only_the_kinds_in_the_config_are_imported(tmp_path):
    add_package(tmp_path, "broken", "raise RuntimeError")
    (tmp_path / "node.toml").write_text('[executors.a]\nkind = "echo"')
    program = """
import sys, taskyard_node.main as main
main.create_executors(main.load_config(main.Settings(node_config="node.toml")).executors, main.Path())
packages = ("taskyard_node.executors.", "taskyard_node.agents")
print(*sorted(name for name in sys.modules if name.startswith(packages)))
"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.split() == [
        f"taskyard_node.executors.{name}" for name in ("echo", "land", "registry")
    ], ran
