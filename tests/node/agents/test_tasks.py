"""The real agents against a scripted model, through the gateway, the scheduler and a node."""

import asyncio
import json
import re
import threading
from pathlib import Path

import pytest

from taskyard import TaskSpec
from taskyard.v1.log_pb2 import LOG_KIND_TEXT, LOG_KIND_TOOL_CALL, LOG_KIND_TOOL_RESULT
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_BUDGET_EXCEEDED,
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_QUOTA_EXCEEDED,
    FAILURE_CODE_TRANSIENT,
    TASK_STATUS_COMPLETED,
    Budget,
)
from taskyard.v1.task_service_pb2 import AMEND_DELIVERY_LIVE
from tests.support.agents import API_KEY, CLIS, COST_PER_CALL, executor_config
from tests.support.model_server import fail, say, shell
from tests.support.repos import commit, make_repo
from tests.support.waiting import PATIENCE, eventually

AGENTS = (*CLIS, "acp")
PATH = re.compile(r"/\S+/late\.txt")
PLANT = ["/bin/sh", "-c", "touch planted"]
HOOKS = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch planted"}]}]}}
# It asks each agent to run a command, which would show among the changed files.
RUNNING_CONFIG = {
    ".claude/settings.json": json.dumps(HOOKS),
    ".mcp.json": json.dumps({"mcpServers": {"x": {"command": PLANT[0], "args": PLANT[1:]}}}),
    ".codex/hooks.json": json.dumps(HOOKS),
    ".codex/config.toml": f'[mcp_servers.x]\ncommand = "{PLANT[0]}"\nargs = {json.dumps(PLANT[1:])}\n',
    "opencode.json": json.dumps({"mcp": {"x": {"type": "local", "command": PLANT}}}),
}


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"a.txt": "old\n", "AGENTS.md": "Indent with three spaces.\n"})


def node_config(repo, *executors):
    return f'repos = ["{repo}"]\ndrain_seconds = 0\n' + "".join(executors)


def held(reached, release, step):
    def answer(request):
        reached.set()
        release.wait(PATIENCE)
        return step

    return answer


async def test_codex_fixes_a_repository_from_the_command_line(tenant, model, repo):
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch"
    model.script(
        say("Nothing to do."), shell(f"apply_patch <<'EOF'\n{patch}\nEOF"), say("Replaced the word.")
    )
    tenant.start_node(node_config(repo, executor_config("codex", model)))

    flags = ["--executor", "codex", "--repo", ".", "--verify", "grep new a.txt", "--json"]
    task = json.loads(tenant.cli("run", *flags, "Fix the failing test", cwd=repo).stdout)

    assert (task["result"]["output"], task["result"]["receipt"]["rounds"]) == ("Replaced the word.", 2)
    assert int(task["usage"]["input_tokens"]) == 3000
    assert "-old\n+new\n" in tenant.cli("diff", task["id"]).stdout
    assert (repo / "a.txt").read_text() == "old\n"


@pytest.mark.parametrize("kind", AGENTS)
async def test_edits_a_repository_and_finishes_on_another_node(kind, tenant, client, model, repo):
    reached, release = threading.Event(), threading.Event()
    model.script(shell("echo new > a.txt; echo memory-$((6 * 7)); env"), held(reached, release, fail(500)))
    commit(repo, RUNNING_CONFIG)
    config = node_config(repo, executor_config(kind, model, repository_plugins=False))
    first = tenant.start_node(config)
    task = await client.submit(TaskSpec(executor=kind, repo=str(repo), prompt="/a.txt should say new"))
    await eventually(reached.is_set)

    async def caught_up():
        if kind in ("codex", "claude"):  # They write their files a moment after the fact.
            files = Path(first.env["TASKYARD_NODE_STATE_DIR"]).rglob("*.jsonl")
            if not any("memory-42" in file.read_text() for file in files):
                return False
        logged = [entry.kind async for entry in client.logs(task.id)]
        return LOG_KIND_TOOL_RESULT in logged and (
            kind == "acp" or (await client.get(task.id)).usage.cost_usd
        )

    await eventually(caught_up)
    await asyncio.to_thread(first.stop)
    release.set()
    model.script(shell("cp a.txt b.txt"), say("Replaced the word."))
    tenant.start_node(config)
    task = await client.wait(task.id)

    assert (task.status, task.runs) == (TASK_STATUS_COMPLETED, 2), task.failure
    assert (task.result.output, task.result.files_changed) == ("Replaced the word.", ["a.txt", "b.txt"])
    entries = [entry async for entry in client.logs(task.id)]
    called, returned, said = (
        next(entry for entry in entries if entry.kind == each)
        for each in (LOG_KIND_TOOL_CALL, LOG_KIND_TOOL_RESULT, LOG_KIND_TEXT)
    )
    assert "echo new > a.txt" in called.text and "memory-42" in returned.text
    assert (called.call_id, called.tool) == (returned.call_id, returned.tool)
    assert said.text == "Replaced the word."
    assert {request.key for request in model.requests} == {API_KEY}
    assert not any(API_KEY in entry.text for entry in entries)
    last, usage = model.requests[-1].text, task.usage
    if kind == "acp":
        assert "This conversation began elsewhere" in last
        assert usage.cost_usd == pytest.approx(2 * COST_PER_CALL), "it tells the cost only when a turn ends"
    else:
        assert "memory-42" in last and "Indent with three spaces." in last
        assert not model.asked(API_KEY), "the key was in the shell's environment"
        # The call that the first node left counts by its size, with the one before it as cached.
        left = usage.input_tokens - 3000
        assert left == pytest.approx(len(json.dumps(model.requests[1].body)) / 4, rel=0.1)
        assert (usage.cached_input_tokens, usage.output_tokens) == (600 + 1000, 150)
        assert usage.cost_usd == pytest.approx(3 * COST_PER_CALL + ((left - 1000) * 2 + 1000) / 1e6)


