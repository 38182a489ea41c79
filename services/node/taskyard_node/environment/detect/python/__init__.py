"""uv, Poetry and pip. Each project gets an editable install in its own .venv."""

import re
import shlex
from collections.abc import Sequence

from taskyard_node.environment.detect.project import (
    TOOLS_PATH,
    Project,
    discard,
    either,
    in_work,
    operands,
)
from taskyard_node.environment.detect.python import testing
from taskyard_node.environment.detect.python.interpreter import make_venv, pinned
from taskyard_node.environment.detect.python.sources import Sources, installable, members
from taskyard_node.environment.detect.tree import VERSION_FILES, Tree, may_be_project
from taskyard_node.environment.detect.values import strings, table
from taskyard_node.environment.source.paths import ancestry, join, outermost_first, relative, under
from taskyard_node.environment.source.patterns import exactly

__all__ = ["MANIFESTS", "NO_SYNC", "make_venv", "projects", "recognise"]

_SETTINGS = {"uv": ("uv.toml",), "poetry": ("poetry.toml",), "pip": ()}
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")
MANIFESTS = [
    *_PACKAGING,
    *("uv.lock", "uv.toml", "poetry.lock", "poetry.toml", "hatch.toml", "pdm_build.py", ".python-version"),
    *testing.MANIFESTS,
]
#: Without it `uv run` builds the project again in each checkout, for which it needs the network.
NO_SYNC = "UV_NO_SYNC"

_PIP = ".venv/bin/pip install"
_EXPORTED = f"{_PIP} --no-deps -r ~/locked.txt"
_ENV = {
    # The cache is on another mount than the checkout.
    "uv": {"UV_LINK_MODE": "copy", "UV_COMPILE_BYTECODE": "1", NO_SYNC: "1"},
    "poetry": {"POETRY_VIRTUALENVS_IN_PROJECT": "true", "POETRY_KEYRING_ENABLED": "false"},
    "pip": {},
}
_SYNC_SWITCHES = re.findall(
    r"\S+",
    """--frozen --locked --all-extras --all-groups --all-packages --dev --no-dev --no-default-groups --inexact
    --compile-bytecode --no-install-project --no-progress --no-cache --quiet -q -v --no-root --no-interaction
    -n --no-ansi --sync --compile""",
)
_SYNC_OPTIONS = re.findall(
    r"\S+",
    "--extra --group --no-group --only-group --package --python -p --extras -E --with --without --only",
)


def projects(tree: Tree) -> list[Project]:
    found: list[Project] = []
    taken: set[str] = set()
    owners = filter(may_be_project, testing.requirement_owners(tree))
    for folder in outermost_first([*tree.candidates(*_PACKAGING), *owners]):
        locked = tree.has(folder, "uv.lock", "poetry.lock")
        # Inside a package, such files belong to its scripts and plugins.
        inner = any(under(folder, each.folder) and installable(tree, each.folder) for each in found)
        if folder in taken or (inner and not locked):
            continue
        manager = _manager(tree, folder)
        if manager != "pip" or installable(tree, folder) or testing.Needs(tree, folder).declared:
            taken.update(members(tree, folder))
            found.append({"uv": _uv, "poetry": _poetry, "pip": _pip}[manager](tree, folder))
    if not found and testing.uses_pytest(tree, "", shallow=True):
        project = _project(Sources(tree), "", "pip", "its tests")
        # With nothing declared, a Python that has pytest is likelier to have the rest.
        project.steps = [
            either("command -v pytest >/dev/null", f"{{ python3 -m venv .venv && {_PIP} pytest; }}")
        ]
        project.checks = ["pytest"]
        return [project]
    if len(found) > 1:
        # PATH can put only one of them first.
        for project in found:
            project.checks = [f".venv/bin/{check}" for check in project.checks]
    return found


