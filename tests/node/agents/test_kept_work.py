"""Whatever stops an agent, its work is there for the next run."""

import pytest

from taskyard import TaskSpec
from taskyard.v1.project_service_pb2 import ProjectSettings, UpdateProjectRequest
from taskyard.v1.task_pb2 import TASK_PHASE_AWAITING_PICK, TASK_STATUS_CANCELLED, Budget
from taskyard.v1.task_service_pb2 import PickCandidateRequest, RetryTasksRequest
from tests.support.agents import COST_PER_CALL, executor_config
from tests.support.model_server import say, shell
from tests.support.repos import make_repo
from tests.support.waiting import eventually


@pytest.fixture
def repo(tenant, model, tmp_path):
    repo = make_repo(tmp_path / "repo")
    tenant.start_node(f'repos = ["{repo}"]\n' + executor_config("claude", model))
    return repo


@pytest.mark.parametrize("whose", ["task", "project"])
async def test_work_that_a_budget_stops_is_kept(whose, tenant, client, model, repo):
    model.on("case-spend", shell("echo kept > early.txt"), shell("sleep 0.1"))
    model.on("case-finish", say("Done."))
    cap = Budget(cost_usd=2.5 * COST_PER_CALL)

    async def set_daily(budget):
        async with tenant.yard.client() as admin:
            settings = ProjectSettings(daily_budget=budget)
            await admin.call(UpdateProjectRequest(project=tenant.project, settings=settings))

    await set_daily(cap if whose == "project" else Budget())
    spec = TaskSpec(
        executor="claude", prompt="case-spend", repo=str(repo), budget=cap if whose == "task" else None
    )
    id = (await client.submit(spec)).id

    async def is_stopped():
        return "budget" in (await client.get(id)).failure.message

    await eventually(is_stopped)
    if whose == "task":
        await client.call(RetryTasksRequest(ids=[id], budget=Budget(cost_usd=100)))
    await client.amend(id, "case-finish")
    await set_daily(Budget())
    task = await client.wait(id)
    assert (task.result.files_changed, task.attempts) == (["early.txt"], 1), task.failure


async def test_a_cancelled_run_keeps_its_edits_and_artifacts(client, model, repo, tmp_path):
    report = "$TASKYARD_ARTIFACTS/report.md"
    model.on("case-cancel", shell(f"echo kept > early.txt; echo first > {report}"), shell("sleep 0.1"))
    model.on("case-finish", shell(f"echo second >> {report}"), say("Done."))
    id = (await client.submit(TaskSpec(executor="claude", prompt="case-cancel", repo=str(repo)))).id
    await eventually(lambda: len(model.asked("case-cancel")) > 1)
    assert (await client.cancel(id)).status == TASK_STATUS_CANCELLED
    await client.call(RetryTasksRequest(ids=[id]))
    await client.amend(id, "case-finish")
    task = await client.wait(id)
    assert task.result.files_changed == ["early.txt"], task.failure
    [stored] = [each async for each in client.artifacts(id) if each.name == "report.md"]
    await client.download(stored.id, tmp_path / "report.md")
    assert (tmp_path / "report.md").read_text() == "first\nsecond\n"


async def test_artifacts_that_cannot_be_saved_stay_as_they_last_were(client, model, repo):
    folder = "$TASKYARD_ARTIFACTS"
    model.on("case-first", shell(f"echo kept > {folder}/report.md"), shell("sleep 0.1"))
    model.on("case-flood", shell(f"cd {folder}; touch $(seq 1001)"), shell("sleep 0.1"))
    model.on("case-finish", shell(f"cp {folder}/* ."), say("Done."))
    id = (await client.submit(TaskSpec(executor="claude", prompt="case-first", repo=str(repo)))).id
    for now, then in (("case-first", "case-flood"), ("case-flood", "case-finish")):
        await eventually(lambda: len(model.asked(now)) > 1)  # noqa: B023
        await client.cancel(id)
        await client.call(RetryTasksRequest(ids=[id]))
        await client.amend(id, then)
    assert (await client.wait(id)).result.files_changed == ["report.md"]


async def test_a_candidate_that_goes_on_has_its_artifacts_and_a_follow_up_has_none(client, model, repo):
    report = "$TASKYARD_ARTIFACTS/notes/report.md"

    def once_each(command):
        return lambda request: say("Done.") if command in request.text else shell(command)

    model.on("case-first", once_each(f"mkdir $(dirname {report}); echo first > {report}; touch a"))
    model.on("case-again", once_each(f"cp {report} copy.md"))
    model.on("case-later", say("Done."))
    check = "touch $TASKYARD_ARTIFACTS/checked-$(ls | wc -l)"
    spec = TaskSpec(executor="claude", prompt="case-first", repo=str(repo), best_of=2, verify=[check])
    id = (await client.submit(spec)).id

    async def waits_for_pick():
        return (await client.get(id)).phase == TASK_PHASE_AWAITING_PICK

    await eventually(waits_for_pick)
    await client.amend(id, "case-again")
    await eventually(waits_for_pick)
    await client.call(PickCandidateRequest(id=id, candidate="1"))
    assert (await client.wait(id)).result.files_changed == ["a", "copy.md"]
    names = [each.name async for each in client.artifacts(id)]
    assert "notes/report.md" in names and sum(name.startswith("checked-") for name in names) == 1
    later = await client.wait((await client.amend(id, "case-later")).task.id)
    assert "notes/report.md" not in [each.name async for each in client.artifacts(later.id)]


async def test_an_agent_is_reminded_once_of_a_stash(client, model, repo):
    stash = shell("echo kept > early.txt; git stash -u; echo junk > junk.txt; git stash -u")
    model.on("case-stash", stash, say("Done."))
    model.on("left changes in a git stash", shell("git stash pop 'stash@{1}'"), say("Done, with the stash."))
    spec = TaskSpec(executor="claude", prompt="case-stash", repo=str(repo), verify_rounds=1)
    task = await client.wait((await client.submit(spec)).id)
    assert (task.result.files_changed, task.result.output) == (["early.txt"], "Done, with the stash.")
    assert any("git stash" in note for note in task.result.evidence.notes)
