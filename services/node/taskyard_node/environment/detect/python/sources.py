"""What an install of Python packages takes from the repository, and what it builds from it."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from taskyard_node.environment.detect.tree import WHOLE_TREE, Tree, matching
from taskyard_node.environment.detect.values import Table, get, items, string, strings, table
from taskyard_node.environment.source.paths import inside, join
from taskyard_node.environment.source.patterns import exactly

# Backends whose editable installs only point at the source, unless they are given a hook.
_PLAIN_BACKENDS = ("setuptools", "hatchling", "flit_core", "flit", "poetry", "pdm", "uv_build")
# What makes setuptools compile, generate or copy.
_SETUPTOOLS_BUILDS = re.compile(
    r"ext[-_]modules|Extension|cythonize|mypycify|cffi_modules|rust_extensions|cmdclass|skbuild"
    r"|data[-_]files|script-files"
    r"|(?<![\w.-])scripts['\"]?\s*[=:]|subprocess|os\.system|(?<!stderr)(?<!stdout)\.write(_text)?\("
)
_SWITCHES = re.findall(
    r"\S+",
    """-q -qq --quiet -v --verbose -U --upgrade --no-deps --pre --no-cache-dir --no-cache --no-index --user
    --require-hashes --no-build-isolation --prefer-binary --force-reinstall --disable-pip-version-check
    --no-input --compile --no-compile --compile-bytecode --break-system-packages --system --use-pep517
    --no-warn-script-location --all-extras""",
)
_OPTIONS = re.findall(
    r"\S+",
    """-i --index-url --extra-index-url --trusted-host --only-binary --no-binary --upgrade-strategy --timeout
    --retries --progress-bar --hash --extra --python --use-feature""",
)
_SHORT = {"--requirement": "-r", "--constraint": "-c", "--editable": "-e", "--find-links": "-f"}


def installable(tree: Tree, folder: str) -> bool:
    """Whether the folder is a package. Its files may also hold nothing but tools' settings."""
    pyproject = tree.toml(folder, "pyproject.toml")
    # One that cannot be read goes to pip, which says what is wrong with it.
    broken = not pyproject and re.search(
        r"(?m)^\[(project|build-system)", tree.text(folder, "pyproject.toml")
    )
    return bool(
        broken
        or "project" in pyproject
        or get(pyproject, "tool", "poetry", "name")
        or get(tree.ini(folder, "setup.cfg"), "metadata", "name")
        or re.search(r"setuptools|distutils|skbuild", tree.text(folder, "setup.py"))
    )


def members(tree: Tree, folder: str) -> list[str]:
    workspace = table(tree.toml(folder, "pyproject.toml"), "tool", "uv", "workspace")
    globs = [*strings(workspace, "members"), *(f"!{glob}" for glob in strings(workspace, "exclude"))]
    return matching(tree.holding("pyproject.toml"), folder, globs) if globs else []


def poetry_groups(pyproject: Table) -> dict[str, Table]:
    poetry = table(pyproject, "tool", "poetry")
    groups = {name: table(each, "dependencies") for name, each in table(poetry, "group").items()}
    if old := table(poetry, "dev-dependencies"):
        groups["dev"] = old | groups.get("dev", {})
    return groups


