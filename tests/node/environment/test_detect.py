"""What detection makes of small repositories. test_detect_runs.py runs the recipes."""

import json
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard_node.environment.detect import MANIFESTS, recipe_for, suggested_checks
from taskyard_node.environment.recipe import Recipe
from taskyard_node.environment.rules import Rules, read_rules, to_toml
from taskyard_node.environment.source.patterns import Patterns
from tests.node.environment.memory_snapshot import ControlStream, MemorySnapshot

PROJECT = '[build-system]\nbuild-backend = "hatchling.build"\n[project]\nname = "a"\n'
APP = {"dependencies": {"left": "1"}, "scripts": {"test": "mocha"}}
NPM = {"package.json": APP, "package-lock.json": ""}
SETUP_PY = "from setuptools import setup\n"

# Each has its files, a piece of its set-up, its inputs, and its checks. Every other file is no input.
CASES = {
    "npm": (
        NPM | {".npmrc": "", "index.js": ""},
        "npm ci",
        "package.json package-lock.json .npmrc",
        ["npm test"],
    ),
    "npm without a lock": ({"package.json": {}}, "--no-package-lock", "package.json", []),
    "npm workspaces": (
        {
            "package.json": {"workspaces": ["packages/*"], "devDependencies": {"patch-package": "8"}},
            "packages/a/package.json": {"dependencies": {"b": "file:../../lib/b", "c": "file:../../c.tgz"}},
            "packages/a/fixtures/x/package.json": APP,
            **dict.fromkeys(["lib/b/package.json", "lib/b/index.js", "c.tgz", "patches/left+1.patch"], ""),
        },
        "npm install",
        "package.json packages/a/package.json lib/b/package.json c.tgz patches/left+1.patch",
        [],
    ),
    "pnpm": (
        {
            "package.json": {"packageManager": "pnpm@9.1.0+sha512.ab", "dependencies": {"b": "file:lib"}},
            "pnpm-workspace.yaml": "packages: ['apps/**', '!apps/old']\npatchedDependencies: {x: fix/x.diff}",
            **dict.fromkeys(
                ["pnpm-lock.yaml", "apps/x/y/package.json", "fix/x.diff", "lib/i.js", "i.js"], ""
            ),
        },
        "pnpm@9.1.0; } &&\npnpm install --frozen-lockfile",
        "package.json pnpm-workspace.yaml pnpm-lock.yaml apps/x/y/package.json fix/x.diff lib/i.js",
        [],
    ),
    "old pnpm": (
        {"package.json": APP, "pnpm-lock.yaml": "lockfileVersion: '6.0'"},
        "pnpm@8",
        "package.json pnpm-lock.yaml",
        ["pnpm test"],
    ),
    "yarn": (
        {"package.json": APP, "yarn.lock": ""},
        "--frozen-lockfile",
        "package.json yarn.lock",
        ["yarn test"],
    ),
    "berry": (
        {"package.json": {}, "yarn.lock": "#\n__metadata:\n  version: 6", ".yarn/patches/a.patch": ""},
        "@yarnpkg/cli-dist@3",
        "package.json yarn.lock .yarn/patches/a.patch",
        [],
    ),
    "bun": (
        {"package.json": APP, "bun.lock": ""},
        "bun install --frozen",
        "package.json bun.lock",
        ["bun run test"],
    ),
    "uv": (
        {
            "pyproject.toml": PROJECT
            + '[dependency-groups]\ntests = ["pytest"]\ndocs = ["sphinx"]\n'
            + '[tool.uv]\nworkspace.members = ["libs/*"]\nsources.c.path = "c"',
            "libs/b/pyproject.toml": PROJECT,
            **dict.fromkeys(["uv.lock", "libs/b/b.py", "c/c.py", "requirements.txt"], ""),
        },
        "uv sync --frozen --all-packages --group tests ||",
        "pyproject.toml uv.lock libs/b/pyproject.toml c/c.py",
        ["pytest"],
    ),
    "poetry": (
        {
            "pyproject.toml": '[tool.poetry]\nname = "a"\ndependencies.b = {path = "b", develop = true}\n'
            + 'group.qa = {optional = true, dependencies.pytest = "*"}',
            **dict.fromkeys(["poetry.lock", "b/pyproject.toml", "b/b.py"], ""),
        },
        "--with qa",
        "pyproject.toml poetry.lock b/pyproject.toml",
        ["pytest"],
    ),
    "requirements": (
        {
            "requirements/tests.txt": "-r base.txt  # all\n--constraint=../pins.cfg\npytest\n./wheels/x.whl",
            "requirements/base.txt": "-r tests.txt",
            **dict.fromkeys(
                ["pins.cfg", "wheels/x.whl", "requirements/docs.txt", "docs/requirements.txt"], ""
            ),
        },
        "pip install -r requirements/tests.txt",
        "requirements/tests.txt requirements/base.txt pins.cfg wheels/x.whl",
        ["pytest"],
    ),
    "linked requirements": (
        {"requirements.txt": ControlStream("ci/all.txt"), "ci/all.txt": "django", "manage.py": ""},
        "-r requirements.txt",
        "requirements.txt ci/all.txt",
        ["python manage.py test"],
    ),
    "extras": (
        {
            "pyproject.toml": PROJECT
            + 'optional-dependencies = {test = ["pytest"], gpu = []}\n[tool.hatch.version]\npath = "a/v.py"',
            **dict.fromkeys(["a/v.py", "a/__init__.py", "README.md"], ""),
        },
        "install -e '.[test]'",
        "pyproject.toml a/v.py",
        ["pytest"],
    ),
    "groups": (
        {"pyproject.toml": '[dependency-groups]\ndev = ["pytest"]'},
        "--group dev",
        "pyproject.toml",
        ["pytest"],
    ),
    "setup.py": (
        {
            "setup.py": SETUP_PY + "setup(version=read('a', 'v.py'), extras_require={'testing': X})",
            "a/v.py": "",
            "tests/test_a.py": "import unittest",
        },
        "-e '.[testing]'",
        "setup.py a/v.py",
        ["python -m unittest discover -s tests"],
    ),
    "setup.cfg and tox": (
        {
            "setup.cfg": "[metadata]\nname = a\nversion = attr: a.__version__",
            "tox.ini": "[testenv]\ndeps =\n  pytest>=8\n  py27: mock\n  -r {toxinidir}/ci/more.txt",
            **dict.fromkeys(["ci/more.txt", "src/a/__init__.py", "src/a/b.py"], ""),
        },
        "install 'pytest>=8' -rci/more.txt",
        "setup.cfg tox.ini ci/more.txt src/a/__init__.py",
        ["pytest"],
    ),
    "hatch": (
        {"pyproject.toml": PROJECT + '[tool.hatch.envs.test]\ndependencies = ["pytest-mock"]'},
        "install pytest-mock",
        "pyproject.toml",
        ["pytest"],
    ),
    "undeclared pytest": (
        {"pyproject.toml": PROJECT, "tests/test_a.py": "def test_a(): ..."},
        "pip install pytest",
        "pyproject.toml",
        ["pytest"],
    ),
    "nothing but tests": ({"test_a.py": "import pytest"}, "pip install pytest", "", ["pytest"]),
    "cargo": (
        {"Cargo.toml": "[workspace]", **dict.fromkeys(["Cargo.lock", "a/Cargo.toml", "a/src/lib.rs"], "")},
        "cargo fetch --locked",
        "Cargo.toml Cargo.lock a/Cargo.toml",
        ["cargo test --workspace"],
    ),
    "go": (
        {"go.mod": "replace x => ./_x", **dict.fromkeys(["go.sum", "_x/go.mod", "a.go"], "")},
        "go mod download",
        "go.mod go.sum _x/go.mod",
        ["go test ./..."],
    ),
    "maven": (
        dict.fromkeys(
            ["pom.xml", "a/pom.xml", "mvnw", ".mvn/wrapper/maven-wrapper.properties", "a/A.java"], ""
        ),
        "sh mvnw -B",
        "pom.xml a/pom.xml mvnw .mvn/wrapper/maven-wrapper.properties",
        ["sh mvnw -B test"],
    ),
    "gradle": (
        dict.fromkeys(["settings.gradle", "a/build.gradle.kts", "gradle/libs.versions.toml", "a/A.java"], ""),
        "gradle --no-daemon",
        "settings.gradle a/build.gradle.kts gradle/libs.versions.toml",
        ["gradle --no-daemon test"],
    ),
    "several": (
        {
            "it's [web]/package.json": APP,
            "backend/requirements.txt": "pytest",
            "pyproject.toml": "[tool.ruff]",
            **{
                f"{each}/package.json": APP
                for each in ("examples/a", "docs", "test/fixtures", "vendor/a", ".ci")
            },
        },
        "( cd backend &&",
        ["it's [web]/package.json", "backend/requirements.txt"],
        ["cd 'it'\"'\"'s [web]' && npm test", "cd backend && pytest"],
    ),
}
each_case = pytest.mark.parametrize("files", [case[0] for case in CASES.values()], ids=CASES)


