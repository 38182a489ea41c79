"""Finds the tests, plugins and set-up files that a test runner's arguments and config name."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from taskyard_node.environment.source.paths import join
from taskyard_node.verification.check_files.change import Tree
from taskyard_node.verification.check_files.named import Named
from taskyard_node.verification.check_files.roles import is_product

_RUN_EVERY_FILE = {"mocha", "_mocha", "ava", "tap", "tape", "bats", "prove", "jasmine", "uvu", "node", "tsx"}
RUNNERS = _RUN_EVERY_FILE - {"node", "tsx"} | {
    *("pytest", "py.test", "unittest", "doctest", "nose2", "behave", "jest", "vitest", "playwright"),
    *("borp", "rspec", "phpunit", "pest", "shellspec"),
}
_NOT_TESTS = re.compile(
    r"-[kmgtoWn]|--(cov.*|ignore.*|deselect|exclude|grep|rootdir|basetemp|junit-?xml|output.*|watch.*|include)"
)
_PYTEST_CONFIG = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_PYTEST_SETTING = re.compile(
    r"^(?:[\w.]+\.)?(testpaths|python_files|addopts|pytest_plugins)\s*[=:]\s*"
    r"(\[[^\]]*\]|\([^)]*\)|\"\"\".*?\"\"\"|[^\n]*(?:\n[ \t]+[^\n]*)*)",
    re.M | re.S,
)
_SUFFIXES = ("js", "ts", "mjs", "cjs", "mts", "json")
_JS_CONFIG = {
    "jest": [f"jest.config.{suffix}" for suffix in _SUFFIXES],
    "vitest": [f"{tool}.config.{suffix}" for tool in ("vitest", "vite") for suffix in _SUFFIXES[:-1]],
    "mocha": [f".mocharc.{suffix}" for suffix in ("js", "cjs", "json", "jsonc", "yml", "yaml")],
    "ava": ["ava.config.js", "ava.config.cjs", "ava.config.mjs"],
    "playwright": ["playwright.config.ts", "playwright.config.js"],
}
_JS_SETTING = re.compile(
    r"\b(setupFiles\w*|global(?:Setup|Teardown)|test(?:Match|Dir|Environment|Runner|Sequencer)|runner|preset"
    r"|reporters?|snapshotSerializers|spec|require|files?|include)[\"']?\s*:[ \t]*"
    r"(\[[^\]]*\]|(?:\n\s*- [^\n]*)+|[^\n,]*)"
)


def name_tests(runner: str, args: Sequence[str], cwd: str, named: Named) -> None:
    doctests = runner == "doctest" or "--doctest-modules" in args
    named.runs_doctests |= doctests
    for before, word in pairwise(["", *args]):
        if word.startswith("-") or _NOT_TESTS.fullmatch(before) or (doctests and word.endswith(".py")):
            continue
        if (runner, before) == ("pytest", "-p"):
            _name_plugin(word, cwd, named)
        elif runner == "unittest" and before in ("-p", "--pattern"):
            named.add_tests(join(cwd, f"**/{word}"))
        elif runner == "unittest" and re.fullmatch(r"[\w.]+", word) and not word.endswith(".py"):
            parts = word.split(".")
            named.paths.update(join(cwd, "/".join(parts[: n + 1]) + ".py") for n in range(len(parts)))
            named.add_tests(join(cwd, "/".join(parts)))
        else:
            named.add_tests(join(cwd, word.partition("::")[0]), runs_every_file=runner in _RUN_EVERY_FILE)


def read_config(runner: str, given: Sequence[str], cwd: str, start: Tree, named: Named) -> None:
    """`given` are the config files that the command names."""
    if runner == "pytest":
        paths = [*given, *(join(cwd, name) for name in (*_PYTEST_CONFIG, "conftest.py", "tests/conftest.py"))]
        for key, values in _settings(_PYTEST_SETTING, paths, start):
            if key == "pytest_plugins":
                for module in values:
                    _name_plugin(module, cwd, named)
            else:
                words = [f"**/{each}" for each in values] if key == "python_files" else values
                name_tests(runner, words, cwd, named)
    elif runner in _JS_CONFIG:
        paths = [*given, *(join(cwd, name) for name in ("package.json", *_JS_CONFIG[runner]))]
        for key, values in _settings(_JS_SETTING, paths, start):
            for path in (join(cwd, value.removeprefix("<rootDir>/")) for value in values):
                if key.startswith(("setupFiles", "global")):
                    named.paths.update([path, f"{path}.js", f"{path}.ts"] if path else [])
                elif key not in ("files", "include", "require") or _names_tests(path):
                    named.add_tests(path, runs_every_file=key in ("spec", "testDir"))


def _names_tests(path: str) -> bool:
    """The same keys also list what is published, exported or measured."""
    return re.search(r"test|spec|check|setup|hook", path, re.I) is not None


def _settings(setting: re.Pattern[str], paths: Sequence[str], start: Tree) -> Iterator[tuple[str, list[str]]]:
    for path in paths:
        for key, value in setting.findall(start.text(path) or ""):
            yield key, re.findall(r"(?:\{[^{}\s]*\}|[^\s,'\"\[\]()])+", re.sub(r"(#|// ).*", "", value))


def _name_plugin(module: str, cwd: str, named: Named) -> None:
    path = join(cwd, module.replace(".", "/"))
    if not is_product(path):
        named.paths.update([f"{path}.py", f"{path}/__init__.py"])
