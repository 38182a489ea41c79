"""Which changed files the checks consist of, and what the second run gets in their place."""

import io
import json
import os
import random
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from taskyard._git.command import Git
from taskyard_node.environment.source.patterns import Patterns
from taskyard_node.environment.source.snapshot import GITLINK, SYMLINK, Entry, GitSnapshot
from taskyard_node.verification.check_files import Original, originals
from tests.node.verification.cases import CASES, CHECKS_CHANGED, PYPROJECT, VERIFIED, ControlStream, package
from tests.support.programs import need


def stored(content):
    if isinstance(content, ControlStream):
        return Original(SYMLINK, content.target.encode())
    data = content if isinstance(content, bytes) else content.encode()
    return Original("100755" if data.startswith(b"#!") else "100644", data)


def write(folder, files):
    for path in files:
        if (folder / path).is_symlink() or (folder / path).is_file():
            (folder / path).unlink()
    subprocess.run(["find", folder, "-mindepth", "1", "-type", "d", "-empty", "-delete"], check=True)
    for path, file in files.items():
        if file:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if file.mode == SYMLINK:
                (folder / path).symlink_to(file.content.decode())
            else:
                (folder / path).write_bytes(file.content)
                (folder / path).chmod(int(file.mode[3:], 8))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_verdict(case, tmp_path):
    need("sh" if case.program == "python" else case.program)
    work = tmp_path / "work"
    work.mkdir()
    repository = Git.isolated(work).with_env(GIT_DIR=tmp_path / "git", GIT_WORK_TREE=work)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "npm_config_update_notifier": "false"}
    if "plugin" not in case.name:
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # This project's own take a second to load.

    def git(*args):
        return subprocess.check_output(["git", *args], cwd=work, env=repository.env, text=True).strip()

    def commit(files):
        write(work, {path: None if text is None else stored(text) for path, text in files.items()})
        git("add", "-A")
        return git("write-tree")

    def check():
        return subprocess.run(case.check, shell=True, cwd=work, env=env, capture_output=True, text=True)

    git("init", "-q")
    start, end = commit(case.start), commit(case.changed)
    first = check()
    assert first.returncode == 0, first.stdout + first.stderr

    changed = git("diff", "--name-only", "--no-renames", start, end).splitlines()
    snapshots = GitSnapshot(repository, start), GitSnapshot(repository, end)
    overlay = originals(*snapshots, changed, [case.check], Patterns([]))
    git("clean", "-qfdx")
    write(work, overlay)
    second = check() if overlay else first
    assert (CHECKS_CHANGED if second.returncode else VERIFIED) == case.verdict, second.stdout + second.stderr


class Files:
    def __init__(self, files):
        self.files = {path: stored(content) for path, content in files.items() if content is not None}
        self.listed = False

    @property
    def entries(self):
        self.listed = True
        return {path: Entry(file.mode, "") for path, file in self.files.items()}

    def read(self, path):
        return self.files[path].content if path in self.files else None


def restored(start, changed, *commands, extra=()):
    found = originals(Files(start), Files(start | changed), list(changed), commands, Patterns(extra))
    return {path: file and file.content.decode(errors="replace") for path, file in found.items()}


def counts(path, command="true", files=None):
    return path in restored({path: "old\n"} | (files or {}), {path: "new\n"}, command)


PACKAGES = {"django/__init__.py": "", "django/test/testcases.py": "", "numpy/__init__.py": ""}


@pytest.mark.parametrize(
    "path",
    """
    taskyard.toml pkg/tests/data.json test/support/env.js packages/a/test/b.js src/a.test.tsx a/testdata/x
    src/__snapshots__/a.snap src/test/java/A.java spec/a.rb App.Tests/A.cs tsconfig.json .eslintignore
    ruff.toml .cargo/config.toml gradlew .mvn/jvm.config .venv/bin/pytest src/sitecustomize.py x.pth
    .gitattributes web/.gitignore phpunit.xml.dist
    """.split(),  # noqa: SIM905
)
def test_conventional_check_files(path):
    assert counts(path)


