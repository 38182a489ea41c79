"""The REST routes against a real gateway and scheduler."""

import csv
import io
import json
import os

from taskyard._support.protojson import to_dict
from taskyard.v1.pipeline_service_pb2 import GetPipelineRequest
from tests.gateway.http.support import (
    GITHUB_TOKEN,
    attempt,
    connect,
    event_stream,
    new_token,
    ok,
    refusal,
    submit,
)
from tests.support.waiting import eventually


async def test_a_task_from_submission_to_dead_letter_and_back(api, client, node):
    made = await api.post(
        "/api/tasks", json={"executor": "echo", "prompt": "né", "approval": True, "maxAttempts": 1}
    )
    task = ok(made, 201)
    assert (task["status"], task["attempts"], task["spec"]["prompt"]) == ("TASK_STATUS_PENDING", 0, "né")
    assert ok(await api.get(made.headers["location"])) == to_dict(await client.get(task["id"]))
    url = f"/api/tasks/{task['id'][:8]}"
    assert ok(await api.get(f"{url}/explain"))["blockers"][0]["kind"] == "BLOCKER_KIND_APPROVAL"
    assert ok(await api.get(f"{url}/wait?timeout=0.05"))["status"] == "TASK_STATUS_PENDING"
    assert ok(await api.post(f"{url}/approve", json={"reason": "fine"}))["decision"]["reason"] == "fine"
    assert refusal(await api.post(f"{url}/approve"), 409)["code"] == "FAILED_PRECONDITION"

    await node.call("register")
    assigned = ok(await api.post("/api/assign", json={"task_id": task["id"], "node": node.offer["id"]}))
    assert assigned["spec"]["node"] == node.offer["id"]
    assert [each["online"] for each in ok(await api.get("/api/nodes"))["nodes"]] == [True]
    await node.finish(await node.take(), failure={"message": "broken"})
    assert [each["id"] for each in ok(await api.get("/api/deadletter"))["tasks"]] == [task["id"]]
    assert ok(await api.post(f"{url}/retry"))["task_ids"] == [task["id"]]
    assert (
        ok(await api.post(f"{url}/amend", json={"text": "gently"}))["delivery"] == "AMEND_DELIVERY_AT_START"
    )
    await node.finish(await node.take(), result={"output": "done"})
    assert ok(await api.get(f"{url}/wait"))["result"]["output"] == "done"
    assert ok(await api.get("/api/status"))["tasks"]["completed"] == 1
    types = [each["type"] for each in ok(await api.get(f"{url}/events"))["events"]]
    assert (types[0], types[-1]) == ("EVENT_TYPE_CREATED", "EVENT_TYPE_COMPLETED")
    async with event_stream(api, f"{url}/watch") as events:
        *past, last = [each async for each in events]
    assert [each.data["type"] for each in past] == types
    assert (last.event, last.data["status"]) == ("end", "TASK_STATUS_COMPLETED")


async def test_filters_paging_and_export(api):
    specs = [{"executor": "echo", "prompt": f"=sum({n})", "labels": {"odd": str(n % 2)}} for n in range(7)]
    ids = ok(await api.post("/api/tasks/batch", json={"specs": specs}), 201)["task_ids"]
    ok(await api.post(f"/api/tasks/{ids[1]}/cancel"))
    seen, token = [], ""
    for _ in range(4):
        page = ok(await api.get("/api/tasks", params={"page_size": 2, "page_token": token}))
        seen, token = seen + [each["id"] for each in page["tasks"]], page["next_page_token"]
    assert (seen, token) == (ids[::-1], "")
    for query, wanted in {
        "status=cancelled,failed": [1],
        "statuses=TASK_STATUS_PENDING&label=odd=1": [5, 3],
        "search=SUM(6&created_after=2020-01-01T00:00:00+02:00": [6],
    }.items():
        found = ok(await api.get(f"/api/tasks?{query}"))["tasks"]
        assert [ids.index(each["id"]) for each in found] == wanted

    lines = await api.get("/api/export")
    assert [json.loads(line)["id"] for line in lines.text.splitlines()] == ids
    sheet = await api.get("/api/export?format=csv&label=odd=0")
    assert sheet.headers["content-disposition"].startswith('attachment; filename="tasks.csv"')
    rows = csv.DictReader(io.StringIO(sheet.content.decode("utf-8-sig")))
    assert [row["spec.prompt"] for row in rows] == [f"'=sum({n})" for n in (0, 2, 4, 6)]
    assert (await api.get("/api/export?status=completed")).text == ""
    assert len((await api.get("/api/export/events")).text.splitlines()) == 8


