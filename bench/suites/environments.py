"""A checked task on a warm node beside a worktree made by hand, and many tasks on a cold one."""

import asyncio
import shutil
import statistics
import subprocess
import time

from bench.figures import Figure
from bench.inputs import LINE
from bench.suites.node import complete
from taskyard import TaskSpec
from taskyard_node.storage.disk import disk_usage
from tests.node.helpers import shell_config, state_dir, wait_for_file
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


def add_arguments(parser):
    parser.add_argument("--isolation", default="sandbox", choices=("sandbox", "host"))


async def run(options):
    folder, top = (
        options.folder,
        f'slots = {AT_ONCE}\nisolation = "{options.isolation}"\nfree_form_checks = true',
    )
    with Yard(folder / "yard") as yard:
        node = yard.start().start_node(shell_config(folder, top))
        async with yard.client() as client:
            for tracked in (500,) if options.quick else (5_000, 50_000):
                repo = await asyncio.to_thread(project, folder / f"repo-{tracked}", tracked)
                if tracked < 50_000:
                    async for figure in cold(client, state_dir(node) / "workdirs", repo):
                        yield figure
                yield await warm(client, repo, tracked, 3 if options.quick else 9)


def project(path, tracked):
    files = {f"src/{n // 100}/file{n}.txt": f"{n} {LINE}\n" * 10 for n in range(tracked)}
    setup = f"python3 install.py {4 * tracked}"
    rules = f'setup = "{setup}"\ninputs = ["/install.py"]\n'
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


async def warm(client, repo, tracked, runs):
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
        f"A checked one-line task, {tracked:,} tracked and {4 * tracked:,} installed files",
        task / hand,
        "of the time by hand",
        at_most=0.5,
        note=f"{task:.2f} s; git worktree add and cp -al take {hand:.2f} s; medians of {runs}",
    )


async def cold(client, root, repo):
    marks, go = repo.with_name("marks"), repo.with_name("go")
    marks.mkdir()
    prompt = f"touch {marks}/$TASKYARD_TASK_ID; {wait_for_file(go)}"
    spec = TaskSpec(executor="sh", prompt=prompt, repo=str(repo))
    running = asyncio.gather(*(complete(client, spec) for _ in range(AT_ONCE)))
    await eventually(lambda: len(list(marks.iterdir())) == AT_ONCE)
    environments = list(root.glob("environments/*"))
    whole = disk_usage(environments[0])
    checkouts = [each for each in root.glob("checkouts/*") if (each / "work/.git").exists()]
    each = statistics.mean(map(disk_usage, checkouts))
    tracked = disk_usage(repo / "src")
    go.touch()
    await running
    yield Figure(f"Setups for {AT_ONCE} tasks at once on a cold node", len(environments), at_most=1)
    note = f"{each / 1e6:.1f} of {whole / 1e6:.0f} MB; its tracked files are {tracked / 1e6:.1f} MB"
    yield Figure("Disk that each of them adds", 100 * each / whole, "%", at_most=5, note=note)
