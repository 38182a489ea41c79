"""The real agents ask their user and give up, against a scripted model."""

import asyncio
import os
import sys

import pytest

from taskyard import TaskSpec
from taskyard.v1 import task_pb2 as tasks
from tests.node.agents import test_task_options as options
from tests.node.agents.test_gemini import GeminisApi
from tests.node.sandbox.conftest import common_folder  # noqa: F401
from tests.node.sandbox.support import write
from tests.node.sandbox.test_container import GROUP, NODE, RUN, RUNNER, node_settings, running
from tests.support.agents import API_KEY, CLIS, COST_PER_CALL, executor_config, toml
from tests.support.model_server import call, say, shell
from tests.support.programs import need
from tests.support.repos import make_repo
from tests.support.waiting import eventually

AGENTS = (*CLIS, "acp")
QUESTION = "Should I drop the legacy column?"


def offered(request, name):
    """The call of one of the node's tools, by the name that this agent gives it."""
    for tool in request.body["tools"]:
        if any(each["name"] == name for each in tool.get("tools", ())):
            return {"tool": name, "namespace": tool["name"]}
    return next(({"tool": each} for each in request.tools if each and each.endswith(f"_{name}")), None)


def use(name, **arguments):
    return lambda request: call(name, **arguments) | offered(request, name)


def config(kind, model, repo, grace, more="", **settings):
    own = f'repos = ["{repo}"]\nquestion_grace_seconds = {grace}\n{more}'
    return own + executor_config(kind, model, **settings)


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"a.txt": "old\n"})


@pytest.mark.parametrize("kind", AGENTS)
async def test_an_answer_goes_on_with_the_conversation_on_another_node(kind, tenant, client, model, repo):
    other = options.MODELS.get(kind, "other")
    settings = f'repos = ["{repo}"]\nquestion_grace_seconds = 0\n' + options.config(kind, model, other)
    picture, later, notes = await options.uploaded(client, repo.parent)
    model.script(
        shell("echo new > a.txt; echo memory-$((6 * 7))"),
        use("ask_question", question=QUESTION, choices=["Drop it", "Keep it"]),
        say("It was not to go on."),
    )
    first = tenant.start_node(settings)
    controls = {"model": other, "effort": "low", "attachments": [picture, notes]}
    task = await client.submit(TaskSpec(executor=kind, repo=str(repo), prompt="Tidy the schema", **controls))
    asking = await client.wait(task.id, until_question=True)
    assert (asking.question.text, asking.question.choices) == (QUESTION, ["Drop it", "Keep it"]), asking

    async def has_freed_its_slot():
        return (await client.get(task.id)).status == tasks.TASK_STATUS_PENDING

    await eventually(has_freed_its_slot)
    await asyncio.to_thread(first.kill)
    before = list(model.requests)
    look = shell("cat $TASKYARD_ATTACHMENTS/notes.md")
    model.script(look, use("give_up", reason="The column is in use."), say("Sorry."))
    tenant.start_node(settings)
    await client.amend(task.id, "Mind this one too", [later])
    await client.answer(task.id, "2")
    task = await client.wait(task.id)

    assert (task.failure.code, task.attempts) == (tasks.FAILURE_CODE_GAVE_UP, 1), task.failure
    assert task.failure.message == "The agent gave up: The column is in use."
    assert f"Question: {QUESTION}\nAnswer: Keep it" in model.requests[-1].prompts
    last = model.requests[-1]
    assert "Paint it teal" in last.text and (kind == "acp" or "memory-42" in last.text)
    for request, shades in ((before[0], [10]), (last, [10, 200])):
        assert (request.body["model"], options.effort(request)) == (other.split("/")[-1], "low")
        assert options.images(request) == list(map(options.png, shades))
    # The call that asked counts too, and so does the title that an ACP agent asks for in each run.
    assert task.usage.input_tokens == (7000 if kind == "acp" else 5000)
    # An ACP agent tells its cost only when a turn ends.
    assert task.usage.cost_usd == pytest.approx(2 * COST_PER_CALL * (3 if kind == "acp" else 5))


