"""The repository that the work is on, and the checker of its branch. It asks only git."""

import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from tests.support.repos import ENVIRONMENT, git, make_repo

SETUP = "mkdir -p built && printf '#!/bin/sh\\necho %s\\n' $(cat version) > built/tool && chmod +x built/tool"
# Two changes that make one claim pass alone and fail together. The tool shows a stale environment.
CHECK = 'test "$(built/tool)" = "$(cat version)" && test -z "$(sort claims/* | uniq -d)"'
FILES = {
    "taskyard.toml": f"setup = '''{SETUP}'''\ninputs = ['version']\nverify = ['''{CHECK}''']\n"
    "[env]\nPATH = '$PWD/built:$PATH'\n",
    ".gitignore": "built\n",
    "version": "0\n",
    "list": "first\n",
    "claims/first": "taken\n",
    "changes/.keep": "",
}


def make_bare(path):
    """Its reflog keeps every tip that is pushed."""
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "init", "--quiet", "--bare", "--initial-branch=main", "--template=", path)
        git(path, "config", "core.logAllRefUpdates", "true")
        git(path, "config", "receive.autogc", "false")
        git(make_repo(folder, FILES), "push", "--quiet", path, "main")
    return path


@dataclass
class Branch:
    """What clients were told of one repository's main branch."""

    path: Path
    # By the name of each change that was said to have landed, the lines that its file must have.
    landed: dict[str, list[str]] = field(default_factory=dict)
    # The commits that deliveries said they had left on the branch.
    reported: set[str] = field(default_factory=set)

    def tips(self):
        return git(self.path, "reflog", "--format=%H", "main").split()[::-1]


def check(branches):
    """By the name of each promise, the ways in which it was broken."""
    checks = {
        "tips that fail their checks": _red_tips,
        "changes lost": _lost,
        "changes that landed twice": _twice,
        "changes that landed with no delivery to say so": _unannounced,
    }
    return {promise: [each for one in branches for each in find(one)] for promise, find in checks.items()}


def _red_tips(branch):
    for tip in branch.tips():
        with tempfile.TemporaryDirectory() as folder:
            script = f'git -C "$0" archive {tip} | tar -x && {SETUP} && {CHECK}'
            if subprocess.run(["sh", "-c", script, branch.path], cwd=folder, env=ENVIRONMENT).returncode:
                yield f"{tip} of {branch.path}"


def _lost(branch):
    for before, after in pairwise(branch.tips()):
        if git(branch.path, "rev-list", before, f"^{after}"):
            yield f"{after} dropped commits of {before}"
    for commit in branch.reported - set(git(branch.path, "rev-list", "main").split()):
        yield f"{commit} was reported and is not on the branch"
    files = _changes(branch)
    for name, lines in branch.landed.items():
        found = git(branch.path, "show", f"main:changes/{name}").splitlines() if name in files else []
        if not set(lines) <= set(found) or found[-1:] != lines[-1:]:
            yield f"{name} should have {lines} and has {found}"


def _twice(branch):
    """A second copy of a commit merges cleanly, so it shows in the history and not in the files."""
    pushes = defaultdict(list)
    for before, after in pairwise(branch.tips()):
        log = ("log", "--no-merges", "--full-history", "--format=", "--name-only", f"{before}..{after}")
        for path in set(git(branch.path, *log, "--", "changes").split()):
            pushes[path].append(after)
    yield from (f"{path} came with {tips}" for path, tips in pushes.items() if len(tips) > 1)
    listed = git(branch.path, "show", "main:list").split()
    yield from (f"{name} is listed twice" for name in set(listed) if listed.count(name) > 1)


def _unannounced(branch):
    return sorted(_changes(branch) - set(branch.landed))


def _changes(branch):
    return set(git(branch.path, "ls-tree", "--name-only", "main:changes").split()) - {".keep"}
