"""The inbox, the marking of merged work, and lines of work."""

from dataclasses import replace

import pytest

from taskyard import webhooks
from taskyard.errors import Code
from taskyard.v1 import review_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.access_service_pb2 import PRINCIPAL_KIND_PERSON, Principal
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest
from taskyard.v1.pull_request_service_pb2 import PullRequestFollowUp
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_service_pb2 import AmendTaskRequest, CancelTaskRequest, SubmitTaskRequest
from taskyard_common.features import FEATURES
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.webhooks_pb2 import StoredDelivery
from taskyard_common.landing import PREVIEW_EXECUTOR
from taskyard_common.pipelines import PUSH_EXECUTOR
from taskyard_scheduler.core.features.access.principals import PRINCIPALS
from taskyard_scheduler.core.features.webhooks.links import link_to
from taskyard_scheduler.core.shared.feature import hooks, install
from taskyard_scheduler.queries.inbox import list_inbox
from taskyard_scheduler.queries.lines import get_line
from tests.scheduler.core.test_pull_requests import ONE, REPO, SHA, holds, records, update
from tests.support.results import COMMIT, checked
from tests.support.simulation import spec

QUESTION, PICK, APPROVAL, CHANGED, UNMERGED = api.InboxReason.values()[1:]


@pytest.fixture
async def node(sim):
    for name in ("ada", "bo"):
        person = Principal(name=name, workspace="default", kind=PRINCIPAL_KIND_PERSON)
        sim.state.save(PRINCIPALS, f"default/{name}", person)
    executors = ["echo", PUSH_EXECUTOR, PREVIEW_EXECUTOR]
    return await sim.add_node("a", 20, executors, repos=[REPO], features=FEATURES)


@pytest.fixture
def marked(sim):
    found = []
    install(sim.state, replace(hooks(sim.state), on_merged=[lambda *told: found.append(told[2].task_id)]))
    return found


async def submit(sim, actor="ada", **fields):
    return (await sim.call(SubmitTaskRequest(spec=spec(repo=REPO, **fields)), actor=actor)).task.id


async def finish(node, id, verdict=tasks.CHECK_VERDICT_VERIFIED, **fields):
    return await node.finish(id, result=checked(verdict, **fields), checkpoint={"commit_sha": COMMIT})


async def start(sim, request):
    return (await sim.call(request, actor="ada")).task.id


def merge(id, into="main", **more):
    return MergeTaskRequest(id=id, into=into, commit_sha=COMMIT, **more)


async def inbox(sim, actor="ada", may_approve=False, **more):
    request, found = api.ListInboxRequest(project="default", **more), []
    while True:
        page = await list_inbox(sim.replica, request, Caller(actor=actor, may_approve=may_approve))
        assert len(page.items) <= (request.page_size or 50)
        found += [(item.reason, item.task.id) for item in page.items]
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


@pytest.mark.both_stores
async def test_each_person_gets_what_is_theirs_and_what_they_may_decide(sim, node):
    done = await finish(node, await submit(sim))
    changed = await finish(node, await submit(sim), tasks.CHECK_VERDICT_CHECKS_CHANGED)
    await finish(node, await submit(sim), files_changed=[])
    bos, bots = [await finish(node, await submit(sim, actor)) for actor in ("bo", "ci")]
    held, pick = await submit(sim, approval=True), await submit(sim, best_of=2)
    for candidate in node.tasks:
        await finish(node, candidate)
    asking = await submit(sim, best_of=2)
    await node.update(node.tasks[0], question=Question(id="q", text="Which?"))
    await sim.restart()

    asked, work = [(QUESTION, asking), (PICK, pick)], [(CHANGED, changed), (UNMERGED, done)]
    assert await inbox(sim) == [*asked, *work]
    assert await inbox(sim, "bo", True) == [(APPROVAL, held), (UNMERGED, bots), (UNMERGED, bos)]
    assert await inbox(sim, "reader") == []
    for size in (1, 2, 3, 50):
        everything = [*asked, (APPROVAL, held), (UNMERGED, bots), (UNMERGED, bos), *work]
        assert await inbox(sim, everyone=True, page_size=size) == everything


