"""The real agents ask their user and give up, against a scripted model."""

import asyncio

import pytest

from taskyard import TaskSpec
from taskyard.v1 import task_pb2 as tasks
from tests.support.agents import CLIS, executor_config
from tests.support.model_server import call, say, shell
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
    model.script(
        shell("echo new > a.txt; echo memory-$((6 * 7))"),
        use("ask_user", question=QUESTION, choices=["Drop it", "Keep it"]),
        say("It was not to go on."),
    )
    first = tenant.start_node(config(kind, model, repo, 0))
    task = await client.submit(TaskSpec(executor=kind, repo=str(repo), prompt="Tidy the schema"))
    asking = await client.wait(task.id, until_question=True)
    assert (asking.question.text, asking.question.choices) == (QUESTION, ["Drop it", "Keep it"]), asking

    async def has_freed_its_slot():
        return (await client.get(task.id)).status == tasks.TASK_STATUS_PENDING

    await eventually(has_freed_its_slot)
    await asyncio.to_thread(first.kill)
    model.script(shell("cp a.txt b.txt"), use("give_up", reason="The column is in use."), say("Sorry."))
    tenant.start_node(config(kind, model, repo, 0))
    await client.answer(task.id, "2")
    task = await client.wait(task.id)

    assert (task.failure.code, task.attempts) == (tasks.FAILURE_CODE_GAVE_UP, 1), task.failure
    assert task.failure.message == "The agent gave up: The column is in use."
    assert f"Question: {QUESTION}\nAnswer: Keep it" in model.requests[-1].prompts
    assert kind == "acp" or "memory-42" in model.requests[-1].text
