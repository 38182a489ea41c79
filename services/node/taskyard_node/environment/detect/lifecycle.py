"""The scripts in package.json that an install runs, and which of them build the project's own source."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from taskyard_node.environment.detect.project import within
from taskyard_node.environment.detect.tree import Tree
from taskyard_node.environment.detect.values import Table, string, table
from taskyard_node.environment.source.paths import relative

_INSTALL = ("preinstall", "install", "postinstall")
_PREPARE = ("preprepare", "prepare", "postprepare")
_RUNNER = re.compile(r"(?:npx|bunx|pnpx|(?:npm|pnpm|yarn|bun)(?: run| run-script| exec| dlx)?)(?: -\S+)* ")
# Commands whose outcome rests on nothing but the install's inputs.
_IDLE = re.compile(
    r"""(husky|simple-git-hooks|lefthook|only-allow|is-ci|pinst|patch-package|git\ config|pre-commit\ install
    |playwright\ install|cypress\ install|echo|true|exit|test|\[|:|cd|command\ -v|not-in-publish|in-publish
    |chmod\ \S+\ \.husky/\S*|node\ (\./)?\.husky/\S+
    |node\ -e\ .*require\(.husky.\).*)([\ @].*)?""",
    re.VERBOSE,
)


def rebuild(tree: Tree, packages: Sequence[str], manager: str, berry: bool) -> list[str]:
    """The commands, for the folder of the first package, that build what its install built."""
    events = [*_INSTALL] if berry else [*_INSTALL, "prepublish", *_PREPARE]
    if manager in ("pnpm", "bun"):
        events.remove("prepublish")
    commands = []
    for folder in _in_build_order(tree, packages):
        package = tree.json(folder, "package.json")
        scripts = table(package, "scripts")
        building = [event for event in events if _builds(scripts, event)]
        if not berry:
            # `run` brings a script's pre and post with it.
            building = [
                e
                for e in building
                if re.sub("^(pre|post)(?=install|prepare)", "", e) not in set(building) - {e}
            ]
        runs = [f"{manager} run {event}" for event in building]
        native = tree.has(folder, "binding.gyp") and package.get("gypfile") is not False
        if native and not {"preinstall", "install"} & set(scripts):
            runs.insert(0, "npm exec --call 'node-gyp rebuild'")
        commands += [within(relative(folder, packages[0]), run) for run in runs]
    return commands


def _builds(scripts: Table, name: str, depth: int = 0) -> bool:
    text = re.sub(r"\d?>\s*(/dev/null|&\d)", "", string(scripts, name))
    if depth > 8 or re.search(r"[>`]|\$\(", text):
        return True
    for piece in re.findall(r"""(?:"[^"]*"|'[^']*'|[^;&|()\n])+""", text):
        command = " ".join(piece.split())
        runner = _RUNNER.match(command)
        command = command[runner.end() :] if runner else command
        if runner and command in scripts:
            if any(_builds(scripts, prefix + command, depth + 1) for prefix in ("pre", "", "post")):
                return True
        elif command and not _IDLE.fullmatch(command):
            return True
    return False


def _in_build_order(tree: Tree, packages: Sequence[str]) -> list[str]:
    """Dependencies first, and the root last."""
    root, *members = packages
    manifests = {folder: tree.json(folder, "package.json") for folder in members}
    folders = {string(package, "name"): folder for folder, package in manifests.items()}
    needs = {
        folder: [
            folders[n]
            for key in ("dependencies", "devDependencies")
            for n in table(each, key)
            if n in folders
        ]
        for folder, each in manifests.items()
    }
    try:
        return [*TopologicalSorter(needs).static_order(), root]
    except CycleError:
        return [*members, root]