def recognise(tree: Tree, folder: str, words: Sequence[str]) -> Project | None:
    home, _, program = words[0].rpartition("/")
    if home and not re.fullmatch(r"(.*/)?\.?v?env[\w.-]*/bin|/usr(/local)?/bin", home):
        return None
    rest = list(words[1:])
    if re.fullmatch(r"python[\d.]*", program) and len(rest) > 1 and rest[0] == "-m":
        program, *rest = rest[1:]
    if program in (".", "source"):
        active = len(rest) == 1 and rest[0].endswith("/bin/activate") and not tree.has(folder, rest[0])
        return Project(folder, "sh") if active else None
    manager = program if program in ("uv", "poetry") else "pip"
    if program == "uv" and rest[:1] in (["pip"], ["venv"]):
        program, *rest = rest
    sources = Sources(tree)
    if program in ("venv", "virtualenv"):
        left = operands(rest, ("--clear", "--seed", "--upgrade-deps", "-q"), ("--python", "-p"))
        if left is None:
            return None
        project = _project(sources, folder, manager, "")
        venv = join(folder, left[0] if left else ".venv")
        project.path.insert(0, venv + "/bin" if venv.startswith("/") else in_work(venv, "bin"))
        project.portable.append(exactly(venv))
        return project
    if re.fullmatch(r"pip[\d.]*", program):
        if rest[:1] == ["sync"]:
            rest = ["install", *(word if word.startswith("-") else f"-r{word}" for word in rest[1:])]
        if rest[:1] != ["install"] or not sources.add_arguments(folder, rest[1:]):
            return None
    elif manager != "pip" and operands(rest, _SYNC_SWITCHES, _SYNC_OPTIONS) in (["sync"], ["install"]):
        above = [each for each in ancestry(folder) if tree.has(each, "pyproject.toml")] or [folder]
        folder = next((each for each in above if above[0] in members(tree, each)), above[0])
        sources.add_project(folder, f"{manager}.lock")
        if "--no-root" in rest or "--no-install-project" in rest:
            sources.built = [each for each in sources.built if each != folder]
    else:
        return None
    # A bare `pip` is whichever the written commands put first on PATH.
    pip = f"{words[0]} install" if home and words[0].endswith("/pip") else "python -m pip install"
    return _project(sources, folder, manager, "", pip)


def _manager(tree: Tree, folder: str) -> str:
    tool = table(tree.toml(folder, "pyproject.toml"), "tool")
    for name in ("uv", "poetry"):
        if tree.has(folder, f"{name}.lock") and tree.has(folder, "pyproject.toml"):
            return name
    if {"dependencies", "dev-dependencies", "group"} & set(table(tool, "poetry")):
        return "poetry"
    only_uv = {"sources", "workspace", "index", "dev-dependencies", "package", "override-dependencies"}
    return "uv" if only_uv & set(table(tool, "uv")) else "pip"


def _project(sources: Sources, folder: str, manager: str, evidence: str, pip: str = _PIP) -> Project:
    tree = sources.tree
    project = Project(
        folder,
        manager,
        evidence,
        inputs=[
            *sources.inputs,
            *tree.inherited(folder, ".python-version", *_SETTINGS[manager], *VERSION_FILES),
        ],
        portable=[exactly(join(folder, ".venv")), "*.egg-info", *sources.generated],
        path=[in_work(folder, ".venv/bin")],
        env=dict(_ENV[manager]),
        tools=list(filter(None, ["python3", pinned(tree, folder)])),
    )
    if sources.built:
        install = "uv pip install --reinstall" if manager == "uv" else pip
        targets = (f"-e {shlex.quote(_local(each, folder))}" for each in sources.built)
        project.rebuild = [f"{install} --no-deps {' '.join(targets)}"]
    if manager != "pip":
        home = f"~/.local/{manager}"
        packages = "poetry poetry-plugin-export" if manager == "poetry" else "uv"
        project.bootstrap = either(
            f"command -v {manager} >/dev/null",
            f"{{ python3 -m venv {home} && {home}/bin/pip install -q {packages} &&\n"
            f"    mkdir -p ~/.local/bin && ln -s ../{manager}/bin/{manager} ~/.local/bin/; }}",
        )
        project.path.append(TOOLS_PATH)
        project.tools.append(manager)
    return project


def _local(path: str, folder: str) -> str:
    place = relative(path, folder)
    return place if place.split("/")[0] in (".", "..") else f"./{place}"


def _flags(flag: str, values: Sequence[str]) -> str:
    return "".join(f" {flag} {shlex.quote(value)}" for value in values)


def _add_tests(project: Project, needs: testing.Needs, install: str) -> None:
    if needs.elsewhere:
        project.steps.append(f"{install} {shlex.join(needs.elsewhere)}")
    if needs.lacks_pytest:
        project.steps.append(either("[ -x .venv/bin/pytest ]", f"{install} pytest"))
    project.inputs += needs.inputs
    project.checks = needs.checks


def _through_pip(*steps: str) -> str:
    """For when the manager fails where pip would not: behind a mirror that only pip is set up for, say."""
    return "{ " + " &&\n    ".join(steps) + "; }"


