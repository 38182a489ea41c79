"""Where a Python project says what its tests need."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from taskyard_node.environment.detect.python.sources import poetry_groups
from taskyard_node.environment.detect.tree import Tree, may_be_project
from taskyard_node.environment.detect.values import Table, items, string, strings, table
from taskyard_node.environment.source.paths import join, relative, under

_PYTEST_FILES = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    "conftest.py",
    "tests/conftest.py",
    "test/conftest.py",
)
_TASK_FILES = ("Justfile", "justfile", "Makefile")
MANIFESTS = [
    *_TASK_FILES,
    *("*requirements*.txt", "*requirements*.in", "**/requirements/*.txt", "**/requirements/*.in"),
    *(
        "tox.ini",
        "tox.toml",
        "pytest.ini",
        ".pytest.ini",
        "pytest.toml",
        "conftest.py",
        "test_*.py",
        "*_test.py",
    ),
]

_MAIN = ("", "base", "common", "main", "default")
_TEST = ("test", "tests", "testing", "pytest", "unittest", "unit-tests")
_DEV = ("dev", "develop", "development", "devel", "local")
_PYTEST = re.compile(r"(?im)^\s*pytest\b")
_ALL_EXTRAS = re.compile(r"--all-extras\b.*\bpytest\b")
_SAMPLE = 3


def requirement_owners(tree: Tree) -> list[str]:
    folders = tree.holding(*(name for name in _requirement_names(_MAIN + _TEST + _DEV) if "/" not in name))
    listed = tree.holding(*(f"{role}.{end}" for role in _MAIN + _TEST + _DEV for end in ("txt", "in")))
    folders += [folder for folder in listed if posixpath.basename(folder) == "requirements"]
    return [re.sub(r"(^|/)requirements$", "", folder) for folder in folders]


def _requirement_names(roles: Iterable[str]) -> Iterator[str]:
    for role in roles:
        stems = [f"requirements{mark}{role}" for mark in "-_./"] + [
            f"{role}{mark}requirements" for mark in "-_"
        ]
        if role in ("test", "tests"):
            stems.append(f"{role}/requirements")
        stems += [f"requirements/{stem}" for stem in stems[:2]]
        for stem in stems if role else ["requirements", "requirements/requirements"]:
            yield from (f"{stem}.txt", f"{stem}.in")


def _requirement_files(tree: Tree, folder: str, roles: Iterable[str]) -> list[str]:
    found = [name for name in _requirement_names(roles) if tree.has(folder, name)]
    return [name for name in found if name.endswith(".txt") or f"{name[:-3]}.txt" not in found]


def _test_files(tree: Tree, folder: str, shallow: bool = False) -> list[str]:
    names = (name for name in tree.by_name if name.startswith("test_") or name.endswith("_test.py"))
    places = [(place, name) for name in names if name.endswith(".py") for place in tree.by_name[name]]
    start = len(folder) + 1 if folder else 0

    def own(place: str) -> bool:
        top = place[start:].partition("/")[0]
        return under(place, folder) and (top in ("", *_TEST) or (not shallow and may_be_project(top)))

    owned = {place for place in {place for place, _ in places} if own(place)}
    return sorted(f"{place}/{name}".lstrip("/") for place, name in places if place in owned)


def uses_pytest(tree: Tree, folder: str, shallow: bool = False) -> bool:
    if (
        tree.has(folder, *_PYTEST_FILES)
        or "pytest" in table(tree.toml(folder, "pyproject.toml"), "tool")
        or "tool:pytest" in tree.ini(folder, "setup.cfg")
        or "pytest" in tree.text(folder, "tox.ini")
    ):
        return True
    sample = _test_files(tree, folder, shallow)[:_SAMPLE]
    style = re.compile(r"(?m)^((import|from) pytest|(async )?def test|class Test\w*:)")
    return any(style.search(tree.text("", path)) for path in sample)


class Needs:
    """What to install besides the project. With `locked`, its manager's groups come before other files."""

    def __init__(self, tree: Tree, folder: str, members: Sequence[str] = (), locked: bool = False) -> None:
        self._tree, self._folder = tree, folder
        extras: dict[str, str] = {}
        groups: dict[str, str] = {}
        for each in [folder, *members]:
            for found, more in ((extras, _extras(tree, each)), (groups, _groups(tree, each))):
                found.update({name: f"{found.get(name, '')}\n{text}" for name, text in more.items()})
        runner = _runner(tree, folder)
        # uv refuses two of these at once, so none is added to its default.
        conflicts = items(tree.toml(folder, "pyproject.toml"), "tool", "uv", "conflicts")
        rivals = {string(one, key) for each in conflicts for one in items(each) for key in ("extra", "group")}
        self.extras = [name for name in extras if name.lower() in _TEST or name in runner["extras"]]
        self.groups = [name for name in groups if name.lower() in (*_TEST, "dev") or name in runner["groups"]]
        tests = _requirement_files(tree, folder, _TEST)
        dev = _requirement_files(tree, folder, _DEV)
        if not self.extras and not tests and not set(self.groups) - {"dev"}:
            self.extras = [name for name in extras if name.lower() in _DEV]
        if locked and any(_ALL_EXTRAS.search(tree.text(folder, name)) for name in _TASK_FILES):
            self.extras = list(extras)
        self.extras, self.groups = (
            [n for n in names if n not in rivals] for names in (self.extras, self.groups)
        )

        #: Requirements files, and those that the tests can do without.
        self.files = [] if locked else [*_requirement_files(tree, folder, _MAIN), *tests]
        self.later = [] if locked else dev
        chosen = [*(extras[name] for name in self.extras), *(groups[name] for name in self.groups)]
        chosen += strings(tree.toml(folder, "pyproject.toml"), "project", "dependencies")
        chosen += (tree.text(folder, name) for name in self.files)
        has_pytest = any(map(_PYTEST.search, chosen))
        self.pytest_comes_later = not has_pytest and any(
            _PYTEST.search(tree.text(folder, n)) for n in self.later
        )
        has_pytest |= self.pytest_comes_later
        for names, texts in ((self.groups, groups), (self.extras, extras)):
            if not has_pytest and (
                holders := [n for n in texts if _PYTEST.search(texts[n]) and n not in rivals]
            ):
                names.append(holders[0])
                has_pytest = True

        #: Arguments for pip, from places that only a test runner reads.
        self.elsewhere: list[str] = []
        if not has_pytest and locked and (tests or dev):
            self.elsewhere = [f"-r{name}" for name in tests or dev]
        elif not has_pytest and not tests:
            self.elsewhere = runner["requirements"]
        self.inputs = tree.present(folder, "tox.ini", "tox.toml", "hatch.toml") if self.elsewhere else []
        self._has_pytest = has_pytest or any(map(_PYTEST.search, self.elsewhere))

    @property
    def declared(self) -> bool:
        return bool(self.files or self.later or self.groups)

    @cached_property
    def lacks_pytest(self) -> bool:
        return not self._has_pytest and uses_pytest(self._tree, self._folder)

    @property
    def checks(self) -> list[str]:
        tree, folder = self._tree, self._folder
        if self._has_pytest or self.lacks_pytest:
            return ["pytest"]
        if tree.has(folder, "manage.py"):
            return ["python manage.py test"]
        if not (files := _test_files(tree, folder)):
            return []
        top = relative(posixpath.dirname(files[0]), folder).partition("/")[0]
        loose = top in _TEST and not tree.has(join(folder, top), "__init__.py")
        return [f"python -m unittest discover -s {top}" if loose else "python -m unittest"]