async def test_status_codes_and_tenancy(tenant, api, stranger):
    first = await submit(api, idempotency_key="once")
    again = await api.post("/api/tasks", json={"executor": "echo", "prompt": "x", "idempotency_key": "once"})
    assert refusal(again, 409)["metadata"]["task_id"] == first["id"]
    refusal(await api.get("/api/tasks/ffffffff-0000"), 404)
    refusal(await api.get("/api/task"), 404)
    refusal(await api.get("/api/tasks?project=default"), 403)
    wrong_method = await api.put("/api/tasks")
    assert refusal(wrong_method, 405) and wrong_method.headers["allow"] == "POST, GET, HEAD"
    anonymous = await stranger.get("/api/tasks")
    assert refusal(anonymous, 401) and anonymous.headers["www-authenticate"].startswith("Bearer")
    async with connect(tenant.yard.http_address, tenant.yard.token) as admin:
        refusal(await admin.get(f"/api/tasks/{first['id']}"), 404)
        assert ok(await admin.get(f"/api/tasks/{first['id']}?project={tenant.project}"))["id"] == first["id"]


async def test_secrets_are_redacted_but_not_in_assignments_answers_or_files(tenant, api, client, node):
    task = await submit(api, prompt=f"use {GITHUB_TOKEN}", payload={"api_key": "hunter22", "size": 1})
    assert task["spec"]["payload"] == {"api_key": "[REDACTED]", "size": 1}
    assignment = await node.take()
    assert assignment["spec"]["prompt"] == f"use {GITHUB_TOKEN}"
    assert assignment["spec"]["payload"]["api_key"] == "hunter22"

    patch = f"+token = {GITHUB_TOKEN}\n".encode()
    stored = await node.upload(assignment, patch, name="changes.patch", kind="patch")
    await node.log(assignment, 0, [f"log {GITHUB_TOKEN}"])
    await node.call("heartbeat", updates=[{**attempt(assignment), "progress": {"step": GITHUB_TOKEN}}])
    result = {"output": GITHUB_TOKEN, "data": {"password": "hunter22"}, "commit_sha": "a" * 40}
    await node.finish(assignment, result={**result, "patch_artifact_id": stored["id"]})

    over_grpc = [
        (await client.get(task["id"])).result,
        *[each async for each in client.events(task["id"])],
        *[each async for each in client.logs(task["id"])],
    ]
    assert str(over_grpc[1:]).count("[REDACTED]") == 2 and "REDACTED" not in str(over_grpc[0])
    one = f"/api/tasks/{task['id']}"
    for got in (
        ok(await api.get(one)),
        ok(await api.get(f"{one}/wait")),
        (await api.get("/api/export")).json(),
    ):
        assert got["result"].items() >= result.items() and got["spec"]["prompt"] == "use [REDACTED]"
    assert ok(await api.get(f"{one}?exact=true"))["spec"]["payload"]["api_key"] == "hunter22"
    refusal(await api.get(f"{one}?exact=yes"), 400)
    async with connect(tenant.yard.http_address) as browser:
        ok(await browser.post("/api/session", json={"token": (await new_token(tenant, "read"))["secret"]}))
        for url in ("/api/tasks", one, "/api/export", "/api/export?format=csv"):
            text = (await browser.get(url)).text
            assert "[REDACTED]" in text and GITHUB_TOKEN not in text and "hunter22" not in text
    assert GITHUB_TOKEN not in (await api.get(f"/api/tasks/{GITHUB_TOKEN}")).text
    assert (await api.get(f"/api/tasks/{task['id']}/diff")).content == patch

    made = await new_token(tenant, "read", name=f"for {GITHUB_TOKEN}")
    assert made["token"]["name"] == "for [REDACTED]"
    async with connect(tenant.yard.http_address, made["secret"]) as reader:
        assert ok(await reader.get("/api/identity"))["token"]["id"] == made["token"]["id"]


