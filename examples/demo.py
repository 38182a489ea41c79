"""Start Taskyard in a scratch folder, have a task fix a bug in a scratch repository, show the diff and stop.

python examples/demo.py          a script makes the fix: no key, server or sandbox program is needed
python examples/demo.py codex    your own agent does: codex, claude or opencode
"""

import asyncio
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from taskyard.errors import TaskyardError
from taskyard.home import Home
from taskyard_cli.client.startup import wait_for_up
from taskyard_cli.local.preflight import settle_isolation
from taskyard_node.executors.registry import create_executor, load_kind

TASKYARD = [sys.executable, "-P", "-m", "taskyard_cli"]
AGENTS = ("codex", "claude", "opencode")
PROMPT = "The test in test_average.py fails. Fix average.py."

FILES = {
    "average.py": "def average(numbers):\n    return sum(numbers) / (len(numbers) + 1)\n",
    "test_average.py": "from average import average\n\nassert average([1, 2, 3]) == 2\n",
    ".gitignore": "__pycache__/\n",
}
FIX = """
from pathlib import Path
file = Path("average.py")
file.write_text(file.read_text().replace("(len(numbers) + 1)", "len(numbers)"))
print("Corrected the divisor in average.py.")
"""


def make_repository(folder: Path) -> None:
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    git = ["git", "-c", "user.name=Taskyard demo", "-c", "user.email=demo@example.invalid"]
    unconfigured = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for arguments in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Add average"]):
        subprocess.run([*git, *arguments], cwd=folder, env=unconfigured, check=True)


def private_model(agent: str, scratch: Path) -> list[str]:
    """The address of your agent's model, if it is one that the sandbox would block."""
    executor = create_executor(agent, load_kind(agent).config(kind=agent), scratch)
    entry = asyncio.run(executor.blocked_model(()))
    return [entry] if entry else []


def node_config(repository: Path, agent: str | None) -> str:
    lines = [f"repos = {json.dumps([str(repository)])}"]
    if agent:
        lines += [
            'checks.tests = ["python3", "test_average.py"]',
            f"[executors.{agent}]",
            f'kind = "{agent}"',
            f"allow_hosts = {json.dumps(private_model(agent, repository.parent))}",
        ]
    else:
        lines += [
            'isolation = "host"',  # Safe here: the node runs only this file's script and check.
            f"checks.tests = {json.dumps([sys.executable, 'test_average.py'])}",
            "[executors.script]",
            'kind = "cmd"',
            f"argv = {json.dumps([sys.executable, '-c', FIX])}",
        ]
    return "\n".join(lines) + "\n"


def free_port_flags() -> list[str]:
    with ExitStack() as held:
        ports = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)
        ]
    return [
        f"{flag}={port}"
        for flag, port in zip(("--port", "--http-port", "--scheduler-port"), ports, strict=True)
    ]


def taskyard(*arguments: str, cwd: Path) -> None:
    """Show a command as you would type it, and run it."""
    print(f"\n$ taskyard {shlex.join(arguments)}", flush=True)
    subprocess.run([*TASKYARD, *arguments], cwd=cwd, check=True)


def show_a_task(repository: Path, executor: str) -> None:
    taskyard("run", "--executor", executor, "--repo", ".", "--verify", "tests", PROMPT, cwd=repository)
    listed = json.loads(subprocess.check_output([*TASKYARD, "list", "--json"]))
    taskyard("diff", listed["tasks"][0]["id"][:8], cwd=repository)


def demo(scratch: Path, agent: str | None) -> None:
    for name in [name for name in os.environ if name.startswith("TASKYARD_")]:
        del os.environ[name]
    os.environ["TASKYARD_HOME"] = str(scratch / "home")
    repository, config, log = scratch / "average", scratch / "node.toml", scratch / "up.log"
    make_repository(repository)
    config.write_text(node_config(repository, agent))
    if agent:
        Home().path.mkdir(mode=0o700)
        if not settle_isolation(Home()):
            sys.exit(1)

    print("$ taskyard up &", flush=True)
    with log.open("w") as logs:
        argv = [*TASKYARD, "up", *free_port_flags(), f"--node-config={config}"]
        up = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=logs, start_new_session=True)
    try:
        wait_for_up()
        if up.poll() is not None:
            sys.exit(log.read_text())
        if agent:
            taskyard("doctor", "--config", str(config), cwd=repository)  # A missing login would only wait.
        show_a_task(repository, agent or "script")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    finally:
        up.terminate()
        up.wait()
    command = Path(sys.executable).with_name("taskyard")
    print(
        f"\nThe demo has stopped its processes. To go on, run this in a repository of yours:\n  {command} up"
    )


def main() -> None:
    agent = sys.argv[1] if len(sys.argv) > 1 else None
    if agent not in (None, *AGENTS):
        sys.exit(f"{agent!r} is not an agent that the demo knows: use {', '.join(AGENTS)}")
    for program in filter(None, ["git", agent]):
        if not shutil.which(program):
            sys.exit(f"{program} is not on PATH: install it first")
    try:
        with tempfile.TemporaryDirectory(prefix="taskyard-demo-") as scratch:
            demo(Path(scratch).resolve(), agent)
    except TaskyardError as error:
        sys.exit(error.message)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
