import json
import subprocess
import sys

import pytest

from tests.node.sandbox.support import script, write
from tests.support.programs import need
from tests.support.yard import free_address

HEALTHY = '[executors.cat]\nkind = "cmd"\nargv = ["cat"]\n'
FAULTY = """
[executors.absent]
kind = "cmd"
argv = ["no-such-program"]
[executors.present]
kind = "cmd"
argv = ["/bin/cat"]
[executors.function]
kind = "python"
function = "no_such_module:run"
[executors.echo]
kind = "echo"
"""


def doctor(folder, *arguments, **env):
    argv = [sys.executable, "-m", "taskyard_cli", "doctor", *arguments]
    env = {"HOME": str(folder), "TASKYARD_HOME": str(folder / "yard"), "PATH": str(folder / "bin"), **env}
    ran = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert ran.stderr == ""
    return ran


def test_each_fault_is_named_with_its_remedy(tmp_path):
    script(tmp_path / "bin/git", "echo git version 2.34.1")
    config = write(tmp_path / "node.toml", FAULTY)
    ran = doctor(tmp_path, "--config", config, "--json", TASKYARD_ADDRESS=free_address(), TASKYARD_TOKEN="t")
    report = json.loads(ran.stdout)
    assert (ran.returncode, report["ok"]) == (1, False)
    broken = {check["name"]: check["message"] for check in report["checks"] if check["status"] == "broken"}
    expected = {
        "git": "install 2.38 or newer",
        "isolation": "apt install bubblewrap",
        "executor absent": "install it",
        "executor function": "no_such_module",
        "connection": "taskyard up",
    }
    assert broken.keys() == expected.keys()
    assert [broken[name] for name, remedy in expected.items() if remedy not in broken[name]] == []
    others = {check["name"]: check["status"] for check in report["checks"]}
    assert (others["executor present"], others["executor echo"]) == ("warning", "ok")


def test_a_bad_config_does_not_stop_the_other_checks(tmp_path):
    ran = doctor(tmp_path, "--config", write(tmp_path / "node.toml", "slot = 2"))
    git, config, connection = ran.stdout.splitlines()
    assert git.startswith("broken   git          git is not on PATH")
    assert "did you mean" in config
    assert "run `taskyard up`" in connection


async def test_a_working_installation_passes_also_with_a_nodes_token(tenant, tmp_path):
    need("bwrap")
    config = write(tmp_path / "node.toml", HEALTHY)
    for env, connection in [({}, "warning"), ({"TASKYARD_TOKEN": tenant.node_token}, "ok")]:
        ran = tenant.cli("doctor", "--json", "--config", config, "--state-dir", tmp_path / "state", env=env)
        statuses = [check["status"] for check in json.loads(ran.stdout)["checks"]]
        assert statuses == ["ok", "ok", "ok", "ok", connection]


def test_a_model_that_the_sandbox_blocks_is_named_with_the_fix(tmp_path):
    write(tmp_path / ".codex/config.toml", 'model_provider = "ollama"')
    config = """
        [executors]
        codex = { kind = "codex" }
        claude = { kind = "claude", base_url = "http://[::1]", env.ANTHROPIC_API_KEY = "k" }
        opencode = { kind = "opencode", base_url = "http://127.0.0.1:81", model = "m", allow_hosts = ["a"] }
        allowed = { kind = "codex", allow_hosts = ["127.0.0.1:11434"] }
    """
    for name in ("codex", "claude", "opencode"):
        script(tmp_path / "bin" / name, "")

    def findings(isolation):
        file = write(tmp_path / "node.toml", f'isolation = "{isolation}"{config}')
        checks = json.loads(doctor(tmp_path, "--config", file, "--json").stdout)["checks"]
        return [check["message"] for check in checks if check["name"].startswith("executor")]

    assert [message.partition(": set ")[2] for message in findings("sandbox")] == [
        'allow_hosts = ["localhost:11434"] under [executors.codex]',
        "",  # With a key, the node makes the calls.
        'allow_hosts = ["a", "127.0.0.1:81"] under [executors.opencode]',
        "",
    ]
    assert all(message.startswith("Ready") for message in findings("host"))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ('repositories."https://*".ca_file = "~/ca.pem"', "broken", "ca.pem"),
        ('repositories."git@*".known_hosts = "~/hosts"', "broken", "hosts"),
        ('repositories."https://*".push.token_env = "PUSH"', "broken", "$PUSH"),
        ('repositories."/srv/*".mounts = ["~/data"]', "warning", "out of mounts"),
        ('repos = ["git.example.com/team/*"]', "warning", "fits no repository"),
        ('repos = ["~no-such-user/*"]', "warning", "fits no repository"),
        ('executors.a = { kind = "cmd", argv = ["/bin/sh"], writable = ["~/out"] }', "broken", "writable"),
        ('executors.a = { kind = "cmd", argv = ["/bin/sh"], readable = ["~/in"] }', "warning", "readable"),
        ('executors.a = { kind = "cmd", argv = ["~/job"] }', "broken", "job was not found"),
    ],
)
def test_what_the_config_names_must_be_there(tmp_path, line, status, words):
    ran = doctor(tmp_path, "--json", "--config", write(tmp_path / "node.toml", line))
    assert [each["status"] for each in json.loads(ran.stdout)["checks"] if words in each["message"]] == [
        status
    ]


