import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.recipe import Recipe
from taskyard_node.environment.rules import Rules, Service, read_rules, to_toml
from taskyard_node.environment.source.patterns import Patterns, check_pattern, exactly
from tests.node.environment.memory_snapshot import ControlStream, MemorySnapshot

FULL = """\
setup = '''
npm ci
make'''
inputs = ["package.json", "!docs/"]
verify = ["npm test"]
check_files = ["scripts/ci/**"]
protect = ["tests/acceptance/**"]
copy = ["./.env", "config/"]
squash = true

[env]
DATABASE_URL = "postgresql://127.0.0.1/test"
MODE = "test"

[services.web]
run = "npm start"
ready = "curl -fs http://127.0.0.1:3000/"

[services.db]
run = "postgres"
ready_seconds = 5
"""


def read(text, **overrides):
    return read_rules(MemorySnapshot({"taskyard.toml": text}), overrides)


def refusal(text, **overrides):
    with pytest.raises(AttemptFailed) as caught:
        read(text, **overrides)
    assert caught.value.failure.code == FAILURE_CODE_INVALID_TASK
    return caught.value.failure.message


def test_every_key_is_read():
    rules = read(FULL)
    assert (rules.setup, rules.inputs, rules.verify) == (
        "npm ci\nmake",
        ("package.json", "!docs/"),
        ("npm test",),
    )
    assert (rules.check_files, rules.protect) == (("scripts/ci/**",), ("tests/acceptance/**",))
    assert (rules.copy_files, rules.squash, rules.env["MODE"]) == ((".env", "config"), True, "test")
    assert list(rules.services.items()) == [
        ("web", Service(run="npm start", ready="curl -fs http://127.0.0.1:3000/", ready_seconds=60)),
        ("db", Service(run="postgres", ready_seconds=5)),
    ]


def test_no_file_means_the_defaults():
    assert read_rules(MemorySnapshot({}), {}) == read("") == Rules()
    assert (Rules().setup, Rules().inputs) == (None, None)


def test_spellings_that_mean_the_same():
    assert read("\ufeff" + FULL.replace("\n", "\r\n")) == read(FULL)
    assert read("# a\u00a0comment\u200b\n" + FULL) == read(FULL)
    assert read('verify = "echo \U0001f469\u200d\U0001f4bb"').verify == ("echo \U0001f469\u200d\U0001f4bb",)
    assert read('verify = "pytest"').verify == ("pytest",)
    assert read('setup = ""').setup is read("setup = false").setup is False
    assert read('[env]\nGAP = "\\u00a0"').env == {"GAP": "\u00a0"}


def test_a_link_is_followed_only_within_the_commit():
    files = {"taskyard.toml": ControlStream("ci/rules.toml"), "ci/rules.toml": FULL}
    assert read_rules(MemorySnapshot(files), {}) == read(FULL)
    for target in ("../rules.toml", "/rules.toml", "taskyard.toml"):
        assert "links to no file in the repository" in refusal(ControlStream(target))