@pytest.mark.both_stores
async def test_only_the_newest_of_a_line_waits_and_only_until_it_lands(sim, node, marked):
    first = await finish(node, await submit(sim))
    dropped = await start(sim, AmendTaskRequest(id=first, text="More"))
    assert await inbox(sim) == []
    await sim.call(CancelTaskRequest(id=dropped))
    assert await inbox(sim) == [(UNMERGED, first)]
    second = await finish(node, await start(sim, AmendTaskRequest(id=first, text="Other")))
    await node.finish(await start(sim, merge(second, dry_run=True)))
    failed = await node.fail(tasks.FAILURE_CODE_MERGE_CONFLICT, await start(sim, merge(second)))
    assert (await inbox(sim), marked) == ([(UNMERGED, second)], [])

    landed = [await finish(node, await start(sim, merge(second, into))) for into in ("main", "stable")]
    assert (await inbox(sim), marked) == ([], [second])
    expected = [
        (first, "", api.RELATION_UNSPECIFIED),
        *((id, first, api.RELATION_FOLLOW_UP) for id in (dropped, second)),
        *((id, second, api.RELATION_DELIVERY) for id in (failed, *landed)),
    ]
    for id in (first, dropped, landed[1]):
        line = await get_line(sim.replica, api.GetLineRequest(project="default", id=id), Caller())
        assert [(each.task.id, each.parent_id, each.relation) for each in line.entries] == expected


async def test_work_that_failed_its_checks_hides_neither_the_start_nor_the_end_of_its_line(sim, node):
    first = await finish(node, await submit(sim, max_attempts=1))
    failed = await start(sim, AmendTaskRequest(id=first, text="More"))
    await node.fail(tasks.FAILURE_CODE_VERIFY_FAILED, failed, checkpoint={"commit_sha": COMMIT})
    assert await inbox(sim) == [(UNMERGED, first)]
    last = await finish(node, await start(sim, AmendTaskRequest(id=failed, text="Repair")))
    assert await inbox(sim) == [(UNMERGED, last)]
    line = await get_line(sim.replica, api.GetLineRequest(project="default", id=first), Caller())
    assert [each.task.id for each in line.entries] == [first, failed, last]


@pytest.mark.parametrize("event", [webhooks.ASKED, webhooks.PICK_NEEDED, webhooks.PULL_REQUEST_READY])
def test_a_chat_message_about_several_tasks_links_to_the_inbox(event):
    stored = StoredDelivery(event={"project": "web"}, delivery={"event": event, "count": 2, "task_id": "a"})
    assert link_to("https://yard.test", stored) == "https://yard.test/panel/web/inbox?everyone=true"


async def test_a_dependent_stands_for_the_work_that_it_starts_from(sim, node):
    last = await submit(sim, after=[first := await submit(sim)])
    await finish(node, first)
    await finish(node, last)
    assert await inbox(sim) == [(UNMERGED, last)]


async def test_a_pull_requests_follow_up_stays_its_owners_until_the_merge(sim, node, marked):
    first = await finish(node, await submit(sim, pull_request=True))
    await holds(sim, ONE)
    asked = PullRequestFollowUp(task_id=first, prompt="Fix", head_sha=SHA, base_sha=SHA)
    await sim.call(update((await records(sim))[0], follow_up=asked), actor="bridge")
    fix = await finish(node, node.tasks[0])
    assert await inbox(sim) == [(UNMERGED, fix)]
    await sim.call(update((await records(sim))[0], tasks.PULL_REQUEST_STATE_MERGED))
    assert (await inbox(sim), marked) == ([], [fix])


async def test_its_owner_or_an_approver_dismisses_work(sim, node):
    one, other = [await finish(node, await submit(sim)) for _ in range(2)]
    refusal = await sim.refusal(api.DismissWorkRequest(ids=[one]), actor="bo", may_approve=False)
    assert refusal.code is Code.PERMISSION_DENIED
    assert "only completed" in str(await sim.refusal(api.DismissWorkRequest(ids=[one, await submit(sim)])))
    await sim.call(api.DismissWorkRequest(ids=[one]), actor="ada", may_approve=False)
    assert await inbox(sim) == [(UNMERGED, other)]
    await sim.call(api.DismissWorkRequest(ids=[one, other]), actor="bo")
    assert await inbox(sim) == []