async def test_artifacts_download_whole_or_resumed_and_never_run(api, node):
    task = await submit(api)
    assignment, content = await node.take(), b"<script>alert(1)</script>" + os.urandom(2_500_000)
    await node.upload(assignment, content, name='out/"é";.html', media_type="text/html")
    (listed,) = ok(await api.get(f"/api/tasks/{task['id']}/artifacts"))["artifacts"]
    url = f"/api/artifacts/{listed['id']}"
    whole = await api.get(url)
    assert whole.content == content
    assert whole.headers["content-type"] == "application/octet-stream"
    assert whole.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in whole.headers["content-security-policy"]
    disposition = "attachment; filename=\"____.html\"; filename*=UTF-8''%22%C3%A9%22%3B.html"
    assert whole.headers["content-disposition"] == disposition
    rest = await api.get(url, headers={"range": "bytes=1500000-"})
    assert (rest.status_code, rest.content) == (206, content[1_500_000:])
    refusal(await api.get(url, headers={"range": "bytes=9000000-"}), 416)
    refusal(await api.get("/api/artifacts/none"), 404)
    refusal(await api.get(f"/api/tasks/{task['id']}/diff"), 409)


async def test_logs_in_pages_and_as_a_stream_that_resumes(api, node):
    task = await submit(api)
    url, assignment = f"/api/tasks/{task['id']}/logs", await node.take()
    texts = [f"{n} " + "x" * 60_000 for n in range(60)]
    for first in range(0, 60, 10):
        await node.log(assignment, first, texts[first : first + 10])
    pages = [ok(await api.get(url))]
    while token := pages[-1]["next_page_token"]:
        pages.append(ok(await api.get(url, params={"page_token": token})))
    assert len(pages) > 1
    assert [entry["text"] for page in pages for entry in page["entries"]] == texts

    async with event_stream(api, f"{url}?follow=true&page_token={pages[-1]['resume_token']}") as events:
        await node.log(assignment, 60, ["one\n", "two\n"])
        one = await anext(events)
    async with event_stream(
        api, url, headers={"accept": "text/event-stream", "last-event-id": one.id}
    ) as events:
        await node.finish(assignment)
        two, end = [each async for each in events]
    assert (one.data["text"], two.data["text"], end.event) == ("one\n", "two\n", "end")
    refusal(await api.get("/api/tasks/ffffffff-0000/logs?follow=true"), 404)


async def test_a_pipeline_is_made_read_and_cancelled(api):
    made = ok(await api.post("/api/pipeline", json={"goal": "Tidy up", "executor": "nowhere"}), 201)
    pipeline = ok(await api.get(f"/api/pipeline/{made['id']}"))
    assert (pipeline["spec"]["goal"], pipeline["task"]["status"]) == ("Tidy up", "TASK_STATUS_PENDING")
    assert [each["id"] for each in ok(await api.get("/api/pipeline"))["pipelines"]] == [made["id"]]
    refusal(await api.post(f"/api/pipeline/{made['id']}/plan/approve", json={"version": 1}), 409)
    assert ok(await api.post(f"/api/tasks/{made['id']}/cancel"))["status"] == "TASK_STATUS_CANCELLED"


async def test_a_plan_that_is_sent_back_keeps_what_redaction_hid(api, tenant, client):
    subtasks = [
        {"name": name, "prompt": "Do it", "executor": "planner", "needs": [], "after": []} for name in "abc"
    ]
    argv = json.dumps(["echo", json.dumps({"subtasks": subtasks})])
    tenant.start_node(f'[executors.planner]\nkind = "cmd"\nargv = {argv}\n', wait=False)
    spec = {"goal": "Add a login", "executor": "planner", "approve_plan": True}
    id = ok(await api.post("/api/pipeline", json=spec), 201)["id"]

    async def planned():
        return ok(await api.get(f"/api/pipeline/{id}"))["plan_awaits_approval"]

    await eventually(planned, "the plan")
    prompts = [f"Log in with password=hunter2{name}" for name in "abc"]
    for subtask, prompt in zip(subtasks, prompts, strict=True):
        subtask["prompt"] = prompt
    shown = ok(await api.put(f"/api/pipeline/{id}/plan", json={"version": 1, "subtasks": subtasks}))
    assert "hunter2" not in str(shown)

    shown["subtasks"][2]["prompt"] = prompts[2] = "Log in as a guest"
    shown["subtasks"][1]["name"] = "renamed"
    refused = refusal(await api.put(f"/api/pipeline/{id}/plan", json=shown), 400)
    assert "no longer tells what it stood for" in refused["message"]
    shown["subtasks"][1]["name"] = "b"
    shown["subtasks"][1]["prompt"] = "First: " + shown["subtasks"][1]["prompt"] + " and log out"
    prompts[1] = f"First: {prompts[1]} and log out"
    assert "hunter2" not in str(ok(await api.put(f"/api/pipeline/{id}/plan", json=shown)))
    stored = (await client.call(GetPipelineRequest(id=id))).pipeline.manifest
    assert [each.prompt for each in stored.subtasks] == prompts