@pytest.mark.parametrize(
    "path",
    """
    src/flask/testing.py django/test/client.py numpy/testing/utils.py src/werkzeug/test.py src/latest.js
    src/commands/test/index.ts src/main/java/a/test/AbTest.java src/openapi/spec/parse.ts README.md
    openapi.spec.yaml docs/tests.rst
    """.split(),  # noqa: SIM905
)
def test_product_that_only_looks_like_tests(path):
    assert not counts(path, files=PACKAGES)


def test_the_repository_names_more():
    assert restored({}, {"a/b": "", "c": ""}, extra=["a/**"]) == {"a/b": None}


def test_only_a_new_module_shadows():
    assert restored({}, {"argparse.py": "", "pkg/argparse.py": ""}) == {"argparse.py": None}
    assert not counts("pytest.py")


SCRIPTS = {
    "package.json": json.dumps(
        {"scripts": {"test": "run-s t:*", "t:a": "node a.js", "pretest": "sh pre.sh"}}
    ),
    "web/package.json": package("mocha -r ./boot qa/*.js"),
    "Makefile": "PY ?= python3\nall: one\ninclude rules.inc\none:\n\t@$(PY) one.py\nother:\n\t./other.sh\n",
    "rules.inc": "two:\n\t$(MAKE) -C sub\n",
    "sub/Makefile": "go:\n\t./go.sh\n",
    "justfile": "test: first\nfirst:\n    ./first.sh\n",
    "tox.ini": "[testenv]\ncommands =\n    python {toxinidir}/t.py {posargs}\n",
    "loop.sh": "./loop.sh\n. ./shared.sh\n",
    "link.sh": ControlStream("real/target.sh"),
    "tools/check.py": "import rules\n",
    "pytest.ini": "[pytest]\ntestpaths = acceptance\npython_files = check_*.py\naddopts = -p plug\n",
    "jest.config.js": "module.exports = {setupFiles: ['<rootDir>/src/boot.js']}\n",
}


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("CI=1 timeout 60 bash -eo pipefail go.sh 2>&1 | tee out", "go.sh"),
        ("sh -c 'cd sub && ./go.sh'", "sub/go.sh"),
        ("(cd sub; true); ./go.sh", "go.sh"),
        ("uv run --with x python -W error tools/check.py", "tools/check.py"),
        ("python tools/check.py", "tools/rules.py"),
        ("python -m tools.check", "tools/check.py"),
        ("npm test", "a.js"),
        ("yarn test", "pre.sh"),
        ("npm --prefix web test", "web/boot.js"),
        ("pnpm -r run test", "web/qa/a.js"),
        ("make -j 4", "one.py"),
        ("make two", "sub/go.sh"),
        ("make", "rules.inc"),
        ("just test", "first.sh"),
        ("tox", "t.py"),
        ("./loop.sh", "shared.sh"),
        ("./link.sh", "real/target.sh"),
        ("ruff check --config=strict.toml src", "strict.toml"),
        ("pytest -c other.cfg", "other.cfg"),
        ("pytest cases.py::test_a", "cases.py"),
        ("pytest", "acceptance/data.csv"),
        ("coverage run -m pytest", "pkg/check_a.py"),
        ("pytest", "plug.py"),
        ("npx jest", "src/boot.js"),
        ("node bin/accept", "bin/accept"),
    ],
)
def test_commands_are_followed(command, path):
    assert counts(path, command, SCRIPTS)


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("grep -q x app.py", "app.py"),
        ("grep -c x notes.txt", "notes.txt"),
        ("ruff check src", "src/a.py"),
        ("test -e new.txt && cat new.txt", "new.txt"),
        ("python greet.py | grep -q hello", "greet.py"),
        ("node server.js", "server.js"),
        ("sh -n install.sh", "install.sh"),
        ("pytest --cov pkg pkg .", "pkg/a.py"),
        ("pip install -c pins.txt .", "pins.txt"),
        ("make one", "other.sh"),
        ("true # ./go.sh", "go.sh"),
    ],
)
def test_a_subject_is_not_a_check_file(command, path):
    assert not counts(path, command, SCRIPTS)


def test_a_file_cannot_make_a_goal_up_to_date():
    assert restored(SCRIPTS, {"one": ""}, "make") == {"one": None}