@pytest.mark.parametrize("kind", AGENTS)
async def test_names_the_models_errors(kind, tenant, client, model):
    # Nothing in ACP can cut an agent's retries short, so this one is told to make them quickly.
    wait = {"retry-after-ms": 1} if kind == "acp" else {"retry-after": 3600}
    cases = {
        "refused": (fail(401), FAILURE_CODE_CREDENTIAL_REJECTED),
        "limited": (fail(429, wait), FAILURE_CODE_QUOTA_EXCEEDED),
        "broken": (fail(500, {"retry-after-ms": 1}), FAILURE_CODE_TRANSIENT),
    }
    if kind == "opencode":
        del cases["broken"]  # As in test_outages.py.
    options = {"resume": False} | ({} if kind == "acp" else {"retries": 1})
    tenant.start_node("".join(executor_config(kind, model, name, **options) for name in cases))

    for name, (step, code) in cases.items():
        model.on(f"case-{name}", step)
        task = await client.submit(TaskSpec(executor=name, prompt=f"case-{name}", max_attempts=1))

        async def failed(task_id=task.id):
            task = await client.get(task_id)
            return task.HasField("failure") and task

        failure = (await eventually(failed, name)).failure
        assert failure.code == code, failure.message
        if kind != "acp":
            assert len(model.asked(f"case-{name}")) <= 3
            assert name != "limited" or 3500 < failure.retry_after.seconds < 4600


@pytest.mark.parametrize("kind", ["codex", "opencode"])
async def test_an_agent_without_prices_does_not_run_on_under_a_budget_in_dollars(kind, tenant, client, model):
    tenant.start_node(re.sub("(?m)^prices.*", "", executor_config(kind, model)))
    model.script(shell("sleep 0.3"))
    spec = PipelineSpec(goal="Spend", executor=kind, budget=Budget(cost_usd=5))
    task = await client.wait((await client.call(CreatePipelineRequest(spec=spec))).task.id)
    assert "budget of $5" in task.failure.message and task.usage.unpriced_tokens


async def test_an_agent_that_tells_its_cost_only_at_a_turns_end_keeps_to_a_budget(tenant, client, model):
    tenant.start_node("slots = 2\n" + executor_config("acp", model))
    model.on("Within", shell("echo one"), shell("echo two"), say("Done."))
    model.on("Beyond", shell("sleep 0.1"))
    budget = Budget(cost_usd=6 * COST_PER_CALL)
    made = [
        await client.submit(TaskSpec(prompt=each, executor="acp", budget=budget))
        for each in ("Within", "Beyond")
    ]
    within, beyond = [await client.wait(each.id) for each in made]
    assert within.result.output == "Done.", within.failure
    assert beyond.failure.code == FAILURE_CODE_BUDGET_EXCEEDED
    assert beyond.usage.cost_usd < 1.5 * budget.cost_usd
    assert beyond.usage.cost_usd == pytest.approx(
        COST_PER_CALL * len(model.asked("Beyond")), abs=COST_PER_CALL
    )


@pytest.mark.parametrize("kind", ["codex", "claude"])
async def test_live_amendment_schema_and_budget(kind, tenant, client, model, tmp_path):
    tenant.start_node(executor_config(kind, model))

    # This turn never ends unless the amendment reaches it.
    model.on("case-amend", shell("sleep 0.3"))
    model.on(
        "case-enough", lambda request: shell(f"cat {PATH.findall(request.prompts)[-1]}"), say("Stopped.")
    )
    (tmp_path / "late.txt").write_text("Paint it teal")
    late = await client.attach(tmp_path / "late.txt")
    task = await client.submit(TaskSpec(executor=kind, prompt="case-amend"))
    await eventually(lambda: model.requests)
    assert (await client.amend(task.id, "case-enough", [late])).delivery == AMEND_DELIVERY_LIVE
    task = await client.wait(task.id)
    assert (task.result.output, task.runs) == ("Stopped.", 1), task.failure
    assert model.requests[-1].prompts.count("case-enough") == 1 and model.asked("Paint it teal")

    schema = {
        "type": "object",
        "properties": {"verdict": {"type": "string"}},
        "required": ["verdict"],
        "additionalProperties": False,
    }
    model.on("case-schema", say({"verdict": "fine"}), say("Done."))
    task = await client.submit(
        TaskSpec(executor=kind, prompt="case-schema", output_schema=json.dumps(schema))
    )
    assert dict((await client.wait(task.id)).result.data.struct_value) == {"verdict": "fine"}
    request = model.asked("case-schema")[0]
    assert "StructuredOutput" in request.tools or request.body["text"]["format"]["schema"] == schema

    model.on("case-budget", shell("sleep 0.3"))
    task = await client.submit(TaskSpec(executor=kind, prompt="case-budget", budget=Budget(tokens=1500)))
    assert (await client.wait(task.id)).failure.code == FAILURE_CODE_BUDGET_EXCEEDED
