"""The parts of Python's manifests and lock files that the checks consist of."""

import ast
import io
import re
import zipfile
from collections.abc import Iterator
from posixpath import basename
from typing import Any

from taskyard_node.verification.check_files.change import encode
from taskyard_node.verification.check_files.conventions import PYTHON_TOOLS
from taskyard_node.verification.check_files.manifests import documents
from taskyard_node.verification.check_files.manifests.dependencies import (
    EVERY_PACKAGE,
    Dependencies,
    Ecosystem,
)
from taskyard_node.verification.check_files.manifests.documents import (
    INI,
    TOML,
    Document,
    get,
    keys,
    put_back,
)

_LOCK = re.compile(r"(uv|poetry|pdm)\.lock|pylock(\..+)?\.toml|Pipfile\.lock")
_REQUIREMENTS = re.compile(r"(.*/)?([^/]*(requirements|constraints)[^/]*|requirements/[^/]+)\.(txt|in)")
_CHECKERS = re.compile(
    r"(tool:)?(pytest.*|coverage.*|ruff|mypy.*|(based)?pyright|ty|pyrefly|tox.*|testenv.*|nox|black|isort|pylint.*"
    r"|flake8|pycodestyle|pydocstyle|bandit|codespell|importlinter.*|poe|taskipy|nosetests|aliases|behave|vulture)"
)
_PLUGINS = ("pytest11", "flake8.extension", "flake8.report", "hypothesis", "tox")
_RUNNING = keys("""
    tool.hatch.envs tool.pdm.scripts tool.rye.scripts tool.pixi.tasks tool.uv.default-groups
    tool.hatch.build.hooks.custom tool.hatch.build.targets.wheel.hooks.custom tool.setuptools.cmdclass
    tool.hatch.build.targets.wheel.shared-scripts tool.setuptools.script-files tool.poetry.build scripts
""")
_DEPENDENCIES = keys("""
    project.dependencies project.optional-dependencies dependency-groups tool.uv tool.poetry.dependencies
    tool.poetry.dev-dependencies tool.poetry.group tool.poetry.source tool.pdm.dev-dependencies
    tool.pdm.resolution tool.pdm.source packages dev-packages source
""")
_PLACES = ("path", "git", "url", "file", "directory", "editable", "workspace", "vcs", "archive")
_SELF_LOADING = re.compile(
    rf"pytest11|flake8\.extension|\.pth\b|^\s*({PYTHON_TOOLS.pattern})\s*=\s*[\w.]+:", re.M
)


def _owns(path: str) -> bool:
    name = basename(path)
    is_manifest = name in ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile") or name.endswith(".whl")
    return is_manifest or bool(_LOCK.fullmatch(name) or _REQUIREMENTS.fullmatch(path))


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _read(path: str, text: str, found: Dependencies) -> None:
    name = basename(path)
    if name in ("pyproject.toml", "Pipfile"):
        _read_manifest(TOML.load(text), found)
    elif name == "Pipfile.lock":
        lock = documents.JSON.load(text)
        for package, spec in {**lock.get("default", {}), **lock.get("develop", {})}.items():
            found.locked.add(_read_table_entry(package, spec, found))
    elif _LOCK.fullmatch(name):
        lock = TOML.load(text)
        for package in lock.get("package") or lock.get("packages") or ():
            _read_locked(package, found)
    elif name == "setup.cfg":
        config = INI.load(text)
        _read_list((get(config, "options", "install_requires") or "").splitlines(), "", found)
        for group, lines in config.get("options.extras_require", {}).items():
            _read_list(lines.splitlines(), group, found)
    elif name == "setup.py":
        for line in re.findall(r"""["']([\w.-]+ *@ *\w[^"']*:[^"']*)""", text):
            _read_requirement(line, found)
    elif _REQUIREMENTS.fullmatch(path):
        group = path if re.search("test|dev|lint|ci", name) else ""
        _read_list(text.replace("\\\n", " ").splitlines(), group, found)