def _extras(tree: Tree, folder: str) -> dict[str, str]:
    """Each extra's requirements, one a line, as far as they can be read."""
    pyproject = tree.toml(folder, "pyproject.toml")
    found = {
        **table(pyproject, "tool", "setuptools", "dynamic", "optional-dependencies"),
        **table(tree.ini(folder, "setup.cfg"), "options.extras_require"),
        **table(pyproject, "tool", "poetry", "extras"),
        **table(pyproject, "project", "optional-dependencies"),
    }
    if "extras_require" in (script := tree.text(folder, "setup.py")):
        # pip only warns of an extra that is not there, so a guess is safe.
        names = re.findall(r"""["'](\w+)["']\]?\s*[:=]|\b(\w+)=""", script)
        found = {name: "" for pair in names for name in pair if name in _TEST + _DEV} | found
    return {
        name: "\n".join(strings(each)) for name, each in found.items() if re.fullmatch(r"\w[\w.-]*", name)
    }


def _groups(tree: Tree, folder: str) -> dict[str, str]:
    pyproject = tree.toml(folder, "pyproject.toml")
    found = {name: strings(each) for name, each in table(pyproject, "dependency-groups").items()}
    if old := strings(pyproject, "tool", "uv", "dev-dependencies"):
        found["dev"] = [*found.get("dev", []), *old]
    if not tree.has(folder, "uv.lock"):
        found |= {name: [*found.get(name, []), *each] for name, each in poetry_groups(pyproject).items()}
    return {name: "\n".join(each) for name, each in found.items() if re.fullmatch(r"\w[\w.-]*", name)}


def _runner(tree: Tree, folder: str) -> dict[str, list[str]]:
    """The extras, groups and requirements that tox, Hatch, PDM or setuptools would install for the tests."""
    tool = table(tree.toml(folder, "pyproject.toml"), "tool")
    tox = [
        table(tree.ini(folder, "tox.ini"), "testenv"),
        table(tree.toml(folder, "tox.toml") or table(tool, "tox"), "env_run_base"),
    ]
    envs = table(table(tool, "hatch") | tree.toml(folder, "hatch.toml"), "envs")
    hatch = [table(envs, name) for name in ("hatch-test", *_TEST) if name in envs] or [table(envs, "default")]

    def lines(tables: Iterable[Table], *keys: str) -> list[str]:
        found = (
            line
            for each in tables
            for key in keys
            for text in strings(each, key)
            for line in text.splitlines()
        )
        plain = (re.sub(r"(^|\s)#.*|\{(toxinidir|tox_root)\}/", "", line).strip() for line in found)
        # What is left out is for some of tox's environments only, or has a variable in it.
        return [line for line in plain if line and not re.search(r"^[\w!,.{} -]+:\s|[{}]", line)]

    def names(*keys: str) -> list[str]:
        return [name for line in lines([*tox, *hatch], *keys) for name in re.split(r"[\s,]+", line)]

    listed = re.search(r"tests_require\s*=\s*[\[(]((?:\s*([\"']).*?\2\s*,?)*)", tree.text(folder, "setup.py"))
    wanted = (
        lines(tox, "deps")
        or lines(hatch, "dependencies", "extra-dependencies")
        or lines([table(tool, "pdm", "dev-dependencies")], *_TEST, *_DEV)
        or lines([table(tree.ini(folder, "setup.cfg"), "options")], "tests_require")
        or [each for _, each in re.findall(r"([\"'])(.*?)\1", listed[1] if listed else "")]
    )
    arguments = [re.sub(r"^(-[rce])\s+", r"\1", line) for line in wanted]
    return {
        "extras": names("extras", "features"),
        "groups": names("dependency_groups", "dependency-groups"),
        # The project itself is installed already, and editable.
        "requirements": [each for each in arguments if re.match(r"\w|-[rce]", each)],
    }
