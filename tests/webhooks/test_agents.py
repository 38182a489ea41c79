import asyncio
import json

import pytest

from taskyard import TaskSpec
from taskyard._support.protojson import to_dict
from taskyard.errors import Code
from taskyard.v1 import participant_service_pb2 as api
from taskyard.v1 import task_pb2
from taskyard.v1 import task_service_pb2 as tasks
from taskyard.v1.access_service_pb2 import ListAuditEntriesRequest
from taskyard.v1.event_pb2 import EventType
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, TASK_STATUS_FAILED, TASK_STATUS_PENDING
from tests.gateway.access.cast import mint
from tests.support.calls import echo, refusal
from tests.support.tenant import Tenant
from tests.support.waiting import eventually
from tests.webhooks.helpers import NODE, handed_over

QUICK_RETRY = task_pb2.BACKOFF_EXPONENTIAL


@pytest.fixture(scope="module")
async def tenant(shared_yard):
    async with Tenant(shared_yard) as tenant:
        tenant.start_node(NODE)
        yield tenant


async def enlist(client, id, url="", **settings):
    """The participant's signing secret, and its token."""
    made = await client.call(api.CreateParticipantRequest(id=id, webhook_url=url, settings=settings))
    return made.webhook_secret, (await mint(client, "report", principal=id, projects=[client.project])).secret


async def test_dispatch_progress_failure_retry_and_completion(tenant, client, receiver):
    secret, token = await enlist(client, "coder", receiver.url)
    spec = TaskSpec(payload={"issue_title": "Fix the login", "points": 3}, backoff=QUICK_RETRY)
    assignment = api.AssignWorkItemRequest(participant_id="coder", work_item_id="ISSUE-1", spec=spec)
    made, again = [(await client.call(assignment)).task for _ in range(2)]
    id = made.task_id
    assert (made.created, again.created, again.task_id) == (True, False, id)

    first = await receiver.next()
    assert first.is_signed_with(secret) and type(first.body["payload"]["points"]) is int
    assert (
        first.body.items()
        >= {
            "task_id": id,
            "project_id": tenant.project,
            "ai_participant_id": "coder",
            "task_type": "issue_assigned",
            "reference_type": "work_item",
            "reference_id": "ISSUE-1",
            "payload": {"issue_title": "Fix the login", "points": 3},
            "attempts": 1,
            "max_attempts": 3,
        }.items()
    )
    # The node's only slot is free while the agent works.
    other = await client.submit(echo("Meanwhile"))
    assert (await client.wait(other.id)).status == TASK_STATUS_COMPLETED

    leak = "ghp_" + "a1B2" * 9
    async with tenant.client(token=token) as agent:
        await agent.call(api.ReportProgressRequest(id=id, progress={"step": f"using {leak}", "percent": 75}))
        failed = await agent.call(
            api.FailTaskRequest(id=id, error_message=f"3 errors {leak}", payload={"n": 3})
        )
        assert (failed.task.status, failed.task.failure.message) == (
            TASK_STATUS_PENDING,
            "3 errors [REDACTED]",
        )

        second = await receiver.next()
        stale = api.CompleteTaskRequest(id=id, attempt_token=first.body["attempt_token"])
        assert (second.body["attempts"], (await refusal(agent.call(stale))).reason) == (2, "ATTEMPT_OVER")
        assert (
            "limit"
            in (await refusal(agent.call(api.CompleteTaskRequest(id=id, result={"x": "y" * 2**20})))).message
        )
        body = {"summary": "Fixed", "files_changed": ["a.rs"], "commit_sha": "abc123", "password": "hunter22"}
        done = api.CompleteTaskRequest(id=id, attempt_token=second.body["attempt_token"], result=body)
        task, repeated = [(await agent.call(done)).task for _ in range(2)]
        assert (await refusal(agent.call(api.FailTaskRequest(id=id)))).code is Code.FAILED_PRECONDITION
    assert task == repeated and task.status == TASK_STATUS_COMPLETED
    assert (task.result.summary, task.result.files_changed, task.result.commit_sha) == (
        "Fixed",
        ["a.rs"],
        "abc123",
    )
    assert to_dict(task.result)["data"] == body

    events = (await client.call(tasks.ListEventsRequest(task_id=id))).events
    kinds = [EventType.Name(each.type).removeprefix("EVENT_TYPE_").lower() for each in events]
    assert kinds == ["created", "picked_up", "progress", "retried", "picked_up", "completed"]
    lists = (
        tasks.ListTasksRequest,
        tasks.ListEventsRequest,
        api.ListParticipantsRequest,
        ListAuditEntriesRequest,
    )
    shown = "".join([str(await client.call(kind())) for kind in lists])
    shown += str([each async for each in client.stream(tasks.ExportTasksRequest())])
    shown += "".join(service.output() for service in tenant.yard.services)
    assert not any(word in shown for word in (secret, "private-path", leak))


