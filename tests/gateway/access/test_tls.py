import asyncio
import shutil
import ssl
import time
from contextlib import suppress

import pytest
from cryptography import x509

from taskyard import AsyncClient
from taskyard._transport.channels import open_channel, split_address
from taskyard._transport.tls import Certificates
from taskyard.errors import TaskyardError
from taskyard_common.security.authority import Authority, read_certificate
from taskyard_common.service.grpc_server import listen, new_server
from taskyard_common.settings import ServiceHome
from taskyard_gateway.http.listener import http_tls
from tests.support.calls import echo, refusal, succeeds
from tests.support.waiting import eventually


def home_with(tmp_path, **settings):
    lines = (f"{name} = '{value}'\n" for name, value in (settings | {"link_token": "x" * 32}).items())
    (tmp_path / "config.toml").write_text("".join(lines))
    return ServiceHome("gateway", path=tmp_path)


def files_in(folder):
    return {"tls_ca": folder / "ca.crt", "tls_cert": folder / "tls.crt", "tls_key": folder / "tls.key"}


async def shown_certificate(address, folder):
    context = ssl.create_default_context(cafile=folder / "ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    _, writer = await asyncio.open_connection(*split_address(address), ssl=context)
    shown = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.transport.abort()
    return x509.load_der_x509_certificate(shown)


async def test_mutual_tls_on_every_link_and_renewal_without_a_restart(new_yard, tmp_path):
    yard, laptop, stranger = new_yard(), tmp_path / "laptop", tmp_path / "stranger"
    yard.cli("certs", "init", "--mutual")
    yard.cli("certs", "issue", "laptop", "--out", laptop)
    Authority.ensure(stranger).issue("stranger", [], 1, stranger)
    own = yard.home / "tls"
    assert {(folder / "tls.key").stat().st_mode & 0o777 for folder in (own, laptop)} == {0o600}
    yard.start().start_node('executors.echo.kind = "echo"', **files_in(laptop))

    def connect(**settings):
        return AsyncClient(yard.address, yard.token, home=home_with(tmp_path, **settings), retry_for=0)

    async with connect(**files_in(laptop)) as client:
        task = await client.submit(echo("Hello"))
        assert (await client.wait(task.id)).result.output == "Hello"
    for settings, words in [
        ({}, "tls_ca"),
        ({"tls_ca": laptop / "ca.crt"}, "mutual TLS"),
        (files_in(stranger) | {"tls_ca": laptop / "ca.crt"}, "mutual TLS"),
        (files_in(stranger), "not trusted"),
        (files_in(laptop) | {"tls_server_name": "other.test"}, "another name"),
    ]:
        async with connect(**settings) as client:
            assert words in (await refusal(client.status())).message, settings

    yard.cli("certs", "renew", "--days", 200)
    for address in (yard.address, yard.scheduler_address):

        async def renewed(address=address):
            return await shown_certificate(address, laptop) == read_certificate(own / "tls.crt")

        await eventually(renewed)

    # A client that is already running starts to show a new certificate, too.
    async with connect(**files_in(stranger) | {"tls_ca": laptop / "ca.crt"}) as client:
        await refusal(client.status())
        for name in ("tls.crt", "tls.key"):
            (stranger / name).write_bytes((laptop / name).read_bytes())
        await eventually(lambda: succeeds(client.status()))


async def test_the_ca_changes_while_everything_runs(new_yard, tmp_path):
    yard, laptop, new = new_yard(), tmp_path / "laptop", tmp_path / "new-ca"
    own = yard.home / "tls"
    yard.cli("certs", "init", "--mutual")
    yard.cli("certs", "issue", "laptop", "--out", laptop)
    former = shutil.copytree(laptop, tmp_path / "former")
    yard.start().start_node('executors.echo.kind = "echo"', **files_in(laptop))

    async def runs_a_task(folder):
        home = home_with(tmp_path, **files_in(folder))
        with suppress(TaskyardError):
            async with AsyncClient(yard.address, yard.token, home=home, retry_for=0) as client:
                task = await client.submit(echo("Hello"))
                return (await client.wait(task.id)).result.output == "Hello"
        return False

    yard.cli("certs", "init", "--ca", new)
    too_soon = yard.cli("certs", "issue", "laptop", "--ca", new, "--out", laptop, check=False)
    assert "first append the new ca.crt" in too_soon.stderr
    for folder in (own, laptop, former):
        (folder / "ca.crt").write_bytes((folder / "ca.crt").read_bytes() + (new / "ca.crt").read_bytes())
    yard.cli("certs", "issue", "laptop", "--ca", new, "--out", laptop)
    yard.cli("certs", "issue", "taskyard", "--ca", new, "--host", "127.0.0.1", "--out", own)
    await eventually(lambda: runs_a_task(laptop))
    assert await runs_a_task(former)

    for folder in (own, laptop):
        shutil.copy(new / "ca.crt", folder)
    shutil.copy(new / "ca.key", own)
    yard.cli("certs", "renew")

    async def the_old_ca_is_refused():
        return not await runs_a_task(former)

    await eventually(the_old_ca_is_refused)
    yard.gateway.stop()
    yard.gateway.start()
    assert await runs_a_task(laptop)


async def test_an_http_listener_follows_a_renewal(tmp_path):
    authority = Authority.ensure(tmp_path)
    authority.issue("web", ["127.0.0.1"], 1, tmp_path)
    context = http_tls("127.0.0.1:1", home_with(tmp_path, **files_in(tmp_path), tls_client_auth=True))
    greeted = []

    def greet(reader, writer):
        greeted.append(writer.get_extra_info("peercert"))
        writer.write(b"hello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0, ssl=context) as server:
        port, new = server.sockets[0].getsockname()[1], authority.renew(tmp_path, 2)

        async def renewed():
            return await shown_certificate(f"127.0.0.1:{port}", tmp_path) == new

        await eventually(renewed)
        with pytest.raises((OSError, asyncio.IncompleteReadError)):
            anonymous = ssl.create_default_context(cafile=tmp_path / "ca.crt")
            await (await asyncio.open_connection("127.0.0.1", port, ssl=anonymous))[0].readexactly(5)
    assert greeted and all(greeted)


def test_a_half_written_renewal_changes_nothing(tmp_path, monkeypatch):
    Authority.ensure(tmp_path).issue("one", [], 1, tmp_path)
    Authority(tmp_path).issue("two", [], 1, tmp_path / "two")
    certificates = Certificates(home_with(tmp_path, **files_in(tmp_path)))
    before, later = certificates.current(), time.monotonic() + 10
    (tmp_path / "tls.key").write_bytes((tmp_path / "two" / "tls.key").read_bytes())
    monkeypatch.setattr("taskyard._transport.tls.time", type("Clock", (), {"monotonic": lambda: later}))
    assert certificates.current() is before
    with pytest.raises(TaskyardError, match="not a PEM certificate and its"):
        Certificates(home_with(tmp_path, **files_in(tmp_path)))


async def test_plain_text_beyond_loopback_is_refused_before_any_socket_is_opened(tmp_path):
    home = home_with(tmp_path)
    for attempt in (
        lambda: open_channel("gateway.invalid:7420", home),
        lambda: listen(new_server(1024), "0.0.0.0:7420", home),
        lambda: http_tls("[::]:7421", home),
    ):
        with pytest.raises(TaskyardError, match="TASKYARD_ALLOW_PLAINTEXT"):
            attempt()
    assert http_tls("[::]:7421", home_with(tmp_path, allow_plaintext=True)) is None
    with pytest.raises(TaskyardError, match="TLS is not"):
        http_tls("127.0.0.1:7421", home_with(tmp_path, tls_client_auth=True))