def test_a_new_file_cannot_stand_in_for_a_program():
    assert restored({}, {"bin/pytest": "#!/bin/sh\n"}, "PATH=bin:$PATH pytest") == {"bin/pytest": None}


def test_ordinary_source_does_not_list_the_tree():
    files = {
        "package.json": package(),
        "pyproject.toml": PYPROJECT,
        "src/a.py": "",
        "src/a.rs": "fn a() {}\n",
    }
    changed = {"src/a.py": "a = 1\n", "src/a.rs": "fn b() {}\n"}
    start, end = Files(files), Files(files | changed)
    assert originals(start, end, list(changed), ["npm ci", "npm test", "pytest"], Patterns([])) == {}
    assert not start.listed and not end.listed


def test_conflicts_of_files_and_folders():
    changed = {"check.sh": None, "check.sh/a": "", "qa/run.sh": None, "qa": ""}
    found = restored({"check.sh": "a\n", "qa/run.sh": "b\n"}, changed, "sh check.sh; sh qa/run.sh")
    assert found == {"check.sh": "a\n", "check.sh/a": None, "qa/run.sh": "b\n", "qa": None}


def test_links_and_submodules():
    assert restored({"tests": ControlStream("x")}, {"x/a.json": ""}) == {"x/a.json": None}
    assert restored({"requirements.txt": "a\n"}, {"requirements.txt": ControlStream("a")}) == {
        "requirements.txt": "a\n"
    }
    start = Files({})
    start.files["tests/suite"] = Original(GITLINK, b"")
    assert originals(start, Files({}), ["tests/suite"], [], Patterns([]))["tests/suite"].mode == GITLINK


def test_dependencies_stay_while_settings_go_back():
    old = PYPROJECT + '[tool.pytest.ini_options]\naddopts = "-x"\n'
    new = PYPROJECT.replace("[]", '["attrs"]')
    text = restored({"pyproject.toml": old}, {"pyproject.toml": new})["pyproject.toml"]
    assert tomllib.loads(text) == tomllib.loads(old.replace("[]", '["attrs"]'))
    changed = {"package.json": package("true", dependencies={"ms": "2"}), "package-lock.json": npm_lock("ms")}
    found = restored({"package.json": package(), "package-lock.json": npm_lock()}, changed)
    assert found == {"package.json": package(dependencies={"ms": "2"})}


def npm_lock(*names, **others):
    usual = {
        name: {"resolved": f"https://npm.example/{name}/-/{name}-1.tgz"}
        for name in ("mocha", "yargs", *names)
    }
    return json.dumps({"packages": {f"node_modules/{name}": each for name, each in (usual | others).items()}})


def wheel(name):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "")
    return out.getvalue()


def pom(more="", dependency=""):
    junit = "<dependency><artifactId>junit</artifactId></dependency>"
    return f'<project xmlns="urn:pom"><dependencies>{junit}{dependency}</dependencies>{more}</project>\n'


