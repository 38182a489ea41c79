"""Check files that are known by their names."""

import re
import sys
from functools import cache
from posixpath import basename

from taskyard_node.environment.source.patterns import Patterns
from taskyard_node.verification.check_files.change import Change, folders
from taskyard_node.verification.check_files.roles import SOURCE, SOURCE_FOLDERS

_TEST_NAMES = """
    test_*.py *_test.py *_tests.py *.test.* *.test-d.* *.tst.ts *.cy.[jt]s *.cy.[jt]sx
    *[-_]test.[jt]s *[-_]test.[cm][jt]s *[-_]test.[jt]sx test-*.[jt]s test-*.[cm][jt]s *[-_]spec.[jt]s
    *.spec.[jt]s *.spec.[jt]sx *.spec.[cm][jt]s *.spec.coffee *.spec.lua *.spec.sh
    *.e2e.* *.e2e-spec.* *_test.go *_test.rb *_spec.rb test_*.rb *Test.php *.phpt *_test.exs *_test.dart
    test_*.c test_*.cc test_*.cpp *_test.c *_test.cc *_test.cpp *_tests.c *_tests.cpp *_unittest.cc
    *Tests.cs *Tests.fs *Tests.swift *.Tests.ps1 *.bats *[-_]test.sh test[-_]*.sh *_spec.sh *_spec.lua
"""
_TEST_DATA = """
    tests/ __tests__/ __test__/ testdata/ test_data/ test-data/ testsuite/ testsuites/ testFixtures/
    *_tests/ *-tests/ *.Tests/ *.Test/ *.UnitTests/ *.IntegrationTests/ test-d/ cypress/ /t/ /Tests/
    __snapshots__/ __image_snapshots__/ __mocks__/ __fixtures__/ *-snapshots/ test-fixtures/ test_fixtures/
    **/src/*Test/ **/src/it/ step_definitions/ /features/steps/ /features/support/ /features/environment.py
    *.feature *.snap *.snapshot *.ambr *.approved.* *.verified.* conftest.py
    /test.* /tests.* /runtests.* /run_tests.* /run-tests.*
    test[-_]helper.* test[-_]helpers.* spec_helper.* rails_helper.rb setupTests.* test[-.]setup.*
"""
_CONFIG = """
    /taskyard.toml .gitignore .gitattributes .gitmodules .ignore .editorconfig .pre-commit-config.yaml
    justfile Justfile .justfile Taskfile.y*ml Rakefile .shellcheckrc .shellspec .yamllint* .markdownlint*
    .tool-versions mise.toml .mise.toml .python-version .nvmrc .node-version .env.test .env.test.*

    pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml toxfile.py noxfile.py .coveragerc
    .coveragerc.toml ruff.toml .ruff.toml .flake8 .pylintrc pylintrc pylintrc.toml mypy.ini .mypy.ini
    pyrightconfig.json ty.toml pyrefly.toml .isort.cfg .bandit .stestr.conf nose2.cfg unittest.cfg
    .codespellrc pip.conf uv.toml poetry.toml pdm.toml hatch.toml sitecustomize.py usercustomize.py
    sitecustomize/ usercustomize/ *.dist-info/ *.egg-info/ __pycache__/ *.pyc .venv/ /venv/ .tox/ .nox/
    site-packages/ .pytest_cache/ .mypy_cache/ .ruff_cache/

    node_modules/ .npmrc .yarnrc .yarnrc.yml **/.yarn/releases/ **/.yarn/plugins/ .pnpmfile.?js .pnp.*
    bunfig.toml jest.config.* jest.setup.* jest-*.json vitest.config.* vitest.*.config.* vitest.setup.*
    vitest.workspace.* .mocharc* mocha.opts karma.conf.* playwright.config.* cypress.config.* ava.config.*
    wdio.conf.* jasmine.json .taprc .borp.y*ml .nycrc* nyc.config.* .c8rc* .eslintrc* .eslintignore
    eslint.config.* eslint-suppressions.json .eslintcache .oxlintrc.json .prettierrc* prettier.config.*
    .prettierignore biome.json biome.jsonc .stylelintrc* stylelint.config.* .stylelintignore .jshintrc
    .jshintignore xo.config.* .xo-config* *.tsbuildinfo
    .flowconfig .babelrc* babel.config.* .swcrc turbo.json nx.json lerna.json Gruntfile.* gulpfile.*

    .golangci.* staticcheck.conf **/vendor/github.com/stretchr/ **/vendor/github.com/onsi/
    **/vendor/github.com/google/go-cmp/ **/vendor/gotest.tools/
    .cargo/ rust-toolchain rust-toolchain.toml clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml
    nextest.toml tarpaulin.toml .tarpaulin.toml deny.toml Makefile.toml

    mvnw mvnw.cmd .mvn/ gradlew gradlew.bat **/gradle/wrapper/ buildSrc/ build-logic/ testng.xml
    junit-platform.properties checkstyle*.xml spotbugs*.xml detekt*.yml

    .rspec .rubocop*.yml .standard.yml .simplecov .bundle/ phpunit.xml* phpunit.dist.xml phpstan*.neon*
    psalm*.xml* phpcs.xml* .phpcs.xml* .php-cs-fixer* behat.yml* /vendor/bin/ /vendor/phpunit/
    /vendor/autoload.php CTestConfig.cmake CTestCustom.cmake* CTestTestfile.cmake CMakePresets.json
    CMakeUserPresets.json .clang-tidy .clang-format .bazelrc *.runsettings xunit.runner.json
    Directory.Build.rsp [Nn]u[Gg]et.[Cc]onfig .globalconfig dotnet-tools.json
"""
TEST_NAMES = Patterns(_TEST_NAMES.split())
_ALWAYS = Patterns(f"{_TEST_NAMES} {_TEST_DATA} {_CONFIG}".split())