def recipe(files, **rules):
    return recipe_for(Rules(**rules), MemorySnapshot(files))


def inputs(files, **rules):
    patterns = recipe(files, **rules).inputs
    return None if patterns is None else set(Patterns(patterns).among(files))


@pytest.mark.parametrize(("files", "command", "expected", "checks"), CASES.values(), ids=CASES)
def test_what_is_detected(files, command, expected, checks):
    found = recipe(files)
    assert command in found.setup
    assert inputs(files) == set(expected.split() if isinstance(expected, str) else expected)
    assert suggested_checks(MemorySnapshot(files)) == checks
    assert found.detected.count("(") == max(len(checks), 1)
    assert not found.rebuild
    subprocess.run(["sh", "-nc", found.setup], check=True)


@each_case
def test_a_saved_recipe_means_the_same(files):
    found = recipe(files)
    snapshot = MemorySnapshot(files | {"taskyard.toml": to_toml(found, [])})
    assert recipe_for(read_rules(snapshot, {}), snapshot) == replace(found, detected="")


@each_case
def test_only_manifests_and_inputs_bear_on_a_recipe(files):
    snapshot = MemorySnapshot(files)
    found = recipe_for(Rules(), snapshot)
    watched = {*MANIFESTS.among(files), *Patterns(found.inputs).among(files)}
    assert snapshot.was_read <= watched
    assert recipe({path: files[path] for path in watched}) == found
    for path in set(files) - set(MANIFESTS.among(files)):
        # Adding it has to be noticed too.
        without = recipe({other: files[other] for other in files if other != path})
        assert without == found or path in Patterns(without.inputs)


