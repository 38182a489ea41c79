"""The parts of JavaScript's manifests, lock files and patches that the checks consist of."""

import re
from collections.abc import Iterator
from posixpath import basename
from typing import Any
from urllib.parse import unquote

from taskyard_node.verification.check_files.manifests import documents
from taskyard_node.verification.check_files.manifests.dependencies import Dependencies, Ecosystem
from taskyard_node.verification.check_files.manifests.documents import (
    JSON,
    YAML,
    Document,
    get,
    keys,
    put_back,
)

_TOOLS = re.compile(
    r"_?mocha|jest(-(cli|circus|runner|runtime|config))?|@(jest|vitest|playwright)/.*|vitest|ava|tape?|uvu|borp"
    r"|jasmine(-core)?|karma|qunit|cypress|playwright|chai|expect|should|sinon|supertest|nyc|c8|eslint|xo|standard"
    r"|prettier|oxlint|(@biomejs/)?biome|typescript|tsc|tsx|tsd|ts-node|ts-jest|babel-jest|cross-env"
    r"|node|npm|npx|pnpm|yarn|bun|sh|bash|env|make"
)
_NPM_LOCKS = ("package-lock.json", "npm-shrinkwrap.json")
_FILES = re.compile(
    r"(.*/)?(package(-lock)?\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-(lock|workspace)\.yaml|bun\.lock"
    r"|deno\.json|vite\.config\.[cm]?[jt]s|patches/[^/]+\.patch)"
)
_RUNNING = keys("""
    scripts config wireit jest mocha ava tap nyc c8 vitest jasmine eslintConfig eslintIgnore prettier xo
    standard stylelint tsd babel nx
    tasks test lint fmt compilerOptions scriptShell nodeOptions pnpmfile ignoreScripts
""")
_OVERRIDES = keys("overrides resolutions pnpm.overrides catalog catalogs")
_PATCHES = keys("patchedDependencies pnpm.patchedDependencies")
_RUNTIME = keys("dependencies optionalDependencies peerDependencies")
_NAME = r"(?:@[\w.-]+/)?[\w.-]+"


def _read(path: str, text: str, found: Dependencies) -> None:
    name = basename(path)
    if name in ("package.json", "pnpm-workspace.yaml"):
        _read_manifest((JSON if name == "package.json" else YAML).load(text), found)
    elif name in _NPM_LOCKS:
        _read_npm_lock(JSON.load(text), found)
    elif name == "yarn.lock":
        for package, body in re.findall(rf'^"?({_NAME})@.*:\r?\n((?:[ \t]+.*\n?)*)', text, re.M):
            for place in re.findall(r'^  (?:resolved|resolution:) "?([^"\s]+)', body, re.M):
                _read_locked(package, place.removeprefix(f"{package}@"), found)
    elif name == "bun.lock":
        for key, place in re.findall(r'^\s*"([^"]+)": \["([^"]+@[^"]*)"', text, re.M):
            package = re.findall(_NAME, key)[-1]
            _read_locked(package, place.removeprefix(f"{package}@"), found)
    elif name == "pnpm-lock.yaml":
        _read_pnpm_lock(text, found)
    elif name.endswith(".patch") and "node_modules/" in text:  # patch-package's. pnpm's are in the manifest.
        for package in set(re.findall(rf"^\+\+\+ .*node_modules/({_NAME})", text, re.M)):
            found.overridden.add(package)
            found.origins.add((package, text))
    elif name.endswith(".patch") and "@" in name:
        found.origins.add((name.rpartition("@")[0].replace("__", "/"), text))


def _read_manifest(manifest: Document, found: Dependencies) -> None:
    development = manifest.get("devDependencies", {})
    runtime = {name: spec for key in _RUNTIME for name, spec in (get(manifest, *key) or {}).items()}
    found.runtime |= set(runtime)
    found.versions |= set(map(str, runtime.items()))
    found.development |= {("dev", name) for name in development}
    for name, spec in (*runtime.items(), *development.items()):
        _read_spec(name, spec, found)
    for key in (*_OVERRIDES, *_PATCHES):
        for name, spec in _overrides(get(manifest, *key) or {}):
            found.overridden.add(name)
            _read_spec(name, spec, found)


def _overrides(table: Document, parent: str = "") -> Iterator[tuple[str, str]]:
    for selector, spec in table.items():
        # As in "a>b@1", "**/a/b" and {"b": {".": ...}}.
        last = re.findall(_NAME, re.sub(r"(?<=\w)@[^/>]*", "", selector))[-1]
        name = parent if selector == "." else last
        yield from _overrides(spec, name) if isinstance(spec, dict) else [(name, spec)]