class Sources:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.inputs: list[str] = []
        #: The folders of editable packages that are built from their source all the same.
        self.built: list[str] = []
        #: Patterns for the version files that a build writes.
        self.generated: list[str] = []
        self._seen: set[tuple[str, str]] = set()

    def add_project(self, folder: str, lock: str) -> None:
        self.inputs += self.tree.inputs(folder, "pyproject.toml", lock)
        for each in [folder, *members(self.tree, folder)]:
            self._add_editable(each)
            self.add_groups(each)

    def add_groups(self, folder: str) -> None:
        pyproject = self.tree.toml(folder, "pyproject.toml")
        self.inputs += self.tree.inputs(folder, "pyproject.toml")
        for group in table(pyproject, "dependency-groups").values():
            for requirement in strings(group):
                self._add_requirement(folder, requirement)

    def add_arguments(self, folder: str, words: Sequence[str], base: str | None = None) -> bool:
        """Follows `pip install`'s arguments, or a line of a file in `base`. False if one is unknown."""
        known = True
        rest = iter(words)
        for word in rest:
            if not word.startswith("-"):
                self._add_requirement(folder, word)
                continue
            flag, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
            flag = _SHORT.get(flag, flag)
            if word in _SWITCHES:
                continue
            if flag not in ("-r", "-c", "-e", "-f", "--group", *_OPTIONS):
                known = False
                continue
            value = value or next(rest, "")
            remote = "://" in value and not value.startswith("file:")
            if flag == "--group":
                self.add_groups(posixpath.dirname(join(folder, value.rpartition(":")[0] or "pyproject.toml")))
            elif flag in _OPTIONS or remote:
                continue
            elif flag == "-e":
                self._add_editable(join(folder, _path(value)))
            elif flag == "-f":
                for start in dict.fromkeys([folder, folder if base is None else base]):
                    self.inputs += self.tree.inputs(start, _path(value))
            else:
                self._add_file(folder, join(folder if base is None else base, value))
        return known

    def _add_file(self, folder: str, path: str) -> None:
        if path.endswith("pyproject.toml"):
            self._add_editable(posixpath.dirname(path))
        elif len(self._seen) > 500:
            self.inputs.append(WHOLE_TREE)
        elif self._first("file", path):
            self.inputs += self.tree.inputs("", path)
            for line in self.tree.text("", path).replace("\\\n", " ").splitlines():
                line = re.sub(r"(^|\s)#.*", "", line).strip()
                if not line.startswith("-"):
                    self._add_requirement(folder, line.partition(" --")[0])
                    continue
                try:
                    self.add_arguments(folder, shlex.split(line), posixpath.dirname(path))
                except ValueError:
                    continue

    def _add_requirement(self, folder: str, requirement: str) -> None:
        """One that names a folder or an archive is copied, so all of it is an input."""
        target = re.sub(r"^[\w.-]+\s*(\[.*\])?\s*@\s*", "", requirement.partition(";")[0].strip())
        local = target.startswith((".", "file:", "{root:uri}")) or (
            "://" not in target and re.search(r"/|\.(whl|zip|tar\.gz|tgz)$", target)
        )
        if local:
            self.inputs += self.tree.inputs(folder, _path(target))

    def _add_editable(self, folder: str) -> None:
        if not inside(folder) or not self._first("package", folder):
            return
        tree = self.tree
        pyproject = tree.toml(folder, "pyproject.toml")
        tool = table(pyproject, "tool")
        hatch = table(tool, "hatch") | tree.toml(folder, "hatch.toml")
        self.inputs += tree.inputs(folder, "pyproject.toml")
        self.inputs += tree.present(folder, "setup.py", "setup.cfg", "hatch.toml")
        self.inputs += tree.inputs(folder, *_metadata_files(tree, folder, hatch))
        if _builds(tree, folder, hatch):
            self.built.append(folder)
        written = [
            *(string(tool, "setuptools_scm", key) for key in ("write_to", "version_file")),
            string(hatch, "build", "hooks", "vcs", "version-file"),
            string(hatch, "build", "hooks", "version", "path"),
        ]
        self.generated += [exactly(join(folder, name)) for name in written if name]

        lists = [
            get(pyproject, "project", "dependencies"),
            *table(pyproject, "project", "optional-dependencies").values(),
        ]
        for requirement in (each for group in lists for each in strings(group)):
            self._add_requirement(folder, requirement)
        tables = [
            table(tool, "uv", "sources"),
            table(tool, "poetry", "dependencies"),
            *poetry_groups(pyproject).values(),
        ]
        for source in (each for group in tables for value in group.values() for each in items(value)):
            path = string(source, "path") or string(source, "file")
            if path and (get(source, "editable") or get(source, "develop")):
                self._add_editable(join(folder, path))
            elif path:
                self.inputs += tree.inputs(folder, path)
        for place in strings(tool, "uv", "find-links"):
            self._add_requirement(folder, place if ":" in place else f"./{place}")

    def _first(self, kind: str, path: str) -> bool:
        new = (kind, path) not in self._seen
        self._seen.add((kind, path))
        return new