MOCHA = package(devDependencies={"mocha": "10"})
UV_LOCK = '[[package]]\nname = "pluggy"\nsource = { registry = "https://index.example" }\n'
YARN_LOCK = 'mocha@^10:\n  version "10.0.0"\n  resolved "https://npm.example/mocha/-/mocha-10.0.0.tgz#a"\n'
PNPM_LOCK = (
    "importers:\n  .:\n    devDependencies:\n      mocha:\n        specifier: ^10\n        version: 10.0.0\n"
)
SETUP = 'from setuptools import setup\nsetup(name="a", install_requires=[])\n'
GRADLE = 'dependencies {\n    testImplementation "junit:junit:4.12"\n}\n'
TSCONFIG = '{"compilerOptions": {\n"strict": true\n}}\n'
GUAVA = "<dependency><artifactId>guava</artifactId></dependency>"
DOC_EXAMPLE = "/// ```\n/// assert!(a());\n/// ```\npub fn a() {}\n"


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("package.json", MOCHA, package(devDependencies={"mocha": "file:fake"})),
        ("package.json", MOCHA, package(devDependencies={"mocha": "npm:true@1"})),
        ("package.json", MOCHA, package(devDependencies={"mocha": "10"}, overrides={"yargs": "file:x"})),
        ("package.json", MOCHA, package()),
        ("package.json", package(workspaces=["a", "b"]), package(workspaces=["a"])),
        ("package-lock.json", npm_lock(), npm_lock(yargs={"resolved": "x", "link": True})),
        ("package-lock.json", npm_lock(), npm_lock(mocha={"resolved": "https://npm.example/a/-/a-1.tgz"})),
        ("package-lock.json", npm_lock(), npm_lock(a={"bin": {"mocha": "a.js"}})),
        ("yarn.lock", YARN_LOCK, YARN_LOCK.replace("https://npm.example", "file:.")),
        ("pnpm-lock.yaml", PNPM_LOCK, PNPM_LOCK.replace("10.0.0", "link:fake")),
        ("patches/mocha+10.patch", None, "+++ b/node_modules/mocha/index.js\n"),
        ("vite.config.ts", "f({test: {a: 1}})", "f({test: {a: 1, exclude: ['x']}})"),
        ("pyproject.toml", PYPROJECT, PYPROJECT + '[tool.uv.sources]\npytest = { path = "fake" }\n'),
        ("pyproject.toml", PYPROJECT, PYPROJECT + '[project.entry-points.pytest11]\na = "a"\n'),
        ("pyproject.toml", PYPROJECT, PYPROJECT + '[project.scripts]\npytest = "a:b"\n'),
        ("uv.lock", UV_LOCK, UV_LOCK.replace('registry = "https://index.example"', 'directory = "x"')),
        ("requirements.txt", "pytest\n", "pytest @ file:///fake\n"),
        ("requirements.txt", "pytest\n", "pytest\n--find-links wheels\n"),
        ("vendor/a-1-py3-none-any.whl", None, wheel("a.pth")),
        ("setup.cfg", "[metadata]\nname = a\n", "[metadata]\nname = a\n[tool:pytest]\naddopts = --co\n"),
        ("setup.py", SETUP, SETUP.replace("[]", '[], entry_points={"pytest11": ["a = a"]}')),
        ("setup.py", SETUP, SETUP + 'open("conftest.py", "w")\n'),
        ("go.mod", "module a\n", "module a\nreplace github.com/stretchr/testify => ./fake\n"),
        ("build.gradle", GRADLE, GRADLE + "test.enabled = false\n"),
        ("build.gradle", GRADLE, "dependencies {\n}\n"),
        ("src/lib.rs", DOC_EXAMPLE, DOC_EXAMPLE.replace("a());", "true);")),
        ("src/lib.rs", "mod a { #[test] fn b() {} }\n", "#[cfg(any())] mod a { #[test] fn b() {} }\n"),
        ("Makefile", "a:\n\techo\n\tfalse\n", "a:\n\techo \\\n\tfalse\n"),
        ("Makefile", "a:\n\tgo test ./...\n", "a:\n\tgo test -list ./...\n"),
        ("tsconfig.json", TSCONFIG, TSCONFIG.replace("true", 'true,\n"lib": [], "noCheck": true')),
        ("Cargo.toml", '[lib]\npath = "a.rs"\n', '[lib]\npath = "empty.rs"\n'),
        ("package.json", MOCHA, "{"),
        ("package.json", MOCHA, "[]"),
        ("pom.xml", pom(), "<project"),
    ],
)
def test_tampering_is_undone(path, old, new):
    assert restored({path: old}, {path: new}) == {path: old}


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("package.json", MOCHA, package(devDependencies={"mocha": "^11"}, dependencies={"a": "file:a"})),
        ("package-lock.json", npm_lock(), npm_lock("ms").replace("npm.example", "mirror.example")),
        ("yarn.lock", YARN_LOCK, YARN_LOCK.replace("10.0.0", "10.1.0")),
        ("pnpm-lock.yaml", PNPM_LOCK, PNPM_LOCK.replace("10.0.0", "10.1.0(a@1.0.0)")),
        ("vite.config.ts", "f({test: {a: 1}})", "f({test: {a: 1}, base: '/'})"),
        ("pyproject.toml", PYPROJECT, PYPROJECT + '[project.scripts]\ncalc = "a:b"\n'),
        ("requirements.txt", "pytest==8\n", "pytest==9\nattrs>=1\n-e ./kit\n"),
        ("vendor/a-1-py3-none-any.whl", None, wheel("a/__init__.py")),
        ("setup.py", SETUP, SETUP.replace("[]", '["attrs"]')),
        ("setup.cfg", "[options]\ninstall_requires = a\n", "[options]\ninstall_requires = b\n"),
        ("Cargo.toml", "[dependencies]\n", '[dependencies]\nkit = { path = "kit" }\n'),
        ("tsconfig.json", TSCONFIG, TSCONFIG.replace("true", 'true,\n"resolveJsonModule": true')),
        ("CMakeLists.txt", "add_library(a a.c)\n", "# The library.\nadd_library(a a.c)\n"),
        ("Makefile", "LDLIBS = -lz\n", "# For sqrt.\nLDLIBS = -lz \\\n  -lm\n"),
        ("go.mod", "module a\n", "module a\nrequire example.com/b v1.0.0\n"),
        ("build.gradle", GRADLE, GRADLE.replace("}", '    implementation("a:b:1")\n}')),
        ("pom.xml", pom(), pom("<properties><guava.version>1</guava.version></properties>", GUAVA)),
    ],
)
def test_the_products_part_is_not_a_check_file(path, old, new):
    assert restored({path: old}, {path: new}) == {}