def test_nothing_to_set_up():
    assert recipe({"README.md": "", "pyproject.toml": "[tool.black]"}) == recipe(NPM, setup=False) == Recipe()


def test_a_large_repository_costs_few_reads():
    files = NPM | {"pyproject.toml": PROJECT}
    for number in range(2000):
        files |= {f"tests/{number}/test_a.py": "", f"examples/{number}/package.json": APP}
    snapshot = MemorySnapshot(files)
    assert recipe_for(Rules(), snapshot).detected == "npm (package-lock.json), pip (pyproject.toml)"
    assert len(snapshot.was_read) <= 6


def test_projects_past_the_limit_are_reported():
    found = recipe({f"service{number}/go.mod": "" for number in range(20)})
    assert found.detected.endswith("4 more projects need a written setup")


@pytest.mark.parametrize(
    ("scripts", "rebuild"),
    [
        ({"prepare": "husky install || true", "preinstall": "npx only-allow npm"}, ""),
        ({"postinstall": "npm run hooks", "hooks": "simple-git-hooks >/dev/null", "prepack": "tsc"}, ""),
        ({"prepare": "husky && npm run build", "build": "tsc"}, "npm run prepare"),
        ({"prepare": "npm run hooks", "hooks": "husky", "posthooks": "tsc"}, "npm run prepare"),
        ({"prepare": "tsc", "postprepare": "cp a b"}, "npm run prepare"),
        ({"postinstall": "echo $(cat a) > b"}, "npm run postinstall"),
        ({"prepare": "npm run prepare"}, "npm run prepare"),
    ],
)
def test_only_scripts_that_build_run_again(scripts, rebuild):
    found = recipe({"package.json": {"scripts": scripts}})
    assert (found.rebuild, found.portable) == (rebuild, ("node_modules",) if rebuild else None)


@pytest.mark.parametrize(
    "files",
    [
        {"package.json": {}, "binding.gyp": ""},
        {"setup.py": SETUP_PY + "setup(ext_modules=[x])"},
        {"setup.py": SETUP_PY + "setup(scripts=['bin/a'])"},
        {"pyproject.toml": PROJECT.replace("hatchling.build", "maturin")},
        {"pyproject.toml": PROJECT + "[tool.hatch.build.targets.wheel.hooks.custom]", "uv.lock": ""},
        {"pyproject.toml": '[tool.poetry]\nbuild = "build.py"', "poetry.lock": ""},
        {"requirements.txt": "-e ./vendor/a", "vendor/a/setup.py": SETUP_PY + "cythonize()"},
    ],
)
def test_what_is_built_from_the_source_is_built_again(files):
    found = recipe(files)
    assert found.rebuild
    kept = Patterns(found.portable).among([".venv/a.so", "node_modules/a/a.node", "a/a.so", "build/a.node"])
    assert kept in ([".venv/a.so"], ["node_modules/a/a.node"])


def test_mavens_classes_are_not_kept_while_the_others_installs_are():
    found = recipe({"pom.xml": "", "web/package.json": APP, "Cargo.toml": "", "a/pom.xml": ""})
    paths = ["a/target/classes/A.class", "target/classes/A.class", "web/node_modules/a", "target/debug/a"]
    assert Patterns(found.portable).among(paths) == paths[2:]