def _path(target: str) -> str:
    path = re.sub(r"^(file:(//)?(/?\$\{\w+\}/?)?|\{root:uri\}/?)|\[.*\]$|#.*", "", target)
    return path or "."


def _builds(tree: Tree, folder: str, hatch: Table) -> bool:
    pyproject = tree.toml(folder, "pyproject.toml")
    tool = table(pyproject, "tool")
    backend = string(pyproject, "build-system", "build-backend") or "setuptools"
    wheel = [table(hatch, "build"), table(hatch, "build", "targets", "wheel")]
    setuptools = " ".join(
        [*table(tool, "setuptools"), *(f"{key}=" for key in table(tree.ini(folder, "setup.cfg"), "options"))]
    )
    return bool(
        re.split("[.:]", backend)[0] not in _PLAIN_BACKENDS
        or get(pyproject, "build-system", "backend-path")
        or any(set(table(each, "hooks")) - {"vcs", "version"} for each in wheel)
        or any({"force-include", "shared-data", "shared-scripts"} & set(each) for each in wheel)
        or get(tool, "poetry", "build")
        or get(tool, "pdm", "build", "custom-hook")
        or tree.has(folder, "pdm_build.py")
        or "setuptools-rust" in tool
        or _SETUPTOOLS_BUILDS.search(f"{setuptools} {tree.text(folder, 'setup.py')}")
    )


def _metadata_files(tree: Tree, folder: str, hatch: Table) -> list[str]:
    """The files that a package's version and dependencies are read from."""
    pyproject = tree.toml(folder, "pyproject.toml")
    tool = table(pyproject, "tool")
    dynamic = table(tool, "setuptools", "dynamic")
    fields = [get(dynamic, key) for key in ("version", "dependencies", "entry-points")]
    fields += table(dynamic, "optional-dependencies").values()
    files = [name for each in fields for name in strings(each, "file")]
    files += [string(hatch, "version", "path"), string(tool, "pdm", "version", "path")]
    for hook in table(hatch, "metadata", "hooks").items():
        if hook[0] == "custom":
            files.append(string(hook[1], "path") or "hatch_build.py")
        files += strings(hook[1], "files")

    modules = [string(dynamic, "version", "attr").rpartition(".")[0]]
    if "flit" in string(pyproject, "build-system", "build-backend") and "version" in strings(
        pyproject, "project", "dynamic"
    ):
        modules.append(
            string(tool, "flit", "module", "name") or string(pyproject, "project", "name").replace("-", "_")
        )
    config = tree.ini(folder, "setup.cfg")
    values = [string(config, "metadata", "version"), *table(config, "options").values()]
    for value in [*values, *table(config, "options.extras_require").values()]:
        kind, _, names = value.strip().partition(":")
        files += names.replace(",", " ").split() if kind == "file" else []
        modules += [names.strip().rpartition(".")[0]] if kind == "attr" else []

    # setup.py is a program, so the best guess is the files and modules that it names.
    script = tree.text(folder, "setup.py")
    joined = re.sub(r"""["']\s*[,/]\s*["']""", "/", script)
    named = re.findall(
        r"""["']([\w./-]+\.(?:py|txt|in|cfg|json|toml)|[\w./-]*VERSION)["']""", script + joined
    )
    files += [name for name in named if not re.search("(?i)readme|change|history|licen|setup.py", name)]
    imported = re.findall(r"(?m)^\s*(?:from|import)\s+([\w.]+)", script)
    for module in filter(None, [*modules, *imported]):
        stem = module.replace(".", "/")
        places = [f"{top}{stem}{end}" for top in ("", "src/") for end in (".py", "/__init__.py")]
        files += [name for name in places if tree.has(folder, name)] or (places if module in modules else [])
    return [name for name in files if name]