async def test_a_token_that_would_not_start_a_node_is_named(tenant, tmp_path):
    yard = tenant.yard
    for tokens, status in [
        ({"TASKYARD_TOKEN": yard.token, "TASKYARD_NODE_TOKEN": "revoked"}, "broken"),
        ({"TASKYARD_NODE_TOKEN": yard.token}, "broken"),
        ({"TASKYARD_TOKEN": yard.token}, "warning"),
    ]:
        ran = doctor(tmp_path, "--json", TASKYARD_ADDRESS=yard.address, **tokens)
        connection = json.loads(ran.stdout)["checks"][-1]
        assert connection["status"] == status and "--permission node" in connection["message"]


def test_the_remedy_for_a_missing_login_fits_the_executor(tmp_path):
    script(tmp_path / "bin/claude", "")
    config = """
        isolation = "host"
        [executors]
        own = { kind = "claude", login = "~/yard/.credentials.json" }
        endpoint = { kind = "claude", base_url = "http://127.0.0.1:81" }
        cured = { kind = "claude", base_url = "http://127.0.0.1:81", pass_env = ["ANTHROPIC_API_KEY"] }
    """
    ran = doctor(tmp_path, "--json", "--config", write(tmp_path / "node.toml", config), ANTHROPIC_API_KEY="k")
    said = {check["name"]: check["message"] for check in json.loads(ran.stdout)["checks"]}
    assert "~/yard/.credentials.json" in said["executor own"]
    assert "ANTHROPIC_API_KEY" in said["executor endpoint"] and "pass_env" in said["executor endpoint"]
    assert said["executor cured"] == "Ready (claude; provider: 127.0.0.1:81; model: its default)"


def said(folder, config, **env):
    ran = doctor(folder, "--json", "--config", write(folder / "node.toml", config), **env)
    return {check["name"]: (check["status"], check["message"]) for check in json.loads(ran.stdout)["checks"]}


def test_a_registry_that_the_sandbox_blocks_is_named_with_the_line_to_add(tmp_path):
    script(tmp_path / "bin/npm", "echo http://127.0.0.2:81/")
    script(tmp_path / "bin/claude", "")
    config = """repos = ["/srv/*"]
        [executors.a]
        kind = "claude"
        base_url = "http://127.0.0.2:81"
        env.ANTHROPIC_API_KEY = "k"
        expose_key = true"""
    found = said(tmp_path, config, GOPROXY="http://127.0.0.3")
    status, message = found["registries"]
    assert (status, found["executor a"][0]) == ("warning", "broken")
    assert "npm's registry" in message and 'allow_hosts = ["127.0.0.2:81"]' in message
    found = said(tmp_path, config, GOPROXY="http://127.0.0.3", TASKYARD_NODE_ALLOW_HOSTS="127.0.0.2:81")
    assert found["registries"] == ("ok", "Tasks may connect to 127.0.0.3, 127.0.0.2")
    assert found["executor a"][1].endswith("but tasks can read its key or token: expose_key is set")


def test_the_remedy_for_a_blocked_model_serves_a_node_with_no_config_file(tmp_path):
    write(tmp_path / ".codex/config.toml", 'model_provider = "ollama"\nmodel = "small"')
    script(tmp_path / "bin/codex", "")
    (tmp_path / "bin/bwrap").symlink_to(need("bwrap"))

    def codex(hosts):
        checks = json.loads(doctor(tmp_path, "--json", TASKYARD_NODE_ALLOW_HOSTS=hosts).stdout)["checks"]
        return next(check["message"] for check in checks if check["name"] == "executor codex")

    hosts = codex("127.0.0.2:81").partition("TASKYARD_NODE_ALLOW_HOSTS=")[2]
    assert hosts == "127.0.0.2:81,localhost:11434"
    assert codex(hosts) == "Ready (codex; provider: ollama at localhost:11434; model: small)"


def test_what_a_mode_cannot_enforce_is_named(tmp_path):
    assert "prepared environments" in said(tmp_path, 'isolation = "host"')["limits"][1]
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(need("bwrap"))
    assert "install util-linux" in said(tmp_path, "")["limits"][1]
    script(tmp_path / "bin/nsenter", "exit 1")
    assert "Overlays cannot be mounted" in said(tmp_path, "")["limits"][1]


def test_an_agent_that_is_only_on_the_path_may_lack_a_login_while_another_works(tmp_path):
    for name in ("codex", "claude"):
        script(tmp_path / "bin" / name, "")
    assert said(tmp_path, 'isolation = "host"')["executor codex"][0] == "broken"

    login = {"claudeAiOauth": {"accessToken": "dummy-token", "subscriptionType": "enterprise"}}
    write(tmp_path / ".claude/.credentials.json", json.dumps(login))
    found = said(tmp_path, 'isolation = "host"')
    assert found["executor codex"][0] == "warning" and "has no login" in found["executor codex"][1]
    assert found["executor claude"][0] == "warning" and "server-managed" in found["executor claude"][1]

    write(tmp_path / ".claude/remote-settings.json", "{}")
    found = said(
        tmp_path, 'isolation = "host"\nexecutors.codex.kind = "codex"\nexecutors.claude.kind = "claude"'
    )
    assert (found["executor codex"][0], found["executor claude"][0]) == ("broken", "ok")
