"""Requests that are sent again with an Idempotency-Key."""

import asyncio

from tests.gateway.http.support import connect, new_token, ok, refusal

KEY = {"Idempotency-Key": "first"}
SPEC = {"executor": "nobody", "prompt": "Once"}


async def test_a_repeat_gets_the_first_answer_and_changes_nothing(api, client):
    answers = await asyncio.gather(*(api.post("/api/tasks", json=SPEC, headers=KEY) for _ in range(3)))
    (id,) = {ok(each, 201)["id"] for each in answers}
    for verb, body in (("amend", {"text": "More"}), ("cancel", {}), ("retry", {})):
        for _ in range(2):
            ok(await api.post(f"/api/tasks/{id}/{verb}", json=body, headers=KEY))
    (task,) = ok(await api.get("/api/tasks"))["tasks"]
    assert len((await client.get(task["id"])).amendments) == 1
    refusal(await api.post(f"/api/tasks/{id}/retry"), 409)


async def test_a_key_covers_one_body_and_token_and_keeps_no_refusal(api, tenant):
    async with connect(tenant.yard.http_address, (await new_token(tenant, "admin"))["secret"]) as other:
        sent = [(api, SPEC), (api, SPEC | {"prompt": "Twice"}), (other, SPEC)]
        ids = [ok(await who.post("/api/tasks", json=spec, headers=KEY), 201)["id"] for who, spec in sent]
    assert len(set(ids)) == 3

    url = f"/api/tasks/{ids[0]}"
    refusal(await api.post(f"{url}/retry", headers=KEY), 409)
    ok(await api.post(f"{url}/cancel"))
    ok(await api.post(f"{url}/retry", headers=KEY))


async def test_a_repeat_gets_the_same_secret_which_is_not_stored_in_the_clear(api, tenant, tmp_path):
    hook = {"name": "hook", "url": f"http://{tenant.yard.http_address}/", "events": ["ai.task_completed"]}
    token = {"name": "once", "permissions": ["PERMISSION_READ"], "projects": [tenant.project]}
    secrets = {
        ok(await api.post(path, json=body, headers=KEY), 201)["secret"]
        for path, body in [("/api/webhooks", hook), ("/api/tokens", token)] * 2
    }
    assert len(secrets) == 2
    tenant.yard.cli("backup", tmp_path / "copy.db")
    assert not any(each.encode() in (tmp_path / "copy.db").read_bytes() for each in secrets)
    for _ in range(2):
        ok(await api.delete("/api/webhooks/hook", headers=KEY))