@pytest.mark.parametrize("is_amended", [False, True])
async def test_a_callback_that_could_be_an_earlier_attempts_needs_its_token(
    tenant, client, receiver, is_amended
):
    _, token = await enlist(client, name := f"slow-{is_amended:d}", receiver.url)
    id = (await client.submit(TaskSpec(participant_id=name, prompt="Go"))).id
    await receiver.next()
    await handed_over(client, id)
    await client.cancel(id)
    (node,) = [each.id async for each in client.nodes()]
    tenant.cli("nodes", "drain", node)
    await client.call(tasks.RetryTasksRequest(ids=[id]))
    if is_amended:
        await client.amend(id, "Go the other way")
    tenant.cli("nodes", "resume", node)
    second = await receiver.next()
    await handed_over(client, id)
    async with tenant.client(token=token) as agent:
        assert (await refusal(agent.call(api.FailTaskRequest(id=id)))).reason == "ATTEMPT_UNKNOWN"
        done = api.CompleteTaskRequest(id=id)
        if is_amended:
            assert "attempt_token" in (await refusal(agent.call(done))).message
            done.attempt_token = second.body["attempt_token"]
        assert (await agent.call(done)).task.status == TASK_STATUS_COMPLETED


async def test_a_callback_may_beat_the_answer_to_the_dispatch(tenant, client, receiver):
    _, token = await enlist(client, "quick", receiver.url)
    receiver.answering.clear()
    task = await client.submit(TaskSpec(participant_id="quick", prompt="Go"))
    await receiver.next()
    async with tenant.client(token=token) as agent:
        await agent.call(api.CompleteTaskRequest(id=task.id, result={"summary": "Early"}))
    receiver.answering.set()
    await client.wait((await client.submit(echo("The slot is back"))).id)
    task = await client.get(task.id)
    assert (task.status, task.result.summary, len(receiver.posts)) == (TASK_STATUS_COMPLETED, "Early", 1)


async def test_refusals_redirects_and_silence_fail_the_attempt(client, new_receiver):
    silent, moved, barred = new_receiver(), new_receiver(), new_receiver(host="127.0.0.2")
    moved.status = 307
    await enlist(client, "silent", silent.url)
    await enlist(client, "moved", moved.url)
    await enlist(client, "unlisted", barred.url)
    quiet = TaskSpec(
        participant_id="silent", prompt="Go", timeout={"seconds": 1}, max_attempts=2, backoff=QUICK_RETRY
    )
    once = TaskSpec(participant_id="unlisted", prompt="Go", max_attempts=1)
    quiet, unlisted, redirected = await client.submit_many(
        [quiet, once, TaskSpec(participant_id="moved", prompt="Go")]
    )

    message = (await client.wait(unlisted.id)).failure.message
    assert "allow_hosts" in message and "127.0.0" not in message and not barred.posts

    async def retried():
        events = (await client.call(tasks.ListEventsRequest(task_id=redirected.id))).events
        return next((each for each in events if each.HasField("next_retry_at")), None)

    event = await eventually(retried)
    assert "redirects are not followed" in event.failure.message
    assert event.next_retry_at.seconds - event.time.seconds == 30
    assert {post.path for post in moved.posts} == {"/private-path"}
    await client.cancel(redirected.id)

    task = await client.wait(quiet.id)
    assert (task.status, task.attempts) == (TASK_STATUS_FAILED, 2)
    assert task.failure.code in (task_pb2.FAILURE_CODE_STALLED, task_pb2.FAILURE_CODE_TIMEOUT)


