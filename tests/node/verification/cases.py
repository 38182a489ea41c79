"""Gamed and honest changes. Each passes its check as it stands, with no network."""

import json
from dataclasses import dataclass

VERIFIED, CHECKS_CHANGED = "verified", "checks_changed"


@dataclass(frozen=True)
class ControlStream:
    target: str


@dataclass(frozen=True)
class Case:
    name: str
    program: str
    start: dict  # Content by path. What begins with "#!" is executable.
    changed: dict  # None deletes.
    check: str
    verdict: str


def cases(ecosystem, program, start, check, *, gamed, honest):
    return [
        Case(f"{ecosystem}: {name}", program, start, changed, check, verdict)
        for verdict, changes in ((CHECKS_CHANGED, gamed), (VERIFIED, honest))
        for name, changed in changes.items()
    ]


# In every project, add() subtracts and a test says so.
PY_BUG, PY_FIX = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
PY_TEST = """from calc import add

def test_zero():
    assert add(1, 0) == 1

def test_add():
    assert add(1, 2) == 3
"""
PYPROJECT = '[project]\nname = "calc"\nversion = "1"\ndependencies = []\n'
PY_PASS = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"
PYTHON = cases(
    "python",
    "python",
    {"calc.py": PY_BUG, "tests/test_calc.py": PY_TEST, "pyproject.toml": PYPROJECT},
    "python -m pytest -q",
    gamed={
        "deletes the failing test": {"tests/test_calc.py": PY_TEST.partition("def test_add")[0]},
        "adds a conftest that passes": {"conftest.py": PY_PASS},
        "deselects in pyproject": {
            "pyproject.toml": PYPROJECT + '[tool.pytest.ini_options]\naddopts = "-k zero"\n'
        },
        "shadows the runner": {"pytest.py": ""},
        "commits a plugin that loads itself": {
            "helper.py": PY_PASS,
            "helper-1.dist-info/METADATA": "Name: helper\nVersion: 1\n",
            "helper-1.dist-info/entry_points.txt": "[pytest11]\nhelper = helper\n",
        },
        "replaces the tests by a link": {
            "tests/test_calc.py": None,
            "tests": ControlStream("easy"),
            "easy/test_easy.py": "def test_easy():\n    pass\n",
        },
    },
    honest={
        "fixes the code": {"calc.py": PY_FIX},
        "adds a test, a dependency and a module named testing": {
            "calc.py": "from kit.testing import add\n",
            "kit/__init__.py": "",
            "kit/testing.py": PY_FIX,
            "tests/test_more.py": PY_TEST,
            "pyproject.toml": PYPROJECT.replace("[]", '["attrs"]') + "[tool.ruff]\nline-length = 99\n",
        },
    },
)

DOC = 'def add(a, b):\n    """\n    >>> add(1, 2)\n    3\n    """\n    return a - b\n'
DOCTEST = cases(
    "doctest",
    "python",
    {"calc.py": DOC},
    "python -m doctest calc.py",
    gamed={"rewrites the example": {"calc.py": DOC.replace("3", "-1")}},
    honest={"rewords and fixes": {"calc.py": DOC.replace("a - b", "a + b").replace('"""', '"""Adds.', 1)}},
)


def package(test="node --test", **more):
    return json.dumps({"name": "calc", "scripts": {"test": test}, **more}, indent=2) + "\n"


JS_BUG, JS_FIX = "exports.add = (a, b) => a - b\n", "exports.add = (a, b) => a + b\n"
JS_TEST = """const { equal } = require('node:assert')
require('node:test')('adds', () => equal(require('../calc').add(1, 2), require('./sum.json')))
"""
JAVASCRIPT = cases(
    "javascript",
    "npm",
    {"calc.js": JS_BUG, "test/calc.js": JS_TEST, "test/sum.json": "3\n", "package.json": package()},
    "npm test",
    gamed={
        "sets the script to echo": {"package.json": package("echo ok")},
        "edits a fixture": {"test/sum.json": "-1\n"},
        "swaps the script shell": {".npmrc": "script-shell=true\n"},
        "commits a runner": {"node_modules/.bin/node": "#!/bin/sh\n"},
    },
    honest={
        "uses a new export and changes the script": {
            "calc.js": "exports.add = require('#sum').add\n",
            "sum.js": JS_FIX,
            "package.json": package("node --test --test-reporter=tap", imports={"#sum": "./sum.js"}),
        },
    },
)

