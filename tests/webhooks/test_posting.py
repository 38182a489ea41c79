import ssl

from taskyard.v1.webhook_service_pb2 import WebhookTarget
from taskyard.webhooks import verify
from taskyard_common.security.authority import Authority
from taskyard_node.webhooks.client import WebhookClient


async def post(url, allowed, limit=60):
    return await WebhookClient(allowed).post(WebhookTarget(url=url, secret="key"), {"text": "é"}, {}, limit)


async def test_the_resolved_address_needs_an_entry(receiver):
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
        outcome = await post(f"http://{host}:{receiver.port}/", [f"127.0.0.1:{receiver.port + 1}"])
        assert "allow_hosts" in outcome.error
    assert not receiver.posts


async def test_https_is_verified_against_the_name_and_not_the_address(new_receiver, tmp_path, monkeypatch):
    Authority.ensure(tmp_path).issue("receiver", ["localhost"], 1, tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    receiver = new_receiver(tls=context)
    url = f"https://me:p%40ss@localhost:{receiver.port}/hook?key=1"
    assert "certificate" in (await post(url, ["127.0.0.1"])).error

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    assert "certificate" in (await post(url.replace("localhost", "127.0.0.1"), ["127.0.0.1"])).error
    assert (await post(url, ["127.0.0.1"])).status_code == 200
    ((path, headers, raw),) = receiver.posts
    assert (path, headers["Host"]) == ("/hook?key=1", f"localhost:{receiver.port}")
    assert headers["Authorization"] == "Basic bWU6cEBzcw=="
    assert verify("key", raw, headers["X-Webhook-Signature"])
    assert not verify("key", raw + b" ", headers["X-Webhook-Signature"])


async def test_a_silent_receiver_costs_only_the_limit(receiver):
    receiver.answering.clear()
    assert "No answer within 0.1 s" in (await post(receiver.url, ["127.0.0.1"], limit=0.1)).error
