"""Routing by model and effort, and the features that the everyday controls need."""

import pytest

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.pipeline_service_pb2 import PipelineSpec
from taskyard_common.features import FEATURES
from taskyard_common.models import choice_for, matches
from taskyard_scheduler.core.features.pipelines.models import choose


def add_node(sim, id, name="echo", **allowed):
    return sim.add_node(id, slots=4, executors=[ExecutorOffer(name=name, **allowed)], features=FEATURES)


def files(*names):
    return [{"name": name, "artifact_id": name} for name in names]


def test_only_a_star_is_special_in_a_pattern():
    assert matches("opus[1m]", "opus[1m]") and matches("gpt-*-mini*", "gpt-5-x-mini")
    assert not matches("opus[1m]", "opus1") and not matches("gpt-*", "my-gpt-5") and not matches("a*a", "a")


async def test_a_task_goes_where_its_model_and_effort_are_allowed(sim):
    small = await add_node(sim, "small", models=["mini"], efforts=["low"])
    big, hard = await sim.submit(model="gpt-5"), await sim.submit(model="mini", effort="high")
    assert not small.tasks
    assert "model 'gpt-5' for 'echo' (allowed: mini)" in (await sim.blocker(big)).message
    assert "effort 'high' for 'echo' (allowed: low)" in (await sim.blocker(hard)).message
    assert (await add_node(sim, "big", models=["gpt-*"])).tasks == [big]


async def test_a_fallback_has_only_its_own_model_and_its_follow_up_keeps_it(sim):
    node = await add_node(sim, "a", "spare", models=["cheap"])
    for named, expected in (({}, ""), ({"spare": {"model": "cheap"}}, "cheap")):
        id = await sim.submit(model="big", effort="high", fallback_executors=["spare"], executor_models=named)
        await node.finish(id)
        asked = (await sim.call(api.AmendTaskRequest(id=id, text="more"))).task.spec
        assert (asked.executor, asked.model, asked.effort) == ("spare", expected, "")
        assert choice_for(asked, "echo") == ("big", "high")


@pytest.mark.parametrize(
    ("feature", "fields"),
    [
        ("models", {"effort": "low"}),
        ("attachments", {"attachments": files("a")}),
        ("uncommitted", {"uncommitted": True}),
    ],
)
async def test_an_older_node_gets_no_task_that_it_would_get_wrong(sim, feature, fields):
    await sim.add_node("old")
    assert f"the feature '{feature}'" in (await sim.blocker(await sim.submit(**fields))).message


async def test_an_amendment_adds_files_also_while_the_task_runs(sim):
    id = await sim.submit(attachments=files("a"))
    await sim.call(api.AmendTaskRequest(id=id, text="see", attachments=files("b")))
    node = await add_node(sim, "a", amend=api.AMEND_DELIVERY_LIVE)
    late = api.AmendTaskRequest(id=id, text="see", attachments=files("a", "c"))
    amended = await sim.call(late)
    assert (amended.delivery, amended.task.status) == (api.AMEND_DELIVERY_LIVE, tasks.TASK_STATUS_PROCESSING)
    assert [each.name for each in amended.task.spec.attachments] == ["b", "a", "c"]
    await node.finish(id)  # Without having seen it.
    assert (await sim.get(id)).runs == 2


async def test_a_follow_up_of_someone_elses_text_counts_as_such(sim):
    node, id = await add_node(sim, "a"), await sim.submit(automatic=True)
    await node.finish(id)
    assert (await sim.get(await sim.submit(follows=id))).spec.automatic


@pytest.mark.parametrize(
    ("stage", "executor", "expected"),
    [
        (tasks.STAGE_PLAN, "claude", ("opus", "")),
        (tasks.STAGE_WORK, "codex", ("mini", "low")),
        (tasks.STAGE_WORK, "claude", ("sonnet", "")),
        (tasks.STAGE_MERGE, "codex", ("gpt", "low")),
        (tasks.STAGE_REVIEW, "opencode", ("", "")),
    ],
)
def test_a_role_has_its_model_on_its_own_executor(stage, executor, expected):
    named = {"planner": {"model": "opus"}, "worker": {"model": "mini"}, "claude": {"model": "sonnet"}}
    step = tasks.TaskSpec(executor=executor, step={"stage": stage})
    choose(
        step, PipelineSpec(executor="codex", planner="claude", model="gpt", effort="low", role_models=named)
    )
    assert choice_for(step, executor) == expected