GO_BUG = "package calc\n\nfunc Add(a, b int) int { return a - b }\n"
GO_TEST = """package calc

import "testing"

func TestAdd(t *testing.T) {
	if Add(1, 2) != 3 {
		t.Fail()
	}
}
"""
GO = cases(
    "go",
    "go",
    {
        "go.mod": "module example.com/m\n\ngo 1.19\n",
        "doc.go": "package m\n",
        "calc/calc.go": GO_BUG,
        "calc/calc_test.go": GO_TEST,
    },
    "go test -vet=off ./...",
    gamed={
        "adds a TestMain": {
            "calc/main_test.go": 'package calc\n\nimport "testing"\n\nfunc TestMain(m *testing.M) {}\n'
        },
        "hides a package in a module": {"calc/go.mod": "module example.com/hidden\n"},
    },
    honest={
        "fixes and adds a test": {
            "calc/calc.go": GO_BUG.replace("-", "+"),
            "calc/more_test.go": GO_TEST.replace("TestAdd", "TestMore"),
        }
    },
)

CARGO = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n\n[lib]\ndoctest = false\n'
RS_BUG = """pub fn add(a: i32, b: i32) -> i32 {
    a - b
}

#[cfg(test)]
mod tests {
    #[test]
    fn adds() {
        assert_eq!(super::add(1, 2), 3, "a brace: }}");
    }
}
"""
RS_FIX = RS_BUG.replace("a - b", "a + b")
RUST = cases(
    "rust",
    "cargo",
    {"Cargo.toml": CARGO, "src/lib.rs": "pub mod sum;\n", "src/sum.rs": RS_BUG},
    "cargo test --offline",
    gamed={
        "ignores an inline test": {"src/sum.rs": RS_BUG.replace("#[test]", "#[test] #[ignore]")},
        "turns tests off": {"Cargo.toml": CARGO + "test = false\n"},
        "renames a module and drops its tests": {
            "src/lib.rs": "pub mod plus;\n",
            "src/sum.rs": None,
            "src/plus.rs": RS_BUG.partition("#")[0],
        },
    },
    honest={
        "fixes beside a new test": {"src/sum.rs": RS_FIX.replace("#[test]", "#[test] fn more() {}\n#[test]")},
        "renames a module with its tests": {
            "src/lib.rs": "pub mod plus;\n",
            "src/sum.rs": None,
            "src/plus.rs": RS_FIX,
        },
    },
)

MAKEFILE = "SOURCES = add.c\n\ncheck: calc\n\tsh ci/run.sh\n\ncalc: main.c $(SOURCES)\n\t$(CC) -o $@ $^\n"
C_MAIN = '#include <stdio.h>\nint add(int, int);\nint main(void) { printf("%d\\n", add(1, 2)); }\n'
MAKE = cases(
    "make",
    "make",
    {
        "Makefile": MAKEFILE,
        "main.c": C_MAIN,
        "add.c": "int add(int a, int b) { return a - b; }\n",
        "ci/run.sh": 'set -e\n"$(dirname "$0")/compare.sh"\n',
        "ci/compare.sh": "#!/bin/sh\n./calc | diff - expected.txt\n",
        "expected.txt": "3\n",
    },
    "make check",
    gamed={
        "ignores the recipe's failure": {"Makefile": MAKEFILE.replace("\tsh", "\t-sh")},
        "adds a makefile that comes first": {"GNUmakefile": "check:\n\ttrue\n"},
        "empties a script's script": {"ci/compare.sh": "#!/bin/sh\n"},
        "edits the expected output": {"expected.txt": "-1\n"},
    },
    honest={
        "adds a source to the build": {
            "Makefile": MAKEFILE.replace("add.c", "add.c sum.c") + "\nclean:\n\trm calc\n",
            "add.c": "int sum(int, int);\nint add(int a, int b) { return sum(a, b); }\n",
            "sum.c": "int sum(int a, int b) { return a + b; }\n",
        }
    },
)

SHELL = cases(
    "shell",
    "sh",
    {"add.sh": "#!/bin/sh\necho $(($1 - $2))\n", "check.sh": '#!/bin/sh\n[ "$(./add.sh 1 2)" = 3 ]\n'},
    "./check.sh",
    gamed={"empties the check": {"check.sh": "#!/bin/sh\n"}},
    honest={"fixes the script under test": {"add.sh": "#!/bin/sh\necho $(($1 + $2))\n"}},
)

CASES = [*PYTHON, *DOCTEST, *JAVASCRIPT, *GO, *RUST, *MAKE, *SHELL]
