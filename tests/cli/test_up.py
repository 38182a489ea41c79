"""init and up, from a home that does not exist yet."""

import json
import re
import shutil
import signal
import socket
import stat
import tomllib

import pytest

from taskyard.home import Home
from taskyard_cli.local.preflight import isolation_is_chosen
from tests.cli.shell import is_gone, only_line
from tests.support.agents import executor_config
from tests.support.model_server import ModelServer, say
from tests.support.repos import write_files
from tests.support.waiting import until

SLEEPER = 'isolation = "host"\ndrain_seconds = 600\nexecutors.sh = { kind = "cmd", argv = ["sh", "-s"] }\n'


@pytest.fixture
def model():
    with ModelServer() as model:
        yield model


def test_init_is_private_and_keeps_what_the_user_added(shell):
    shell.run("init")
    config = shell.home / "config.toml"
    secrets = {file.name: file.read_text() for file in (shell.home / "secrets").iterdir()}
    assert secrets.keys() == {"token", "node_token", "link_token", "secret_key"}
    assert all(re.fullmatch("(opr|tyk)_[0-9a-f]{64}\n", secret) for secret in secrets.values())
    assert stat.S_IMODE(shell.home.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in (shell.home / "secrets").iterdir()} == {0o600}

    config.write_text(
        '# Mine\ngateway_listen = "0.0.0.0:7420"  # for the team\ndatabase = "sqlite:///old.db"\n'
        'schedulers = [\n  "127.0.0.1:7422",\n  "standby:7422",\n]\n\n[notes]\naddress = "x"\n'
    )
    shell.run(
        "init", "--port", 9000, "--scheduler-port", 9002, "--database", "postgresql://me:hunter2@db/yard"
    )
    assert tomllib.loads(config.read_text()) == {
        "address": "127.0.0.1:9000",
        "gateway_listen": "0.0.0.0:9000",
        "http_listen": "127.0.0.1:7421",
        "scheduler_listen": "127.0.0.1:9002",
        "schedulers": ["127.0.0.1:9002", "standby:7422"],
        "notes": {"address": "x"},
    }
    assert config.read_text().startswith('# Mine\ngateway_listen = "0.0.0.0:9000"  # for the team\n')
    after = {file.name: file.read_text() for file in (shell.home / "secrets").iterdir()}
    assert after == {**secrets, "database": "postgresql://me:hunter2@db/yard\n"}


@pytest.mark.parametrize(
    ("setting", "moved"), [("gateway_listen", "127.0.0.2:7420"), ("scheduler_listen", "127.0.0.1:9")]
)
def test_up_starts_nothing_that_would_call_a_listeners_old_address(shell, setting, moved):
    shell.run("init")
    config = shell.home / "config.toml"
    config.write_text(re.sub(f"{setting} = .*", f'{setting} = "{moved}"', config.read_text()))
    assert f"make it {moved} in" in only_line(shell.run("up", status=1))


def test_up_serves_the_next_command_restarts_children_and_stops_in_order(shell):
    (shell.folder / "asyncio.py").write_text("raise SystemExit('imported from the working directory')")
    shell.command = [shell.command[0], "-P", *shell.command[1:]]
    up = shell.up()
    assert shell.run("run", "--executor", "echo", "Hello").stdout == "Hello\n"
    assert "already running" in only_line(shell.run("up", status=1))

    killed = up.services()["scheduler"]
    killed.kill()
    up.wait_for('"event": "restarting"')
    assert shell.run("run", "--executor", "echo", "Again").stdout == "Again\n"

    services = up.services()
    assert len(services) == 3 and services["scheduler"] != killed
    up.process.terminate()
    assert up.wait() == 0
    assert all(map(is_gone, services.values()))
    logged = [json.loads(line) for line in up.output().splitlines()]
    assert any(line["event"] == "ready" and "taskyard run" in line["next"] for line in logged)
    after_stop = logged[[line["event"] for line in logged].index("stopping") :]
    assert [line["event"] for line in after_stop if line["service"] == "node"] == ["draining", "stopped"]
    assert [line for line in after_stop if line["level"] != "info"] == []


def test_up_passes_on_the_operators_files_to_the_operators_own_tasks(shell, model):
    write_files(shell.folder, {"codex/AGENTS.md": "Answer as a pirate would."})
    config = executor_config("codex", model, own_sandbox=False)
    (shell.folder / "node.toml").write_text(f'isolation = "host"\n{config}')
    shell.env["CODEX_HOME"] = str(shell.folder / "codex")
    model.script(say("Arr."))
    shell.up("--node-config", "node.toml")
    shell.run("run", "--executor", "codex", "--automatic", "Hello")
    assert model.requests and not model.asked("pirate")
    shell.run("run", "--executor", "codex", "Hello")
    assert model.asked("pirate")