WRITTEN = NPM | {
    "web/package.json": APP,
    "pyproject.toml": PROJECT,
    "ci/all.txt": "-c pins.txt",
    **dict.fromkeys(["ci/pins.txt", "lib/setup.py", "lib/a.py", "a.py", "go.mod"], ""),
}


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("npm ci", "package.json package-lock.json"),
        ("set -e; export HUSKY=0\n# deps\nCI=1 npm --prefix web install --no-audit", "web/package.json"),
        ("(cd web && yarn) && go mod download", "web/package.json go.mod"),
        ("python3 -m venv v && . v/bin/activate; pip install -qq -r ci/all.txt", "ci/all.txt ci/pins.txt"),
        ("python -m pip install -e '.[test]' \\\n 'pytest>=8'", "pyproject.toml"),
        ("pip install ./lib", "lib/setup.py lib/a.py"),
        ("uv sync --locked --group test", "pyproject.toml"),
        ("poetry install --with dev", "pyproject.toml"),
        ("pip install .", None),
        ("pip install '.[test]'", None),
        ("cd lib && pip install ..", None),
        ("uv sync --no-editable", None),
        ("npm ci && npm run build", None),
        ("npm ci\nmake", None),
        ("npm ci --userconfig ci/all.txt", None),
        ("npm install -g .", None),
        ('pip install "$(cat a.py)"', None),
        ("pip install -r ci/*.txt", None),
        ("PIP_CONSTRAINT=ci/pins.txt pip install a", None),
        ("npm ci > log", None),
        ("npm ci 'open", None),
        ("./pip install a", None),
        ("cargo build", None),
    ],
)
def test_a_written_setup_gets_inputs_only_if_all_of_it_is_known(setup, expected):
    assert inputs(WRITTEN, setup=setup) == (expected and set(expected.split()))
    found = recipe(WRITTEN, setup=setup)
    assert found.setup.endswith(setup) and not found.detected
    assert {"{work}/node_modules/.bin", "{work}/.venv/bin"} <= set(found.path)


def test_written_inputs_win_and_builds_still_run_again():
    files = {"package.json": {"scripts": {"prepare": "tsc"}}}
    for setup in (None, "npm install", "npm install && make"):
        found = recipe(files, setup=setup, inputs=["a"])
        assert (found.inputs, found.rebuild) == (("a",), "npm run prepare")
    assert not recipe(files, setup="npm install --ignore-scripts").rebuild


def test_a_saved_setup_that_was_edited_still_builds_again():
    files = {"package.json": {"scripts": {"prepare": "tsc"}}, "setup.py": SETUP_PY + "cythonize()"}
    found = recipe(files)
    edited = recipe(files, setup=f"make\n{found.setup}", inputs=found.inputs)
    assert (edited.rebuild, edited.path, edited.env) == (found.rebuild, found.path, found.env)


def test_the_venv_that_a_written_setup_is_given_is_kept():
    found = recipe({"api/setup.py": SETUP_PY + "cythonize()"}, setup="cd api && pip install -e .")
    assert found.rebuild and ".venv/bin/python" in Patterns(found.portable)


def test_a_written_setup_is_given_its_manager_once():
    files = {"package.json": {"packageManager": "pnpm@9.1.0"}}
    found = recipe(files, setup="pnpm install && make")
    assert "pnpm@9.1.0" in found.setup
    assert recipe(files, setup=found.setup) == found
    assert recipe(files, setup="make").setup == "make"


KEYS = """name scripts prepare workspaces packages dependencies packageManager devEngines pnpm
patchedDependencies
dependenciesMeta project tool uv poetry hatch build hooks sources workspace members group path version dynamic
optional-dependencies dependency-groups test setuptools conflicts envs metadata requires-python""".split()  # noqa: SIM905
WORDS = [
    "",
    ".",
    "../..",
    "/",
    "**",
    "!",
    "[",
    "file:",
    "file:.",
    "-r",
    "-e .",
    "a'b",
    "\n",
    "yarn@",
    "{a,",
    "<3.1",
]
VALUES = st.recursive(
    st.sampled_from([*WORDS, 1, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=6),
)


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES), st.lists(st.sampled_from(WORDS)), st.binary())
def test_malformed_manifests_are_left_to_the_tools(table, words, noise):
    toml = "\n".join(f"{key} = {as_toml(each)}" for key, each in table.items())
    shaped = {"package.json": table, "pyproject.toml": toml, "requirements.txt": " ".join(words)}
    for files in (shaped, *(dict.fromkeys(case[0], noise) for case in CASES.values())):
        found = recipe(files)
        assert read_rules(MemorySnapshot({"taskyard.toml": to_toml(found, [])}), {}).inputs == found.inputs


def test_a_project_that_tests_with_all_its_extras_gets_them():
    files = {"pyproject.toml": PROJECT + "optional-dependencies.bson = ['pymongo']", "uv.lock": ""}
    for command, expected in (("uv run pytest", False), ("uv run --all-extras pytest", True)):
        recipe = recipe_for(Rules(), MemorySnapshot(files | {"Justfile": f"test:\n    {command}\n"}))
        assert ("--extra bson" in recipe.setup) is expected
