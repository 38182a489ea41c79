import pytest

from taskyard.errors import TaskyardError
from taskyard.home import Home
from taskyard_common.settings import Settings, load_settings
from taskyard_node.config_file import load_config
from taskyard_node.contract import AttemptFailed
from taskyard_node.executors.registry import create_executors
from taskyard_node.verification.checks import resolve


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "node.toml").write_bytes(text.encode())
        return load_config(load_settings(Home(tmp_path), "node", {"node_config": tmp_path / "node.toml"}))

    return load


def test_no_config_offers_echo_and_the_agents_on_path_for_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "claude").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    config = load_config(Settings())
    assert list(config.executors) == ["echo", "claude", "webhook"]
    assert (config.repos, config.isolation) == ([str(tmp_path), f"{tmp_path}/*"], "sandbox")


def test_a_file_saved_on_windows_with_relative_repos_loads(load, tmp_path):
    config = load('\ufeffslots = 2\r\nrepos = ["./src/*"]\r\n[executors.e]\r\nkind = "echo"\r\n')
    assert (config.slots, config.repos, list(config.executors)) == (2, [f"{tmp_path}/src/*"], ["e"])


def test_consent_to_host_changes_only_the_default(load, monkeypatch):
    monkeypatch.setenv("TASKYARD_NODE_ISOLATION", "host")
    assert (load("").isolation, load('isolation = "sandbox"').isolation) == ("host", "sandbox")


def test_a_host_node_runs_only_named_checks_unless_told_otherwise(load):
    host = load('isolation = "host"\n[checks]\nunit = ["make", "test"]')
    assert resolve("unit", host).argv == ["make", "test"]
    with pytest.raises(AttemptFailed, match="free_form_checks"):
        resolve("ls", host)
    for text in ("", 'isolation = "host"\nfree_form_checks = true'):
        assert resolve("ls", load(text)).argv == ["/bin/sh", "-c", "ls"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("slot = 2", "did you mean 'slots'?"),
        ("slots = 0", "slots is wrong"),
        ("slots = ", "line 1"),
        ('isolation = "docker"', "'sandbox', 'container' or 'host'"),
        ('executors = ["codex"]', "[executors.NAME]"),
        ('[executor.a]\nkind = "echo"', "did you mean 'executors'?"),
        ('[executors.a]\nkind = "codx"', "did you mean 'codex'?"),
        ("[executors.a]", "executors.a.kind is missing"),
        ('[executors."../a"]\nkind = "echo"', "cannot name an executor"),
        ('[executors.a]\nkind = "cmd"\nargs = ["ls"]', "did you mean 'argv'?"),
        ('[executors.a]\nkind = "cmd"\nargv = "make test"', 'write it as ["first", "second"]'),
        ('[executors.a]\nkind = "echo"\nslots = 2', "move it above the first [table]"),
        ('[executors.a]\nkind = "python"\nfunction = "json:nothing"', "cannot load 'json:nothing'"),
        ('[repositories."/srv/*"]\nset_up = "make"', "did you mean 'setup'?"),
        ('[repositories."/srv/*"]\nssh_key = "~no-such-user/key"', "starts with ~/"),
        ('[executors.a]\nkind = "echo"\naccount = "team/a"', "with a slash"),
        ("[checks]\nunit = []", "checks.unit"),
    ],
)
def test_a_fault_gets_one_line_with_the_remedy(load, tmp_path, text, expected):
    with pytest.raises(TaskyardError) as raised:
        create_executors(load(text + "\n").executors, tmp_path)
    assert expected in raised.value.message and "\n" not in raised.value.message