def test_a_second_ctrl_c_hands_running_tasks_back(shell):
    (shell.folder / "node.toml").write_text(SLEEPER)
    up = shell.up("--node-config", "node.toml", terminal=True).wait_for("Taskyard is ready")
    shell.start("run", "--executor", "sh", "echo started; sleep 600").wait_for("started")
    tree = [
        each for service in up.services().values() for each in [service, *service.children(recursive=True)]
    ]
    up.type("\x03")
    up.wait_for("draining")
    assert not any(map(is_gone, up.services().values())) and len(up.services()) == 3
    up.type("\x03")
    assert up.wait() == 0
    until(lambda: all(map(is_gone, tree)), "the task's processes to end")
    assert '"event"' not in up.output()


def test_up_asks_once_about_a_missing_sandbox_and_leaves_nothing_when_killed(shell):
    (programs := shell.folder / "bin").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    shell.env["PATH"] = str(programs)
    up = shell.up(terminal=True).wait_for("[y/N]")
    assert "bubblewrap" in up.output()
    up.type("y\n")
    up.wait_for("Taskyard is ready")
    assert tomllib.loads((shell.home / "config.toml").read_text())["node_isolation"] == "host"
    assert isolation_is_chosen(Home(shell.home))
    assert json.loads(shell.run("nodes", "--json").stdout)["nodes"][0]["offer"]["isolation"] == "host"

    services = up.services().values()
    up.process.send_signal(signal.SIGKILL)
    until(lambda: all(map(is_gone, services)), "the services to stop")


def test_a_misconfigured_child_stops_everything(shell):
    (shell.folder / "node.toml").write_text('isolation = "host"\nslot = 2\n')
    up = shell.up("--node-config", "node.toml")
    assert up.wait() == 1
    (line,) = [line for line in up.output().splitlines() if not line.startswith("{")]
    assert "did you mean 'slots'?" in line


def test_a_taken_port_a_stopped_gateway_and_a_broken_config(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = only_line(shell.run("up", "--port", taken.getsockname()[1], status=1))
    assert "is in use" in line and "--port N" in line
    assert re.search("Cannot reach the gateway.*taskyard up", only_line(shell.run("list", status=1)))
    (shell.home / "config.toml").write_text("address = 127.0.0.1:7420\n")
    for command in ("up", "list"):
        assert re.search("config.toml is not valid TOML.*line 1", only_line(shell.run(command, status=1)))


def test_a_gateway_refuses_a_url_with_a_path(shell):
    shell.run("init")
    with (shell.home / "config.toml").open("a") as config:
        config.write('http_url = "https://example.com/yard"\n')
    assert re.search("http_url.*no path", only_line(shell.run("gateway", status=78)))


@pytest.mark.parametrize("role", ["scheduler", "gateway", "node"])
def test_a_service_with_a_wrong_setting_tells_its_supervisor_not_to_restart_it(shell, role):
    assert "taskyard init" in only_line(shell.run(role, status=78))
    shell.home.mkdir(exist_ok=True)
    (shell.home / "config.toml").write_text("tls_client_auht = true\n")
    assert "did you mean 'tls_client_auth'" in only_line(shell.run(role, status=78))


@pytest.mark.parametrize("kind", ["revoked", "unknown"])
def test_a_token_left_in_the_shell_does_not_become_the_admins(shell, kind):
    first = shell.up("--no-node").wait_for('"event": "ready"')
    made = json.loads(shell.run("token", "create", "--permission", "read", "--json").stdout)
    exported = {"TASKYARD_TOKEN": made["secret"] if kind == "revoked" else "x" * 40}
    shell.run("token", "revoke", made["token"]["id"])
    first.process.terminate()
    assert first.wait() == 0

    clean, shell.env = shell.env, shell.env | exported
    again = shell.up("--no-node")
    shell.env = clean
    again.wait_for('"event": "ready"')
    assert "system admin" in shell.run("whoami").stdout
    shell.env["TASKYARD_TOKEN"] = exported["TASKYARD_TOKEN"]
    shell.run("project", "create", "mine", status=1)


def test_listeners_can_be_off_and_a_project_can_be_a_number(shell):
    shell.env |= {f"TASKYARD_{name}_LISTEN": "off" for name in ("HTTP", "METRICS", "HEALTH")}
    shell.up("--no-node", terminal=True).wait_for("Console    off")
    assert "The console is off" in only_line(shell.run("console", status=1))
    shell.run("project", "create", "2030")
    with (shell.home / "config.toml").open("a") as config:
        config.write("project = 2030\n")
    assert re.search("Project +2030", shell.run("status").stdout)
    assert Home(str(shell.home)).get("project") == 2030


def test_init_saves_where_a_relative_database_is(shell):
    shell.run("init", "--database", "sqlite:///yard.db")
    assert Home(shell.home).config["database"] == f"sqlite:///{shell.folder}/yard.db"


def test_a_setting_that_is_not_understood_is_named_before_anything_starts(shell):
    shell.home.mkdir()
    (shell.home / "config.toml").write_text('tls_client_auth = "required"\n')
    assert "warning: The setting tls_client_auth is wrong" in shell.run("init").stderr
    assert "tls_client_auth" in only_line(shell.run("up", status=1))
    first = json.loads(shell.run("doctor", "--json", status=1).stdout)["checks"][0]
    assert (first["name"], first["status"]) == ("settings", "broken")
    assert "tls_client_auth" in first["message"]