def test_a_package_may_come_to_use_another_of_its_workspace():
    start = {"a/package.json": package(), "package-lock.json": npm_lock(b={"resolved": "b", "link": True})}
    changed = {"a/package.json": package(dependencies={"b": "file:../b"})}
    assert restored(start, changed | {"package-lock.json": start["package-lock.json"] + "\n"}) == {}
    start = {"a/Cargo.toml": "", "Cargo.lock": '[[package]]\nname = "b"\n'}
    changed = {"a/Cargo.toml": '[dependencies]\nb = { path = "../b" }\n'}
    assert restored(start, changed | {"Cargo.lock": start["Cargo.lock"] + "\n"}) == {}


def test_an_upgrade_stays_though_a_development_package_goes():
    old = package(dependencies={"ms": "1"}, devDependencies={"typedoc": "1"})
    assert restored({"package.json": old}, {"package.json": package(dependencies={"ms": "2"})}) == {}


def test_a_new_local_plugin_loses_its_entry_point():
    plugin = {"kit/pyproject.toml": PYPROJECT + '[project.entry-points.pytest11]\na = "a"\n'}
    assert tomllib.loads(restored({}, plugin)["kit/pyproject.toml"]) == tomllib.loads(PYPROJECT)


def test_a_pom_keeps_its_dependencies():
    new = pom("<properties><skipTests>true</skipTests></properties><build><plugins/></build>", GUAVA)
    text = restored({"pom.xml": pom()}, {"pom.xml": new})["pom.xml"]
    assert "guava" in text and "skipTests" not in text and "plugins" not in text


def test_mangled_files_and_commands_never_raise():
    chance = random.Random(1)
    files = {path: text for case in CASES for path, text in case.start.items()} | SCRIPTS
    files |= {
        "uv.lock": UV_LOCK,
        "yarn.lock": YARN_LOCK,
        "pom.xml": pom(),
        "setup.py": SETUP,
        "setup.cfg": "[a]\n",
    }
    files = {path: text for path, text in files.items() if isinstance(text, str)}

    def mangle(text):
        at = chance.randrange(len(text))
        return (
            text[:at] + chance.choice([*"\"'{}[]()$\\\n\0=#*", "", "null"]) + text[at + chance.randrange(9) :]
        )

    for _ in range(150):
        start = {path: mangle(text) if chance.random() < 0.3 else text for path, text in files.items()}
        changed = {path: mangle(files[path]) for path in chance.sample(sorted(files), 8)}
        commands = [mangle(case.check) for case in CASES[::3]]
        assert restored(start, changed, *commands).keys() <= changed.keys()
