"""A question in prose, through real processes: the reminder, the clocks, crashes and the command line."""

import asyncio
import json
import os
import pty
import select
import subprocess
import sys
from signal import SIGCONT, SIGSTOP

from mcp import Client, StdioServerParameters

from taskyard import TaskSpec
from taskyard._support.times import duration
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from tests.integrations.test_mcp import launch
from tests.support.agents import executor_config
from tests.support.model_server import say
from tests.support.waiting import PATIENCE, eventually

QUESTION = "Should I drop the legacy column? Please confirm."


def config(model, grace=600):
    model.script(say(QUESTION))
    model.on("Answer: Keep it", say("Kept it."))
    return f"question_grace_seconds = {grace}\n" + executor_config("openai", model)


def spec(**fields):
    return TaskSpec(executor="openai", prompt="Tidy the schema", **fields)


async def test_a_reminded_agent_may_stand_by_its_answer_or_give_up(tenant, client, model):
    tenant.start_node(config(model))
    model.script(say("What has keys and no locks?"), say("DONE"))
    task = await client.wait((await client.submit(spec())).id)
    assert (task.status, task.result.output) == (tasks.TASK_STATUS_COMPLETED, "What has keys and no locks?")
    model.script(say(QUESTION), say("GIVE UP: There is no schema."))
    task = await client.wait((await client.submit(spec())).id)
    assert (task.failure.code, task.runs) == (tasks.FAILURE_CODE_GAVE_UP, 1)


async def test_the_clocks_stand_still_and_dependents_wait(tenant, client, model):
    tenant.start_node(config(model))
    await client.wait((await client.submit(spec(no_questions=True))).id)  # The first call is the slow one.
    task = await client.submit(spec(timeout=duration(3)))
    release = await client.submit(TaskSpec(executor="openai", prompt="Answer: Keep it", after=[task.id]))
    assert (await client.wait(task.id, until_question=True)).question.text == QUESTION
    assert len(model.requests) == 4, "one reminder for each task"

    # This one's deadline passes after the first one's timeout would have.
    timer = await client.submit(spec(answer_timeout=duration(3.5)))
    assert (await client.wait(timer.id)).failure.code == tasks.FAILURE_CODE_UNANSWERED
    assert (await client.get(release.id)).phase == tasks.TASK_PHASE_BLOCKED
    await client.answer(task.id, "Keep it")
    assert (await client.wait(release.id)).status == tasks.TASK_STATUS_COMPLETED
    task = await client.get(task.id)
    assert (task.result.output, task.runs) == ("Kept it.", 1)


async def test_an_answer_gets_through_crashes_of_every_process(new_yard, model):
    yard = new_yard().start()
    node = yard.start_node(config(model))
    async with yard.client() as client:
        live, moved = await client.submit_many([spec(), spec()])
        for task in (live, moved):
            await client.wait(task.id, until_question=True)

        node.signal(SIGSTOP)  # So that the answer is lost on its way.
        await client.answer(live.id, "Keep it")
        for service in (yard.gateway, yard.scheduler):
            service.kill()
        for service in (yard.scheduler, yard.gateway):
            await asyncio.to_thread(service.start)
        node.signal(SIGCONT)
        live = await client.wait(live.id)
        assert (live.result.output, live.runs) == ("Kept it.", 1)

        node.kill()
        await client.answer(moved.id, "Keep it")
        await asyncio.to_thread(node.start)
        moved = await client.wait(moved.id)
        assert (moved.result.output, moved.runs, moved.attempts) == ("Kept it.", 2, 1)
        assert [each["role"] for each in model.requests[-1].messages].count("assistant") == 2


async def test_a_script_is_handed_the_question_and_a_terminal_is_asked_it(tenant, client, model):
    tenant.start_node(config(model, grace=0))
    task = await client.submit(spec())
    waited = await asyncio.to_thread(tenant.cli, "wait", "--until-question", "--json", task.id, check=False)
    assert (waited.returncode, json.loads(waited.stdout)["question"]["text"]) == (3, QUESTION)
    assert f"taskyard answer {task.id[:8]} TEXT" in waited.stderr
    assert "goes on" in (await asyncio.to_thread(tenant.cli, "answer", task.id[:8], "Keep it")).stdout
    assert (await client.wait(task.id)).result.output == "Kept it."

    terminal, inner = pty.openpty()
    argv = [sys.executable, "-m", "taskyard_cli", "run", "-e", "openai", "Tidy the schema"]
    env = tenant.yard.env | {"TASKYARD_PROJECT": tenant.project}
    with subprocess.Popen(argv, env=env, stdin=inner, stderr=inner, stdout=subprocess.PIPE) as run:
        shown = bytearray()

        def prompts():
            if select.select([terminal], [], [], 0)[0]:
                shown.extend(os.read(terminal, 4096))
            return b"Your answer" in shown

        try:
            await eventually(prompts)
            os.write(terminal, b"Keep it\n")
            assert (run.communicate(timeout=PATIENCE)[0], run.returncode) == (b"Kept it.\n", 0), shown
        finally:
            run.kill()
    os.close(terminal)
    os.close(inner)


async def test_a_pipeline_shows_a_steps_question_and_tells_its_reviewer_the_answer(tenant, client, model):
    def answer(request):
        form = json.dumps(request.body.get("response_format"))
        if "verdict" in form:
            knows = "Answer: Keep it" in request.prompts
            return say({"comments": "", "verdict": "approve" if knows else "request_changes"})
        if "subtasks" in form:
            subtask = {"name": "tidy", "prompt": "Tidy it", "executor": "openai", "needs": [], "after": []}
            return say({"subtasks": [subtask]})
        return say("Kept it." if "Answer: Keep it" in request.prompts else QUESTION)

    tenant.start_node("question_grace_seconds = 0\n" + executor_config("openai", model))
    model.script(answer)
    asked = PipelineSpec(goal="Tidy the schema", executor="openai", answer_timeout=duration(2))
    pipeline = (await client.call(CreatePipelineRequest(spec=asked))).task
    asking = await client.wait(pipeline.id, until_question=True)
    assert asking.question.text == QUESTION and asking.question.task_id != pipeline.id

    assert (await client.wait(pipeline.id)).failure.code == tasks.FAILURE_CODE_UNANSWERED
    assert not (await client.answer(pipeline.id, "Keep it")).task.HasField("question")
    pipeline = await client.wait(pipeline.id)
    assert (pipeline.status, pipeline.result.output) == (tasks.TASK_STATUS_COMPLETED, "Kept it."), pipeline


async def test_mcp_stops_waiting_at_a_question_and_answers_it(tenant, model):
    tenant.start_node(config(model))
    async with Client(StdioServerParameters(**launch(tenant))) as mcp:

        async def use(tool, **arguments):
            return (await mcp.call_tool(tool, arguments)).structured_content

        id = (await use("submit", prompt="Tidy the schema", executor="openai"))["id"]
        asking = await use("wait", task_id=id, timeout_seconds=PATIENCE)
        assert (asking["phase"], asking["question"]["text"]) == ("TASK_PHASE_NEEDS_INPUT", QUESTION)
        await use("answer", task_id=id, text="Keep it", question_id=asking["question"]["id"])
        assert (await use("wait", task_id=id, timeout_seconds=PATIENCE))["result"]["output"] == "Kept it."