def _uv(tree: Tree, folder: str) -> Project:
    locked = tree.has(folder, "uv.lock")
    sources = Sources(tree)
    sources.add_project(folder, "uv.lock")
    needs = testing.Needs(tree, folder, members(tree, folder), locked=True)
    sources.add_arguments(folder, needs.elsewhere)
    uv = table(tree.toml(folder, "pyproject.toml"), "tool", "uv")
    groups = [each for each in needs.groups if each not in (strings(uv, "default-groups") or ["dev"])]
    flags = " --frozen" * locked + " --all-packages" * ("workspace" in uv)
    flags += _flags("--group", groups) + _flags("--extra", needs.extras)
    project = _project(sources, folder, "uv", "uv.lock" if locked else "pyproject.toml")
    if locked:
        venv = '"$(uv python find --system || echo python3)" -m venv --clear .venv'
        export = f"uv export --no-hashes{flags} >~/locked.txt"
        project.steps = [either(f"uv sync{flags}", _through_pip(venv, export, _EXPORTED))]
    else:
        project.steps = [discard("uv.lock"), f"uv sync{flags}"]
    _add_tests(project, needs, "uv pip install")
    if needs.elsewhere and installable(tree, folder):
        project.steps.append(_editable_again(tree, folder, "uv pip install"))
    return project


def _poetry(tree: Tree, folder: str) -> Project:
    locked = tree.has(folder, "poetry.lock")
    sources = Sources(tree)
    sources.add_project(folder, "poetry.lock")
    needs = testing.Needs(tree, folder, locked=True)
    sources.add_arguments(folder, needs.elsewhere)
    flags = _flags("--with", needs.groups) + _flags("--extras", needs.extras)
    install = f"poetry install --no-interaction --compile{flags}"
    project = _project(sources, folder, "poetry", "poetry.lock" if locked else "pyproject.toml")
    if locked:
        export = f"poetry export --without-hashes{flags} >~/locked.txt"
        install = either(install, _through_pip(export, _EXPORTED, "poetry install --only-root"))
    project.steps = [*([] if locked else [discard("poetry.lock")]), *make_venv(tree, folder), install]
    _add_tests(project, needs, _PIP)
    if needs.elsewhere:
        project.steps.append("poetry install --only-root")
    return project


def _pip(tree: Tree, folder: str) -> Project:
    needs = testing.Needs(tree, folder)
    package = installable(tree, folder)
    files = [*needs.files, *needs.later]
    sources = Sources(tree)
    sources.inputs += tree.present(folder, *_PACKAGING)
    sources.add_arguments(folder, [*["-e."] * package, *(f"-r{name}" for name in files), *needs.elsewhere])
    if needs.groups:
        sources.add_groups(folder)
    manifest = [name for name in _PACKAGING if tree.has(folder, name) and (package or needs.groups)]
    project = _project(sources, folder, "pip", ", ".join([*manifest[:1], *files]))

    # One command for each file, since pip wants hashes for all or for none.
    project.steps = [*make_venv(tree, folder), *(f"{_PIP} -r {shlex.quote(name)}" for name in needs.files)]
    if package:
        project.steps.append(_editable(tree, folder, needs.extras))
    if needs.groups:
        project.steps += [f"{_PIP} -q 'pip>=25.1'", _PIP + _flags("--group", needs.groups)]
    _add_tests(project, needs, _PIP)
    # These come late, so that a tool for developers that cannot be installed does not cost the tests theirs.
    for name in needs.later:
        step = f"{_PIP} -r {shlex.quote(name)}"
        project.steps.append(
            either(step, f"{{ {_PIP} pytest; false; }}") if needs.pytest_comes_later else step
        )
    if package and (needs.groups or needs.elsewhere or needs.later):
        project.steps.append(_editable_again(tree, folder, _PIP))
    return project


def _editable(tree: Tree, folder: str, extras: Sequence[str]) -> str:
    step = f"{_PIP} -e " + shlex.quote(f".[{','.join(extras)}]" if extras else ".")
    if not _maybe_application(tree, folder):
        return step
    project = table(tree.toml(folder, "pyproject.toml"), "project")
    wanted = strings(project, "dependencies")
    wanted += [each for extra in extras for each in strings(project, "optional-dependencies", extra)]
    return either(step, f"{_PIP} {shlex.join(wanted)}" if wanted else "true")


def _editable_again(tree: Tree, folder: str, install: str) -> str:
    """What is installed after the project can put a release of it in its place, for checks to test."""
    step = f"{install} -q --no-deps -e ."
    return either(step, "true") if _maybe_application(tree, folder) else step


def _maybe_application(tree: Tree, folder: str) -> bool:
    """One often lists its dependencies in pyproject.toml without being a package."""
    pyproject = tree.toml(folder, "pyproject.toml")
    return "project" in pyproject and "build-system" not in pyproject and not tree.has(folder, "setup.py")
