"""The host names that a gateway answers to, and the console's files."""

from tests.gateway.http.support import ok, refusal


async def test_only_known_host_names_are_answered(api):
    for host in ("localhost:1", "LOCALHOST.", "[::1]:7421", "127.0.0.2"):
        ok(await api.get("/api/status", headers={"host": host}))
    for url in ("/api/status", "/panel"):
        for host in ("rebound.test", "127.0.0.1.rebound.test:7421", "["):
            assert "http_hosts" in refusal(await api.get(url, headers={"host": host}), 421)["message"]
    assert ok(await api.get("/healthz", headers={"host": "probe.test"})) == {"status": "SERVING"}


async def test_the_panel_is_served_on_every_sub_path_under_a_strict_policy(stranger):
    page = await stranger.get("/", follow_redirects=True)
    assert (page.url.path, page.headers["content-type"]) == ("/panel", "text/html; charset=utf-8")
    sources = {
        word for rule in page.headers["content-security-policy"].split(";") for word in rule.split()[1:]
    }
    assert sources == {"'none'", "'self'"}
    assert (page.headers["x-frame-options"], page.headers["x-content-type-options"]) == ("DENY", "nosniff")
    for path in ("", "tasks/1234", "css", "%2e%2e/settings.py", "%00", "x" * 5000):
        assert (await stranger.get(f"/panel/{path}")).text == page.text
    script = await stranger.get("/panel/main.js")
    assert "javascript" in script.headers["content-type"]
    unchanged = await stranger.get("/panel/main.js", headers={"if-none-match": script.headers["etag"]})
    assert unchanged.status_code == 304