def _read_manifest(manifest: Document, found: Dependencies) -> None:
    uv, poetry = get(manifest, "tool", "uv") or {}, get(manifest, "tool", "poetry") or {}
    _read_list(get(manifest, "project", "dependencies") or [], "", found)
    _read_list(uv.get("dev-dependencies", []), "dev", found)
    for key in keys("project.optional-dependencies dependency-groups tool.pdm.dev-dependencies"):
        for group, lines in (get(manifest, *key) or {}).items():
            _read_list(lines, group, found)
    for line in (*uv.get("override-dependencies", ()), *uv.get("constraint-dependencies", ())):
        found.overridden.add(_read_requirement(line, found))
    for package, spec in uv.get("sources", {}).items():
        found.overridden.add(_read_table_entry(package, spec, found))
    tables = {group: table.get("dependencies", {}) for group, table in poetry.get("group", {}).items()}
    tables["dev-dependencies"] = poetry.get("dev-dependencies") or manifest.get("dev-packages", {})
    for group, table in tables.items():
        found.development |= {(group, _read_table_entry(name, spec, found)) for name, spec in table.items()}
    table = poetry.get("dependencies") or manifest.get("packages", {})
    found.runtime |= {_read_table_entry(name, spec, found) for name, spec in table.items()}
    found.versions |= set(map(str, table.items()))
    indexes = [*uv.get("index", ()), *poetry.get("source", ()), *manifest.get("source", ())]
    for place in (*uv.get("find-links", ()), uv.get("index-url"), *(each.get("url") for each in indexes)):
        _read_index(place, found)


def _read_list(lines: list[Any], group: str, found: Dependencies) -> None:
    names = {_read_requirement(line, found) for line in lines if isinstance(line, str)} - {""}
    if group:
        found.development |= {(group, name) for name in names}
    else:
        found.runtime |= names
        found.versions |= set(map(str, lines))


def _read_requirement(line: str, found: Dependencies) -> str:
    line = re.sub(r"(^|\s)#.*|\s--hash\S+", "", line).strip()
    if option := re.match(r"(-[fi]|--find-links|--(?:extra-)?index-url)[ =]*(\S+)", line):
        _read_index(option[2], found)
        return ""
    if included := re.match(r"(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", line):
        if not _REQUIREMENTS.fullmatch(included[1]) and not re.fullmatch(
            r"(base|common|prod\w*)\.\w+", included[1]
        ):
            found.origins.add((EVERY_PACKAGE, line))  # Its lines are not read here.
        return ""
    line = re.sub(r"^(-e|--editable)[ =]*", "", line)
    if named := re.match(r"(\w[\w.-]*)\s*(?:\[.*?\])?\s*(?:@\s*(\S+)|[<>=!~;(]|$)", line):
        name, place = _normal(named[1]), named[2]
        if named[1].endswith((".whl", ".tar.gz", ".zip")):
            name, place = _distribution(line), line
    elif line and not line.startswith("-"):
        name, place = _distribution(line.rpartition("#egg=")[2]), line
    else:
        return ""
    if place and name:
        found.origins.add((name, place))
    return name


def _distribution(place: str) -> str:
    """The name that a folder, an archive or a repository suggests."""
    return _normal(re.split(r"-\d|\.git\b|[@\[#]", basename(place.rstrip("/")))[0].strip("."))


def _read_index(place: str | None, found: Dependencies) -> None:
    if place and not place.startswith(("https://", "http://")):
        found.origins.add((EVERY_PACKAGE, place))


def _read_table_entry(package: str, spec: Any, found: Dependencies) -> str:
    for each in spec if isinstance(spec, list) else [spec]:
        if isinstance(each, dict):
            found.origins |= {(_normal(package), str(each[key])) for key in _PLACES if key in each}
    return _normal(package)


def _read_locked(package: Document, found: Dependencies) -> None:
    name, source = _normal(package["name"]), package.get("source", {})
    if "." in (source.get("editable"), source.get("virtual")):
        return  # The project itself.
    found.locked.add(name)
    if source.get("type") != "legacy":  # Poetry's word for another index.
        _read_table_entry(name, [package, source], found)
    if not source.get("registry", "http").startswith("http"):
        found.origins.add((name, source["registry"]))
    for file in (*package.get("wheels", ()), *filter(None, [package.get("sdist")])):
        place = file.get("url") or file.get("path") or ""
        if place and not (place.startswith("http") and _normal(basename(place)).startswith(f"{name}-")):
            found.origins.add((name, place))


