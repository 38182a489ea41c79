"""The node protocol over HTTP."""

import asyncio
import os
import signal
import subprocess

from tests.gateway.http.support import attempt, ok, refusal, submit
from tests.support.programs import ROOT, need
from tests.support.waiting import eventually


async def test_tokens_and_registration(tenant, api, stranger, node):
    for verb in ("register", "heartbeat", "poll", "result"):
        for headers in ({}, {"x-node-token": "opr_wrong"}):
            refusal(await stranger.post(f"/node/{verb}", json={}, headers=headers), 401)
        refusal(await api.post(f"/node/{verb}", json={}), 403)
    known = {"node_id": node.offer["id"], "held": []}
    unknown = await stranger.post("/node/heartbeat", json=known, headers=node.headers)
    assert refusal(unknown, 409)["reason"] == "NOT_REGISTERED"
    terms = await node.call("register")
    assert (terms["registered"]["heartbeat_interval"], terms["lease"]["duration"]) == ("8s", "30s")
    ok(await stranger.post("/node/heartbeat", json=known, headers=node.headers))
    refusal(
        await stranger.post("/node/poll", json=known, headers={"x-node-token": tenant.yard.node_token}), 409
    )
    silent = await stranger.post("/node/poll", json={"offer": node.offer}, headers=node.headers)
    assert '"held"' in refusal(silent, 400)["message"]
    assert (await node.call("poll", wait="0.05s"))["assignments"] == []


async def test_a_lost_answer_loses_nothing(api, node):
    node.offer["slots"] = 2
    await node.call("register")
    waiting = asyncio.create_task(node.call("poll"))
    first = await submit(api)
    (lost,) = (await waiting)["assignments"]
    await node.call("heartbeat")
    assert await node.take() == lost
    second = await submit(api)
    assert (await node.take())["task_id"] == second["id"]

    for _ in range(2):
        assert (await node.finish(lost, result={"output": "done"}))["accepted"] == [lost["attempt_token"]]
    task = ok(await api.get(f"/api/tasks/{first['id']}"))
    assert (task["status"], task["runs"]) == ("TASK_STATUS_COMPLETED", 1)

    ok(await api.post(f"/api/tasks/{second['id']}/cancel"))
    (token,) = (await node.call("heartbeat"))["cancels"]
    late = await node.finish({"task_id": second["id"], "attempt_token": token})
    assert (late["accepted"], late["refused"]) == ([], [token])


async def test_a_secret_is_hidden_wherever_the_output_is_cut(api, node):
    task = await submit(api)
    assignment, token = await node.take(), "ghp_" + "a1B2" * 9
    key = ["-----BEGIN PRIVATE KEY-----\n", *["c2VjcmV0" * 8 + "\n"] * 3, "-----END PRIVATE KEY-----\n"]
    calls = [["one ", token[:2], token[2:20], token[20:], " two gh"], [token[2:] + " three\n"], *zip(key)]
    calls += zip([key[0], key[1][:24], key[1][24:], key[1][:16] + "\n", key[-1]])
    calls += zip([f"HEADER = {key[0]}", "now building\n", "retrying\n"])
    calls += [[token], [token[4:] + " five password="], ['"a1B2 x'], [' a1B2" six\n']]
    index = 0
    for texts in [*calls, ["four\n"]]:
        for _ in range(2):
            await node.log(assignment, index, texts)
        index += len(texts)
    await node.finish(assignment, result={"output": "done"})
    shown = (await api.get(f"/api/tasks/{task['id']}/logs")).text
    assert all(
        word in shown for word in ("one", "two", "three", "four", "five", "six", "building", "retrying")
    )
    assert "a1B2" not in shown and "c2VjcmV0" not in shown


async def test_an_attempt_that_the_node_does_not_hold_is_freed(api, node):
    task = await submit(api)
    dropped = await node.take()
    node.held = []
    await node.call("register")  # As after a restart.
    again = await node.take()
    assert (again["task_id"], again["run"], again["attempts"]) == (task["id"], 2, 1)
    assert (await node.finish(dropped))["refused"] == [dropped["attempt_token"]]

    await node.call("heartbeat", updates=[{**attempt(again), "progress": {"step": "half"}}])
    assert ok(await api.get(f"/api/tasks/{task['id']}"))["progress"]["step"] == "half"
    await node.call("heartbeat", held=[], leaving=True)
    assert ok(await api.get(f"/api/tasks/{task['id']}"))["status"] == "TASK_STATUS_PENDING"


async def test_amendments_that_came_with_the_assignment_need_no_count(api, node):
    task = await submit(api)
    ok(await api.post(f"/api/tasks/{task['id']}/amend", json={"text": "and this"}))
    assignment = await node.take()
    assert assignment["amendments"] == ["and this"]
    await node.call("register")  # The gateway forgets the assignment, as if it had restarted.
    await node.finish(assignment, result={"output": "done"})
    task = ok(await api.get(f"/api/tasks/{task['id']}"))
    assert (task["status"], task["runs"]) == ("TASK_STATUS_COMPLETED", 1)


async def test_the_shell_node(tenant, api):
    need("curl"), need("jq")
    settings = {
        "TASKYARD_HTTP_URL": f"http://{tenant.yard.http_address}",
        "TASKYARD_NODE_TOKEN": tenant.node_token,
    }
    script, env = ["sh", ROOT / "examples/curl-node.sh"], tenant.yard.env | settings
    refused = subprocess.run(
        script, env=env | {"TASKYARD_NODE_TOKEN": "wrong"}, capture_output=True, text=True
    )
    assert refused.returncode == 1 and "UNAUTHENTICATED" in refused.stderr

    prompts = ['say "$(hello)" \\n `there`\n%s', "again " * 30_000]
    ids = [(await submit(api, executor="shout", prompt=prompt))["id"] for prompt in prompts]
    with subprocess.Popen(script, env=env, start_new_session=True) as shell:
        try:
            for id, prompt in zip(ids, prompts, strict=True):

                async def output(id=id):
                    assert shell.poll() is None
                    return (
                        ok(await api.get(f"/api/tasks/{id}/wait?timeout=1")).get("result", {}).get("output")
                    )

                assert await eventually(output) == prompt.upper()
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


async def test_whoever_approves_a_task_that_a_node_held_is_shown_all_of_it(tenant, api, node):
    task = await submit(api, prompt="A line\n" * 100 + "The last words")
    assert "The last words" not in tenant.cli("get", task["id"]).stdout
    await node.finish(await node.take(), failure={"code": "FAILURE_CODE_GUARD_HELD", "message": "Suspect"})
    assert "The last words" in tenant.cli("get", task["id"]).stdout