def _read_spec(name: str, spec: str, found: Dependencies) -> None:
    spec = re.sub(rf"^npm:({re.escape(name)}@)?(?![a-z@])", "", spec)
    is_range = not re.search(r"[:/]|\w@|^\.|\.t(ar\.)?gz$", spec) or spec.startswith("catalog:")
    is_tarball = re.match(rf"https?://.*/{re.escape(name)}/-/[^?#]*$", unquote(spec.partition("#")[0]))
    if not is_range and not (is_tarball and "/../" not in unquote(spec)):
        # An alias stays what it is when its version moves.
        found.origins.add((name, re.sub(r"(?<=\w)@[\^~]?\d[\w.-]*$|/-/.*", "", spec)))


def _read_locked(name: str, place: str, found: Dependencies) -> None:
    found.locked.add(name)
    _read_spec(name, place, found)


def _read_npm_lock(lock: Document, found: Dependencies) -> None:
    def read_nested(table: dict[str, Any]) -> None:
        for name, package in table.items():
            _read_locked(name, package.get("resolved") or package.get("version", ""), found)
            read_nested(package.get("dependencies", {}))

    if "packages" not in lock:
        read_nested(lock.get("dependencies", {}))
    for path, package in lock.get("packages", {}).items():
        _, installed, name = path.rpartition("node_modules/")
        if installed:
            found.locked.add(name)
            if package.get("name", name) != name:
                found.origins.add((name, package["name"]))
            elif package.get("link"):
                found.origins.add((name, package["resolved"]))
            else:
                _read_spec(name, package.get("resolved", ""), found)
        # npm links the commands that the lock file lists, whatever the package itself says.
        if path and not _TOOLS.fullmatch(name):
            found.origins |= {(each, path) for each in package.get("bin", ()) if _TOOLS.fullmatch(each)}


def _read_pnpm_lock(text: str, found: Dependencies) -> None:
    """By line, since a YAML parser takes seconds over a large one."""
    package = ""
    for key, value in re.findall(r"^ +'?([^\s']+?)'?:(?: +(.*))?$", text, re.M):
        if key == "resolution":
            for place in re.findall(r"(?:tarball|directory|repo): '?([^,}']+)", value):
                _read_spec(package, place if ":" in place else f"file:{place}", found)
        elif not value or value == "{}":
            package = re.findall(_NAME, key)[0] if re.search(r"\w", key) else ""
            found.locked.add(package)
        elif re.match(rf"'?(link:|file:|{_NAME}@\d)", value) and key != "specifier":
            _read_spec(package if key == "version" else key, value.strip("'").partition("(")[0], found)


def _restore(path: str, old: str | None, new: str | None, tampered: bool) -> str | None:
    def edit(before: Document, after: Document) -> None:
        # A new package of a workspace must be built before others can use it.
        builds = {k: v for k, v in after.get("scripts", {}).items() if k.startswith("build")}
        put_back(before, after, [*_RUNNING, *_commands(before), *_commands(after)])
        if old is None and builds and "/" in path:
            after["scripts"] = builds
        if tampered:
            put_back(before, after, [*_RUNTIME, ("devDependencies",), *_OVERRIDES, *_PATCHES])
        for key in keys("workspaces workspaces.packages packages"):
            documents.keep_members(before, after, *key)
        for key in keys("workspaces packages"):
            members = get(after, *key)
            if isinstance(members, list):
                members[:] = [
                    each for each in members if each[:1] != "!" or each in (get(before, *key) or ())
                ]

    name = basename(path)
    if name.startswith("vite.config."):
        return new if _test_settings(old or "") == _test_settings(new or "") else old
    if name in ("package.json", "deno.json", "pnpm-workspace.yaml"):
        return documents.restore(YAML if name.endswith(".yaml") else JSON, old, new, edit)
    return old if tampered else new


def _commands(manifest: Document) -> Iterator[documents.Key]:
    """By which a local package would stand in for a tool."""
    if _TOOLS.fullmatch(str(manifest.get("name")).rpartition("/")[2]):
        yield from keys("name bin")
    if isinstance(manifest.get("bin"), dict):
        yield from (("bin", name) for name in manifest["bin"] if _TOOLS.fullmatch(basename(name)))
    if ":" in manifest.get("packageManager", ""):
        yield ("packageManager",)
    yield ("directories", "bin")


def _test_settings(config: str) -> list[str]:
    """Vitest's part of Vite's config."""
    found = []
    for key in re.finditer(r"""\btest["']?\s*[:,=]""", config):
        depth, end = 0, len(config)
        for mark in re.finditer(r"[{}\[\](),]", config[key.end() :]):
            depth += (mark[0] in "{[(") - (mark[0] in "}])")
            if depth < 0 or (depth == 0 and mark[0] == ","):
                end = key.end() + mark.start()
                break
        found.append("".join(config[key.start() : end].split()))
    return found


JAVASCRIPT = Ecosystem(_FILES.fullmatch, "package.json", _read, _TOOLS.fullmatch, _restore)