def _restore(path: str, old: str | None, new: str | None, tampered: bool) -> str | None:
    def edit_manifest(before: Document, after: Document) -> None:
        put_back(before, after, [*_manifest_parts(before), *_manifest_parts(after)])
        put_back(before, after, _DEPENDENCIES if tampered else [])

    def edit_config(before: Document, after: Document) -> None:
        put_back(before, after, [*_config_parts(before), *_config_parts(after)])
        if tampered:
            put_back(before, after, [("options", "install_requires"), ("options.extras_require",)])

    name = basename(path)
    if name in ("pyproject.toml", "Pipfile"):
        return documents.restore(TOML, old, new, edit_manifest)
    if name == "setup.cfg":
        return documents.restore(INI, old, new, edit_config)
    if name == "setup.py":
        return old if tampered or _setup_code(old) != _setup_code(new) else new
    if name.endswith(".whl"):
        return old if new is not None and _loads_itself(new) else new
    return old if tampered else new


def _manifest_parts(manifest: Document) -> Iterator[documents.Key]:
    yield from _RUNNING
    yield from (("tool", name) for name in manifest.get("tool", ()) if _CHECKERS.fullmatch(name))
    for table in keys("project.entry-points tool.poetry.plugins"):
        yield from ((*table, group) for group in _PLUGINS)
    for table in keys("project.scripts project.gui-scripts tool.poetry.scripts"):
        yield from ((*table, name) for name in get(manifest, *table) or () if PYTHON_TOOLS.fullmatch(name))
    if PYTHON_TOOLS.fullmatch(_normal(get(manifest, "project", "name") or "")):
        yield ("project", "name")
    if get(manifest, "build-system", "backend-path"):
        yield ("build-system",)
    if "entry-points" in (get(manifest, "project", "dynamic") or ()):
        yield from keys("project.dynamic tool.setuptools.dynamic.entry-points")


def _config_parts(config: Document) -> Iterator[documents.Key]:
    yield from ((section,) for section in config if _CHECKERS.fullmatch(section))
    yield from keys("options.cmdclass options.scripts options.entry_points")
    for group, lines in config.get("options.entry_points", {}).items():
        if group in _PLUGINS or _SELF_LOADING.search(lines):
            yield ("options.entry_points", group)


def _setup_code(text: str | None) -> list[str]:
    """What a setup.py does at installation, beyond describing its package."""
    code: list[str] = []
    for node in ast.parse(encode(text or "")).body:
        match node:
            case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                parts: list[ast.AST] = [] if re.search("setuptools|Constant", ast.dump(node)) else [node]
            case ast.Assign(targets=[ast.Name()], value=value):
                parts = [] if _is_data(value) else [node]
            case ast.Expr(ast.Call(ast.Name("setup") | ast.Attribute(attr="setup"), [], options)):
                runs = ("cmdclass", "scripts", "test_suite", None)
                parts = [each for each in options if each.arg in runs or not _is_data(each.value)]
            case _:
                parts = [node]
        code += map(ast.dump, parts)
    return code


def _is_data(value: ast.AST) -> bool:
    for node in ast.walk(value):
        if isinstance(node, ast.Call) and not re.search(
            r"find_\w*packages$|Extension$", ast.unparse(node.func)
        ):
            return False
        if isinstance(node, ast.Constant) and _SELF_LOADING.search(str(node.value)):
            return False
        if isinstance(node, ast.keyword) and node.arg in _PLUGINS:
            return False
    return True


def _loads_itself(wheel: str) -> bool:
    try:
        with zipfile.ZipFile(io.BytesIO(encode(wheel))) as archive:
            for name in archive.namelist():
                top = re.split(r"[/.]", name)[0]
                if name.endswith(".pth") or top == "sitecustomize" or PYTHON_TOOLS.fullmatch(top):
                    return True
                if name.endswith(".dist-info/entry_points.txt"):
                    with archive.open(name) as file:
                        if _SELF_LOADING.search(file.read(1 << 20).decode()):
                            return True
    except Exception:  # zipfile lets its decompressors' errors through.
        return True
    return False


PYTHON = Ecosystem(_owns, "pyproject.toml", _read, PYTHON_TOOLS.fullmatch, _restore)