def test_the_node_wins_key_by_key():
    rules = read(FULL, setup="", copy=[], env={"MODE": "ci"}, services={"web": {"run": "serve"}})
    assert (rules.setup, rules.copy_files, rules.verify) == (False, (), ("npm test",))
    assert rules.env == {"DATABASE_URL": "postgresql://127.0.0.1/test", "MODE": "ci"}
    assert [(name, each.run) for name, each in rules.services.items()] == [
        ("web", "serve"),
        ("db", "postgres"),
    ]
    assert refusal(FULL, inputs=["../x"]).startswith("The node's [repositories] table: ")


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ('# verfy = 1\nsetup = "verfy = 2"\nverfy = []', 3, "did you mean 'verify'?"),
        ('\n"Setup" = "make"', 2, "did you mean 'setup'?"),
        ('copy_files = [".env"]', 1, "is not a setting"),
        ('hosts = ["https://example.com"]', 1, "no scheme or path"),
        ('secrets = ["NPM-TOKEN"]', 1, "cannot name a variable"),
        ('\n[service.web]\nrun = "x"', 2, "did you mean 'services'?"),
        ('[services.a]\nrun = "x"\n[services.b]\nrn = "x"', 4, "did you mean 'run'?"),
        ('[services.a]\nrun = "x"\n[services.b]\nrun = 1', 4, "in quotes"),
        ('\nservices.a = { run = "x", redy = "y" }', 2, "did you mean 'ready'?"),
        ('\n[services.a]\nready = "x"', 2, "is missing"),
        ('[services.a]\nrun = "x"\nready_seconds = 0', 3, "above 0"),
        ('[services.a]\nrun = "x"\nready_seconds = true', 3, "above 0"),
        ('[services."../a"]\nrun = "x"', 1, "cannot name a service"),
        ('[services]\nweb = "x"', 2, "[services.NAME]"),
        ('[[services]]\nrun = "x"', 1, "[services.NAME]"),
        ('[services.a]\nrun = "x"\nverify = ["y"]', 3, "move it above"),
        ('[services]\nverify = ["y"]', 2, "move it above"),
        ('[env]\nA = "b"\nsetup = "make"', 3, "move it above"),
        ('[services.a]\nrun = "x"\nenv = { A = "b" }', 3, "under [env]"),
        ("[env]\nPORT = 3000", 2, "in quotes"),
        ('[env]\n"A=B" = "c"', 2, "cannot name a variable"),
        ('[env]\nA = "\\u0000"', 2, "NUL"),
        ("setup = true", 1, "leave it out"),
        ("setup = 0", 1, "or false"),
        ('setup = ["a", "b"]', 1, "one command"),
        ('squash = "false"', 1, "without quotes"),
        ('inputs = "a"', 1, "must be a list"),
        ('verify = ["a", " "]', 1, "is empty"),
        ('protect = [\n  "a",\n  "./b",\n]', 3, "from the repository's root"),
        ("protect = ['tests\\unit']", 1, "use /"),
        ('inputs = ["*.{js,ts}"]', 1, "braces"),
        ('check_files = ["a[b"]', 1, "close the ["),
        ('check_files = ["[z-a]"]', 1, "as in .gitignore"),
        ('inputs = [""]', 1, "name a file"),
        *(
            (f'copy = ["{path}"]', 1, "inside the repository")
            for path in ("../a", "/a", "~/a", ".", "a/../../b")
        ),
        *((f'copy = ["{path}"]', 1, "git's own") for path in (".git", "a/.GIT/config")),
        ("\nsetup = npm ci", 2, "not TOML"),
        ('\nverify = ["a"\n', 2, "close each"),
        ('setup = "a"\nsetup = "b"', 2, "once"),
        ("setup = \u201cmake\u201d", 1, "straight quotes"),
        ('\nsetup\u00a0= "make"', 2, "U+00A0"),
        ('\nprotect = ["tests\u200b"]', 2, "U+200B"),
        (b'\nsetup = "caf\xe9"', 2, "UTF-8"),
    ],
)
def test_a_fault_names_its_line_and_the_fix(text, line, advice):
    message = refusal(text)
    assert message.startswith(f"taskyard.toml, line {line}: ")
    assert advice in message


def test_limits():
    assert "larger than 64 KiB" in refusal("#" * 70_000)
    assert "nested too deeply" in refusal("verify = " + "[" * 20_000)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\"\\\n")).filter(
        str.strip
    )
)
def test_any_command_is_saved_as_it_is(command):
    rules = read(to_toml(Recipe(command, ("/a",), detected=command), [command]))
    assert (rules.setup, rules.inputs, rules.verify) == (command, ("/a",), (command,))


@pytest.mark.parametrize("path", ["a[1]/b", "a*", "#a", "!a", "a ", "a b", "a\\b", "{a,b}"])
def test_the_pattern_for_a_path_matches_it_alone(path):
    patterns = Patterns([check_pattern(exactly(path))])
    assert patterns.among([path, f"{path}/x", f"x/{path}", "a1/b", "ab", "a"]) == [path, f"{path}/x"]