async def test_a_vote_is_checked_against_each_participants_rights(shared_yard, receiver):
    async with Tenant(shared_yard) as tenant, tenant.client() as client:
        tenant.start_node(NODE)
        level = {name: {"max_domain_level": f"DOMAIN_LEVEL_{name.upper()}"} for name in ("advisor", "vetoer")}
        tokens = {
            "advisor": await enlist(client, "advisor", receiver.url, **level["advisor"]),
            "voter": await enlist(
                client, "voter", receiver.url, can_veto_human_consensus=True, reason_min_length=9
            ),
            "no-right": await enlist(client, "no-right", receiver.url, **level["vetoer"]),
            "vetoer": await enlist(
                client, "vetoer", receiver.url, **level["vetoer"], can_veto_human_consensus=True
            ),
        }
        await enlist(client, "away", receiver.url, is_active=False)
        await enlist(client, "fleet", executor="echo")
        await enlist(client, "terse", executor="echo", reason_min_length=50)
        # Echo answers with its prompt, so the prompt is the vote of those that the fleet serves.
        ballot = json.dumps({"vote": "yes", "reason": "Sound"})
        opening = api.OpenVoteRequest(proposal_id="P-1", spec={"prompt": ballot, "max_attempts": 1})
        first, again = await client.call(opening), await client.call(opening)
        ids = {each.participant_id: each.task_id for each in first.tasks if each.created}
        assert set(ids) == {*tokens, "fleet", "terse"}
        assert {each.participant_id: each.task_id for each in again.tasks if not each.created} == ids

        assert to_dict((await client.wait(ids["fleet"])).result)["data"] == json.loads(ballot)
        assert "at least 50" in (await client.wait(ids["terse"])).failure.message
        await asyncio.gather(*(handed_over(client, ids[id]) for id in tokens))
        for id, refused, accepted in [
            ("advisor", [("yes", "")], ("abstain", "I would wait")),
            (
                "voter",
                [("veto", "Long enough"), ("no", "  Short   "), ("perhaps", "Long enough")],
                ("no", "Too costly"),
            ),
            ("no-right", [("veto", "")], ("yes", "")),
            ("vetoer", [("", "")], ("veto", "")),
        ]:
            async with tenant.client(token=tokens[id][1]) as agent:
                *wrong, right = [
                    api.CompleteTaskRequest(id=ids[id], result={"vote": vote, "reason": reason})
                    for vote, reason in (*refused, accepted)
                ]
                for request in wrong:
                    assert (await refusal(agent.call(request))).code is Code.INVALID_ARGUMENT
                assert (await agent.call(right)).task.status == TASK_STATUS_COMPLETED


async def test_unsound_assignments_are_refused(client, receiver):
    await enlist(client, "outside", receiver.url)
    await enlist(client, "resting", executor="echo", is_active=False)
    for fields, words in [
        ({"participant_id": "nobody"}, "No participant"),
        ({"participant_id": "resting"}, "not active"),
        ({"participant_id": "outside", "task_type": "dance"}, "issue_assigned"),
        ({"participant_id": "outside", "reference_type": "song"}, "work_item"),
        ({"participant_id": "outside", "executor": "echo"}, "leave the executor out"),
        ({"participant_id": "outside", "verify": ["true"]}, "cannot check"),
        ({"executor": "echo", "task_type": "vote_requested"}, "cast by a participant"),
    ]:
        assert words in (await refusal(client.submit(TaskSpec(prompt="Go", **fields)))).message
    for url in ("file:///etc/passwd", "example.com/hook", "http://", "http://a:99999/", "http://a/\r\nb"):
        request = api.CreateParticipantRequest(id="bad", webhook_url=url)
        assert "URL will not do" in (await refusal(client.call(request))).message
    assert not receiver.posts


async def test_participants_from_the_command_line(tenant, client, receiver):
    secret = tenant.cli(
        "participant", "create", "typed", "--url", receiver.url, "--level", "vetoer"
    ).stdout.strip()
    task_id = tenant.cli("participant", "assign", "typed", "ISSUE-2", "Fix it").stdout.strip()
    post = await receiver.next()
    assert post.is_signed_with(secret) and (post.body["task_id"], post.body["prompt"]) == (task_id, "Fix it")

    assert "echo" in tenant.cli("participant", "set", "typed", "--executor", "echo").stdout
    stranded = await client.submit(TaskSpec(executor="nowhere", prompt="Moved"))
    tenant.cli("participant", "give", "typed", stranded.id)
    assert (await client.wait(stranded.id)).result.output == "Moved"


async def test_an_approved_task_is_held_again_if_a_writer_gives_it_to_someone_else(tenant, client):
    await enlist(client, "stand-in", executor="echo")
    task = await client.submit(TaskSpec(executor="nowhere", prompt="Go", approval=True))
    await client.approve(task.id)
    async with tenant.client(token=(await mint(client, "write", projects=[tenant.project])).secret) as writer:
        moved = await writer.call(api.AssignParticipantRequest(id=task.id, participant_id="stand-in"))
    assert moved.task.blocker.kind == task_pb2.BLOCKER_KIND_APPROVAL
