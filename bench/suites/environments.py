"""A checked task on a warm node beside a worktree made by hand, and many tasks on a cold one."""

import asyncio
import os
import shutil
import statistics
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.figures import Figure
from bench.inputs import LINE
from bench.suites.node import complete
from taskyard import TaskSpec
from taskyard_node.storage.disk import disk_usage
from tests.node.helpers import state_dir, wait_for_file
from tests.node.sandbox.test_container import RUN, RUNNER, running
from tests.scheduler.pipelines.landing import SH
from tests.support.repos import ENVIRONMENT, commit, git, make_repo
from tests.support.waiting import eventually
from tests.support.yard import Yard

INSTALL = """
import os, sys
for n in range(int(sys.argv[1])):
    os.makedirs(folder := f"deps/package{n // 20}", exist_ok=True)
    with open(f"{folder}/file{n}.js", "w") as file:
        file.write(f"// {n}\\n" * 200)
"""
AT_ONCE = 16
MODES = ("sandbox", "container", "host")
LIMITS = 'limits = {memory = "4GB", processes = 1000}'


def add_arguments(parser):
    parser.add_argument(
        "--isolation",
        action="append",
        choices=MODES,
        help="repeatable; by default sandbox, and container as root",
    )
    parser.add_argument("--tracked", action="append", type=int, help="files; by default 5,000 and 50,000")


async def run(options):
    for mode in options.isolation or MODES[: 1 if os.getuid() else 2]:
        # Not in the suite's own folder, which the runner's user cannot enter.
        with TemporaryDirectory() as name, started(folder := Path(name), mode) as (yard, node):
            async with yard.client() as client:
                await client.set_secret("TOKEN", "a-value-for-the-setup", [f"{folder}/*"])
                for tracked in options.tracked or ((500,) if options.quick else (5_000, 50_000)):
                    repo = await asyncio.to_thread(project, folder / f"repo-{tracked}", tracked, ["TOKEN"])
                    if tracked < 50_000 and mode == "sandbox":
                        async for figure in cold(client, state_dir(node) / "workdirs", repo):
                            yield figure
                    yield await warm(client, repo, mode, tracked, 3 if options.quick else 9)


@contextmanager
def started(folder, mode):
    top = f'slots = {AT_ONCE}\nisolation = "{mode}"\nfree_form_checks = true\n{LIMITS}'
    with ExitStack() as stack:
        yard, settings = stack.enter_context(Yard(folder / "yard")).start(), {}
        if mode == "container":
            folder.chmod(0o1777)
            yard.home.chmod(0o700)
            settings["node_runner_socket"] = socket = folder / "runner.sock"
            stack.enter_context(running(RUNNER, [*RUN, socket], folder, b"Running tasks"))
            stack.callback(os.umask, os.umask(0o077))  # For the node's config, which no task may read.
        shared = folder / "shared"
        shared.mkdir()
        config = f'{top}\nrepos = ["{folder}/*"]\n{SH}\nwritable = ["{shared}"]'
        yield yard, yard.start_node(config, **settings)


def project(path, tracked, secrets=()):
    files = {f"src/{n // 100}/file{n}.txt": f"{n} {LINE}\n" * 10 for n in range(tracked)}
    setup = f"python3 install.py {4 * tracked}"
    rules = f'setup = "{setup}"\ninputs = ["/install.py"]\nsecrets = {list(secrets)}\n'
    git(repo := make_repo(path, {}), "config", "gc.auto", "0")
    commit(repo, files | {"install.py": INSTALL, "taskyard.toml": rules, ".gitignore": "deps\n"})
    git(repo, "gc", "--quiet")
    subprocess.run(setup.split(), cwd=repo, check=True)
    return repo


def by_hand(repo):
    other, began = repo.with_name("by-hand"), time.perf_counter()
    subprocess.run(["git", "worktree", "add", "-q", "--detach", other], cwd=repo, env=ENVIRONMENT, check=True)
    subprocess.run(["cp", "-al", repo / "deps", other], check=True)
    took = time.perf_counter() - began
    shutil.rmtree(other)
    git(repo, "worktree", "prune")
    return took


async def warm(client, repo, mode, tracked, runs):
    check = "grep -q edited src/0/file0.txt && test -e deps/package0/file0.js"
    spec = TaskSpec(executor="sh", prompt="echo edited >> src/0/file0.txt", repo=str(repo), verify=[check])
    spec.ref = git(repo, "rev-parse", "HEAD")  # As `taskyard run --repo .` pins it.
    await complete(client, spec)
    ours, theirs = [], []
    for _ in range(runs):
        await asyncio.sleep(0.5 + tracked / 10_000)  # So that neither pays for the other's cleaning up.
        theirs.append(await asyncio.to_thread(by_hand, repo))
        began = time.perf_counter()
        await complete(client, spec)
        ours.append(time.perf_counter() - began)
    task, hand = statistics.median(ours), statistics.median(theirs)
    return Figure(
        f"{mode}: a checked one-line task, {tracked:,} tracked and {4 * tracked:,} installed files",
        task / hand,
        "of the time by hand",
        at_most=0.5,
        note=f"{task:.2f} s; git worktree add and cp -al take {hand:.2f} s; medians of {runs}",
    )


async def cold(client, root, repo):
    marks, go = repo.parent / "shared/marks", repo.parent / "shared/go"
    marks.mkdir()
    prompt = f"touch {marks}/$TASKYARD_TASK_ID; {wait_for_file(go)}"
    spec = TaskSpec(executor="sh", prompt=prompt, repo=str(repo))
    working = asyncio.gather(*(complete(client, spec) for _ in range(AT_ONCE)))
    await eventually(lambda: len(list(marks.iterdir())) == AT_ONCE)
    environments = list(root.glob("environments/*"))
    whole = disk_usage(environments[0])
    checkouts = [each for each in root.glob("checkouts/*") if (each / "work/.git").exists()]
    each = statistics.mean(map(disk_usage, checkouts))
    tracked = disk_usage(repo / "src")
    go.touch()
    await working
    yield Figure(f"Setups for {AT_ONCE} tasks at once on a cold node", len(environments), at_most=1)
    note = f"{each / 1e6:.1f} of {whole / 1e6:.0f} MB; its tracked files are {tracked / 1e6:.1f} MB"
    yield Figure("Disk that each of them adds", 100 * each / whole, "%", at_most=5, note=note)