@pytest.mark.parametrize(("kind", "isolation"), [("codex", "sandbox"), ("claude", "host")])
async def test_an_answer_within_the_grace_is_the_tools_result(kind, isolation, tenant, client, model, repo):
    model.script(use("ask_question", question=" "), use("ask_question", question=QUESTION), say("Kept it."))
    tenant.start_node(config(kind, model, repo, 600, f'isolation = "{isolation}"\n'))
    task = await client.submit(TaskSpec(executor=kind, prompt="Tidy the schema"))
    asking = await client.wait(task.id, until_question=True)
    assert (asking.status, asking.phase) == (tasks.TASK_STATUS_PROCESSING, tasks.TASK_PHASE_NEEDS_INPUT), (
        asking
    )
    await client.answer(task.id, "No, keep it")
    task = await client.wait(task.id)

    assert (task.result.output, task.runs) == ("Kept it.", 1), task.failure
    assert "as a text that is not empty" in model.requests[1].text
    assert "The user answered: No, keep it" in model.requests[-1].text and len(model.requests) == 3


async def test_an_unattended_agent_can_only_give_up(tenant, client, model, repo):
    model.script(say(f"{QUESTION} Please confirm."))
    tenant.start_node(config("codex", model, repo, 600))
    task = await client.submit(TaskSpec(executor="codex", repo=str(repo), prompt="Tidy", no_questions=True))
    task = await client.wait(task.id)

    assert offered(model.requests[0], "give_up") and not offered(model.requests[0], "ask_question")
    assert len(model.requests) == 2 and "Nobody is there to answer" in model.requests[1].prompts
    assert (task.failure.code, task.runs) == (tasks.FAILURE_CODE_UNANSWERED, 1)

    model.script(shell("echo new > a.txt"), say("Dropped it. Shall I drop the index too?"))
    await client.answer(task.id, "Yes")
    task = await client.wait(task.id)
    assert (task.status, task.result.files_changed) == (tasks.TASK_STATUS_COMPLETED, ["a.txt"])
    assert len(model.requests) == 4, "work that changed something gets no reminder"


async def test_gemini_may_use_the_tools_where_it_may_run_nothing_else(tenant, client, model):
    model.RequestHandlerClass = GeminisApi
    model.script(call("mcp_taskyard_task_ask_question", question=QUESTION), say("Kept it."))
    env = {"GEMINI_API_KEY": API_KEY, "GOOGLE_GEMINI_BASE_URL": model.url}
    env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"  # In any other folder it starts no MCP server.
    settings = {"kind": "acp", "command": [need("gemini"), "--acp"], "model": "chosen", "env": env}
    tenant.start_node(f'isolation = "host"\nexecutors.gemini = {toml(settings)}')
    task = await client.submit(TaskSpec(executor="gemini", prompt="Tidy the schema"))
    assert (await client.wait(task.id, until_question=True)).question.text == QUESTION
    await client.answer(task.id, "No")
    assert (await client.wait(task.id)).result.output == "Kept it."
    assert "The user answered: No" in model.requests[-1].text


async def test_the_tools_reach_an_agent_that_runs_as_the_runners_user(tenant, client, model, common_folder):  # noqa: F811
    model.script(use("give_up", reason="There is no schema."), say("Sorry."))
    text = 'isolation = "container"\n' + executor_config("codex", model)
    os.chown(write(common_folder / "node.toml", text, 0o600), NODE, GROUP)
    settings = node_settings(tenant, common_folder)
    with (
        running(RUNNER, [*RUN, common_folder / "runner.sock"], common_folder, b"Running tasks"),
        running(NODE, [sys.executable, "-m", "taskyard_node"], common_folder, b"registered", **settings),
    ):
        task = await client.submit(TaskSpec(executor="codex", prompt="Tidy the schema", max_attempts=1))
        assert (await client.wait(task.id)).failure.message == "The agent gave up: There is no schema."
