"""The console's sessions and one-time links."""

import json

from tests.gateway.http.support import connect, event_stream, new_token, ok, refusal
from tests.support.yard import free_address

OWN_PAGE = {"sec-fetch-site": "same-origin"}
TASK = {"executor": "echo", "prompt": "hello"}


async def test_a_session_is_guarded_and_dies_with_its_token(tenant, api, stranger):
    made, browser = await new_token(tenant, "write"), stranger
    refusal(await browser.get("/api/session"), 401)
    refusal(await browser.post("/api/session", json={"token": "opr_wrong"}), 401)
    refusal(await browser.post("/api/session", json={"token": tenant.node_token}), 403)
    foreign = {"origin": "http://elsewhere.test"}
    refusal(await browser.post("/api/session", json={"token": made["secret"]}, headers=foreign), 403)

    signed_in = await browser.post("/api/session", json={"token": f" {made['secret']}\n"})
    assert (
        ok(signed_in)["token"]["id"]
        == ok(await browser.get("/api/session"))["token"]["id"]
        == made["token"]["id"]
    )
    cookie = signed_in.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and made["secret"] not in cookie
    own_origin = {"origin": f"http://{tenant.yard.http_address}"}
    for headers in (OWN_PAGE, own_origin):
        ok(await browser.post("/api/tasks", json=TASK, headers=headers), 201)
    for headers in (
        {},
        foreign,
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
    ):
        assert (
            refusal(await browser.post("/api/tasks", json=TASK, headers=headers), 403)["reason"]
            == "CROSS_ORIGIN"
        )
        refusal(await browser.delete("/api/session", headers=headers), 403)
    refusal(await browser.get("/api/tasks", headers={"sec-fetch-site": "cross-site"}), 403)
    refusal(await browser.get("/api/tokens"), 403)
    refusal(
        await api.get("/api/tasks", headers={"authorization": f"Bearer {''.join(browser.cookies.values())}"}),
        401,
    )

    async with event_stream(browser, "/api/events") as events:
        await anext(events)
        ok(await api.delete(f"/api/tokens/{made['token']['id']}"))
        (last,) = [each async for each in events]
    assert (last.event, last.data["error"]["reason"]) == ("error", "SIGNED_OUT")
    refusal(await browser.get("/api/session"), 401)


async def test_a_link_works_once_and_its_session_everywhere(new_yard):
    yard = new_yard().start()
    other_address = free_address()
    yard.start_gateway(gateway_listen=free_address(), http_listen=other_address)
    url, _, code = json.loads(yard.cli("console", "--json").stdout)["url"].partition("#code=")
    assert url == f"http://{yard.http_address}/panel"
    async with connect(other_address) as browser:
        assert ok(await browser.post("/api/session", json={"code": code}))["system_admin"]
        cookies = dict(browser.cookies)
    async with connect(yard.http_address, yard.token) as admin:
        unspent = ok(await admin.post("/api/session/codes"), 201)["code"]
    for service in (yard.scheduler, yard.gateway):
        service.kill()
        service.start(wait=False)
    yard.gateway.wait_ready()

    async with (
        connect(yard.http_address, cookies=cookies) as here,
        connect(other_address, cookies=cookies) as there,
        connect(yard.http_address) as second,
    ):
        assert refusal(await second.post("/api/session", json={"code": code}), 401)["reason"] == "CODE_SPENT"
        ok(await second.post("/api/session", json={"code": unspent}))
        ok(await here.get("/api/session"))
        async with event_stream(there, "/api/events") as events:
            signed_out = await here.delete("/api/session", headers=OWN_PAGE)
            assert [each.event async for each in events] == ["ready", "error"]
        assert "Max-Age=0" in signed_out.headers["set-cookie"]
        refusal(await there.get("/api/session"), 401)
        ok(await second.get("/api/session"))
