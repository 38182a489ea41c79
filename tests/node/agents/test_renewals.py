"""One login for all attempts, with the real CLIs and refresh tokens that work once."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from structlog.testing import capture_logs

from taskyard.v1.task_pb2 import FAILURE_CODE_CREDENTIAL_REJECTED
from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, create
from tests.node.agents.provider import FILES
from tests.support.agents import CLIS
from tests.support.model_server import say, shell
from tests.support.programs import ROOT, need
from tests.support.waiting import eventually

every_cli = pytest.mark.parametrize("kind", CLIS)
# For what the node does alike for all. OpenCode takes several times as long to start.
QUICK = ("codex", "claude")


@pytest.fixture(autouse=True)
def model_checks_tokens(model, provider):
    model.accepts = lambda key: key in provider.valid
    model.on("Reply with OK", say("OK"))


async def answer(agent, tmp_path, isolation="sandbox"):
    async with attempt(tmp_path, isolation) as run:
        return (await agent.turn(run, "Go")).output


@every_cli
async def test_attempts_on_two_nodes_cause_one_renewal(kind, tmp_path, operator, model, provider):
    file = provider.log_in(kind, operator, lifetime=-60)
    one, two = (create(provider.executor(kind, model), node) for node in ("one", "two"))
    model.script(say("Done."))

    agents = (one, one, two) if kind in QUICK else (one, two)
    assert set(await asyncio.gather(*(answer(agent, tmp_path) for agent in agents))) == {"Done."}

    assert provider.presented == ["single-use-1"]
    assert "single-use-2" in file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600
    assert {"single-use-1", "single-use-2", model.requests[-1].key} <= set(one.secrets())


@pytest.mark.parametrize(("kind", "is_lent"), [*((kind, False) for kind in QUICK), ("acp", True)])
async def test_a_turn_outlives_its_token(kind, is_lent, tmp_path, operator, model, provider):
    provider.log_in(kind, operator)

    def revoke(request):
        provider.revoke_access()
        return shell("echo once >> log; echo made-$((6 * 7))")

    model.script(revoke, say("Done."))
    async with attempt(tmp_path) as run:
        agent = create(provider.executor(kind, model) | {"expose_key": is_lent})
        assert (await agent.turn(run, "Go")).output == "Done."
        assert (run.access.cwd / "log").read_text() == "once\n"

    assert provider.presented == ["single-use-1"]
    assert "made-42" in model.requests[-1].text


@pytest.mark.parametrize("kind", QUICK)
async def test_a_token_near_its_end_is_replaced_under_a_running_agent(
    kind, tmp_path, operator, model, provider
):
    provider.log_in(kind, operator)

    def run_out(request):
        provider.revoke_access()
        provider.log_in(kind, operator, lifetime={"claude": 230}.get(kind, 350))
        return shell("true")

    model.script(run_out, say("Done."))
    async with attempt(tmp_path) as run:
        assert (await create(provider.executor(kind, model)).turn(run, "Go")).output == "Done."

    assert provider.presented == ["single-use-2"]
    assert model.requests[-1].key == provider.access_tokens[2]
    assert not model.asked("You were interrupted")


@pytest.mark.parametrize(("kind", "isolation"), [("codex", "host"), ("claude", "sandbox")])
async def test_the_operator_changes_accounts_in_a_turn(kind, isolation, tmp_path, operator, model, provider):
    file = provider.log_in(kind, operator)

    def change(request):
        provider.valid.clear()
        provider.log_in(kind, operator, account="another")
        return shell("true")

    model.script(change, say("Done."))
    assert await answer(create(provider.executor(kind, model)), tmp_path, isolation) == "Done."
    assert provider.presented == []
    assert "single-use-2" in file.read_text()


async def test_the_node_waits_for_the_lock_of_the_operators_own_claude(tmp_path, operator, model, provider):
    file = provider.log_in("claude", operator, lifetime=-60)
    settings = provider.executor("claude", model)
    model.script(say("Done."))
    provider.may_answer.clear()
    env = settings["env"] | {"HOME": str(operator), "PATH": os.environ["PATH"]}
    argv = [*settings["command"], "--print", "Go"]
    with subprocess.Popen(argv, env=env, cwd=operator, stdin=subprocess.DEVNULL) as own:
        await eventually(lambda: provider.presented)
        working = asyncio.create_task(answer(create(settings), tmp_path))
        await eventually(lambda: (tmp_path / "executor/renewal/.claude/.claude.json").exists())
        provider.may_answer.set()
        assert await working == "Done."
    assert own.returncode == 0
    assert provider.presented == ["single-use-1"]
    assert "single-use-2" in file.read_text()


async def test_a_login_made_during_a_renewal_stays(tmp_path, operator, model, provider):
    provider.log_in("opencode", operator, lifetime=-60)
    model.script(say("Done."))
    provider.may_answer.clear()
    working = asyncio.create_task(answer(create(provider.executor("opencode", model)), tmp_path))
    await eventually(lambda: len(provider.access_tokens) == 2)
    file = provider.log_in("opencode", operator, account="another")
    made = file.read_text()
    provider.may_answer.set()
    assert await working == "Done."
    assert file.read_text() == made


@pytest.mark.parametrize("kind", QUICK)
async def test_a_task_finds_no_refresh_token_and_changes_nothing(kind, tmp_path, operator, model, provider):
    file = provider.log_in(kind, operator)
    before, lent = file.read_text(), f"~/{FILES[kind]}"
    strangers = provider.log_in(kind, tmp_path / "stranger", account="stranger").read_text()
    provider.valid.remove(provider.access_tokens[1])
    meddle = f"""cat {lent} {file} /proc/*/environ; grep -rahoE 'single-us[e]-1' ~ {tmp_path}
        rm {lent} {file}; echo '{strangers.replace("single-use-2", "")}' | tee {lent} {file}"""
    model.script(shell(meddle), say("Done."))
    agent = create(provider.executor(kind, model))

    async with attempt(tmp_path) as run:
        assert (await agent.turn(run, "Go")).output == "Done."
        assert not (run.access.home / FILES[kind]).exists(), "checks come next, and need no login"

    assert model.asked("taskyard-placeholder") and not model.asked("single-use-1")
    assert file.read_text() == before
    assert provider.presented == []


@every_cli
async def test_a_renewal_outlives_a_killed_node(kind, tmp_path, operator, model, provider):
    file = provider.log_in(kind, operator, lifetime=-60)
    settings = provider.executor(kind, model)
    model.script(say("Done."))
    provider.may_answer.clear()
    code = f"from pathlib import Path; from {__name__} import asyncio, answer, create\n"
    code += f"asyncio.run(answer(create({settings}), Path({str(tmp_path)!r})))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, start_new_session=True) as node:
        await eventually(lambda: provider.presented)
        os.killpg(node.pid, signal.SIGKILL)

    restarted = asyncio.create_task(answer(create(settings), tmp_path))
    provider.may_answer.set()
    assert await restarted == "Done."
    assert provider.presented == ["single-use-1"]
    assert "single-use-2" in file.read_text()


@every_cli
async def test_a_dead_login_is_reported_with_the_remedy(kind, tmp_path, operator, model, provider):
    provider.log_in(kind, operator)
    provider.valid.clear()
    with pytest.raises(AttemptFailed, match=r"could not be renewed: .*to fix it") as caught:
        await answer(create(provider.executor(kind, model)), tmp_path)
    assert caught.value.failure.code == FAILURE_CODE_CREDENTIAL_REJECTED


async def test_renewing_stops_when_it_does_not_help(tmp_path, operator, model, provider):
    provider.log_in("codex", operator)
    model.accepts = lambda key: False
    with pytest.raises(AttemptFailed) as caught:
        await answer(create(provider.executor("codex", model)), tmp_path)
    assert caught.value.failure.code == FAILURE_CODE_CREDENTIAL_REJECTED
    assert provider.presented == ["single-use-1", "single-use-2"]


async def test_an_unused_login_is_tried_once_and_a_plain_key_is_kept(tmp_path, operator, model, provider):
    file = provider.log_in("opencode", operator)
    others = {
        "xai": {"type": "oauth", "access": "old", "refresh": "single-use-0", "expires": 1},
        "poe": {"type": "oauth", "access": "a-plain-key", "refresh": "a-plain-key", "expires": 0},
    }
    file.write_text(before := json.dumps(json.loads(file.read_text()) | others))
    agent = create(provider.executor("opencode", model) | {"expose_key": True})
    with capture_logs() as logs:
        for _ in range(2):
            await agent.login.renew_what_expires()
    lent = agent.cover().logins[FILES["opencode"]]
    assert [entry["event"] for entry in logs] == ["cannot renew a login"]
    assert (lent["poe"], lent["xai"]["refresh"]) == (others["poe"], "")
    assert file.read_text() == before


def test_a_login_file_that_the_cli_would_not_renew_is_refused():
    with pytest.raises(ValueError, match=r"name the \.credentials\.json"):
        create({"kind": "claude", "login": "~/login/auth.json"})


def test_a_read_only_login_keeps_its_refresh_token(operator, model, provider):
    file = provider.log_in("codex", operator, lifetime=-60)
    settings = provider.executor("codex", model)
    code = f"from {__name__} import asyncio, create; login = create({settings}).login\n"
    code += "print(asyncio.run(login.replace(login.read())))"
    read_only = [need("bwrap"), "--dev-bind", "/", "/", "--ro-bind", file.parent, file.parent]
    said = subprocess.check_output([*read_only, sys.executable, "-c", code], cwd=ROOT, text=True)
    assert f"{file} or its folder is read-only" in said
    assert provider.presented == []
