"""Trackers from other packages."""

import importlib.util
import subprocess
import sys

import pytest

from tests.cli.shell import Shell, only_line
from tests.integrations.helpers import tasks_of
from tests.support.programs import ROOT, missing
from tests.support.repos import write_files
from tests.support.waiting import until

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
CONTRACT = "from taskyard_integrations.contract import Flag, TrackerPlugin\n"
BROKEN = {
    "raises": ("import absent_library", "ModuleNotFoundError: No module named 'absent_library'"),
    "exits": ("raise SystemExit(3)", "SystemExit"),
    "empty": ("", "has no PLUGIN"),
    "clashes": (f"{CONTRACT}PLUGIN = TrackerPlugin('S', print, [Flag('--label', 'L', 'H')])", "--label"),
    "mistyped": (f"{CONTRACT}Flag('--ratio', 'N', 'H', float)", "The type of --ratio"),
    "github": ("", "The packages github-plugin and taskyard each offer"),
}


async def test_the_example_installs_and_runs_cards(bridge, client, tmp_path):
    if not importlib.util.find_spec("hatchling"):
        missing("hatchling is not installed")
    site, cards = tmp_path / "site", tmp_path / "cards"
    pip = [sys.executable, "-m", "pip", "install", *OFFLINE]
    subprocess.run([*pip, "--target", site, ROOT / "examples/tracker-plugin"], check=True)
    write_files(cards, {"todo/plugged.md": "$ echo $((6 * 7))\n", "todo/blank.md": "\n"})

    bridge("folder", cards, "--executor", "script", "--poll", "50ms", env={"PYTHONPATH": str(site)})
    until(lambda: not list(cards.glob("todo/*")), "the cards to leave todo/")

    assert (cards / "done/plugged.md").read_text().split("---")[1].strip() == "42"
    assert "The card is empty" in (cards / "failed/blank.md").read_text()
    (task,) = await tasks_of(client, "plugged")
    assert task.spec.automatic


@pytest.fixture
def shell(tmp_path):
    """A shell with a package installed for each of the broken plug-ins."""
    for name, (source, _) in BROKEN.items():
        info = f"{name}_plugin-1.dist-info"
        files = {
            f"{name}_plugin.py": source,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}-plugin\nVersion: 1\n",
            f"{info}/entry_points.txt": f"[taskyard.trackers]\n{name} = {name}_plugin\n",
        }
        write_files(tmp_path / "site", files)
    return Shell(tmp_path, {"PYTHONPATH": str(tmp_path / "site")})


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_plugin_gets_one_line(shell, name):
    line = only_line(shell.run("bridge", name, "--executor", "echo", "--url", "x", status=1))
    assert f"tracker {name}" in line and BROKEN[name][1] in line


def test_broken_plugins_spare_the_others(shell):
    listed = shell.run("bridge", "--help").stdout
    assert "Run the cards of" in listed and listed.count("Cannot be used") == len(BROKEN)
    assert "--openpr-project" in shell.run("bridge", "openpr", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bord"], "Did you mean 'board'"),
        (["board", "--column", "todo,done"], "--column: choose todo or backlog"),
        (["board", "--poll", "0"], "--poll: give a time above zero"),
        (["openpr"], "Missing option '--url'"),
    ],
)
def test_a_trackers_flags_are_checked(shell, arguments, message):
    assert message in only_line(shell.run("bridge", *arguments, "-e", "echo", status=2))