# Products use these names too: django/test/, numpy/testing/, werkzeug/test.py, jinja2/tests.py.
_DOUBTFUL_FOLDER = re.compile(
    r"test|testing|specs?|e2e|fixtures?|mocks?|snapshots|goldens?|expected|cassettes|test[-_]?(utils?|helpers?)",
    re.I,
)
_DOUBTFUL_FILE = re.compile(
    r"tests?\.(?!rst|md|txt|html)\w+|test\w+\.py|\w+(Test|Tests|IT|Spec)\.(java|kt|scala|groovy|cs)"
)
_EXPECTED = re.compile(r"(.*[-_.])?(expected|golden)([-_.].*)?")
_DEFINES_TESTS = re.compile(
    r"^[ \t]*(assert |self\.assert|with pytest)"
    r"|^[ \t]*(describe|it|test)\(|\bassert[.(]|^[ \t]*(@Test|\[(Fact|Theory|Test\w*)\]|#\[test\])",
    re.M,
)

# Python's checkers and what they import, by the names of their modules and distributions.
PYTHON_TOOLS = re.compile(
    r"_?pytest([-_].*)?|py|pluggy|iniconfig|exceptiongroup|pygments|packaging|tomli|execnet|xdist|nose2?"
    r"|hypothesis|coverage|tox([-_].*)?|nox|ruff|flake8([-_].*)?|pycodestyle|pyflakes|pylint|black|isort"
    r"|mypy|(based)?pyright|ty|pip|uv|syrupy|testtools|behave|python[\d.]*"
)


class Conventions:
    def __init__(self, change: Change) -> None:
        self._start, self._end = change.start, change.end
        self._holds_tests = cache(self._folder_holds_tests)

    def __contains__(self, path: str) -> bool:
        if path in _ALWAYS or self._shadows_module(path):
            return True
        name = basename(path)
        if name.endswith(".pth"):  # Also the suffix of PyTorch's weights, which are binary.
            return any("\0" not in (tree.text(path) or "\0") for tree in (self._start, self._end))
        if _EXPECTED.fullmatch(name) and not SOURCE.fullmatch(name):
            return True
        if _DOUBTFUL_FILE.fullmatch(name) and self._defines_tests(path):
            return True
        doubtful = (folder for folder in folders(path) if _DOUBTFUL_FOLDER.fullmatch(basename(folder)))
        return any(self._serves_tests(folder, path) for folder in doubtful)

    def _defines_tests(self, path: str) -> bool:
        text = self._start.text(path) or self._end.text(path) or ""
        if path.endswith(".py") and not re.search(r"^[ \t]*(async )?def test", text, re.M):
            return False
        return _DEFINES_TESTS.search(text) is not None

    def _serves_tests(self, folder: str, path: str) -> bool:
        *outer, name = folder.lower().split("/")
        if not outer or (outer[-1], name) == ("src", "test"):
            return True
        if "main" in outer and "src" in outer:
            return False
        if not SOURCE.fullmatch(path) and not name.startswith("spec"):
            return True
        if path.endswith(".go"):  # Any package has tests beside it. Mocks must follow their interfaces.
            return name.startswith(("testutil", "testhelper", "fixture", "e2e"))
        is_python_package = self._start.has(f"{folder.rpartition('/')[0]}/__init__.py")
        if not is_python_package and SOURCE_FOLDERS.isdisjoint(outer):
            return True
        if not is_python_package and name.startswith(("fixture", "mock", "test-", "test_", "testutil")):
            return True
        return self._holds_tests(folder)

    def _folder_holds_tests(self, folder: str) -> bool:
        inside = (path.removeprefix(f"{folder}/") for path in self._start.under(folder))
        return any(
            path in TEST_NAMES and "tests/" not in path and "__tests__/" not in path for path in inside
        )

    def _shadows_module(self, path: str) -> bool:
        """A new module that Python would import in place of the runner, or of one that the runner uses."""
        found = re.fullmatch(r"(.*?/)??(\w+)(\.py|(\.[\w-]+)?\.so|/__(init|main)__\.py)", path)
        if not found:
            return False
        folder, name = found[1] or "", found[2]
        if folder:  # It may be on the path, or be installed.
            if not re.fullmatch("_?pytest|pluggy|iniconfig", name) or self._end.has(f"{folder}__init__.py"):
                return False
        elif not PYTHON_TOOLS.fullmatch(name) and name not in sys.stdlib_module_names:
            return False
        return not any(self._start.has(f"{folder}{name}{rest}") for rest in (".py", "/__init__.py"))
