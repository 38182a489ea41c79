"""A second machine joins over TLS. Each machine is a network namespace, and one cable joins them."""

import json
import os
import secrets
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from taskyard_common.security.authority import DER, Authority, read_certificate
from taskyard_common.security.invitations import from_code, to_code
from tests.cli.shell import TASKYARD, Shell, only_line
from tests.support.programs import missing, need
from tests.support.waiting import until

SERVER = "192.0.2.1"


@pytest.fixture
def machines(tmp_path):
    if os.geteuid():
        missing("making a network namespace needs root")
    ip, names = need("ip"), [f"taskyard-{secrets.token_hex(4)}" for _ in range(2)]

    def run(*arguments):
        subprocess.run([ip, *arguments], check=True)

    try:
        for name in names:
            run("netns", "add", name)
        run("-n", names[0], "link", "add", "cable", "type", "veth", "peer", "cable", "netns", names[1])
        for name, address in zip(names, (SERVER, "192.0.2.2"), strict=True):
            (tmp_path / name).mkdir()
            run("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for device in ("lo", "cable"):
                run("-n", name, "link", "set", device, "up")
        first, second = (
            Shell(tmp_path / each, command=[ip, "netns", "exec", each, *TASKYARD]) for each in names
        )
        with first, second:
            yield first, second
    finally:
        for name in names:
            subprocess.run([ip, "netns", "delete", name], check=False)


def invite(server):
    program, command, flag, code = server.run("nodes", "invite").stdout.split()
    assert (program, command, flag) == ("taskyard", "node", "--join")
    return code


@pytest.mark.parametrize("mutual", [False, True])
def test_one_command_opens_an_installation_and_one_joins_it(machines, mutual):
    server, laptop = machines
    if mutual:
        server.run("certs", "init", "--mutual")
    server.start("up", "--no-node", "--host", SERVER).wait_for('"event": "ready"')
    code = invite(server)

    node = laptop.start("node", "--join", f"{code[:80]}\n {code[80:]}").wait_for('"event": "registered"')
    assert server.run("run", "--executor", "echo", "Hello").stdout == "Hello\n"
    certificate = laptop.home / "joined/tls.crt"
    first = read_certificate(certificate)
    assert first.not_valid_after_utc > datetime.now(UTC) + timedelta(days=89)

    node.process.terminate()
    assert node.wait() == 0
    before = read_certificate(certificate)
    node = laptop.start("node", "--join", code).wait_for('"event": "registered"')
    until(lambda: read_certificate(certificate) != before, "a renewal")
    assert read_certificate(certificate).public_key() == first.public_key()

    home, laptop.env["TASKYARD_HOME"] = laptop.home, str(laptop.folder / "another")
    assert "has been used" in only_line(laptop.run("node", "--join", code, status=1))

    tokens = json.loads(server.run("token", "list", "--json").stdout)["tokens"]
    (own,) = (each for each in tokens if each["id"] not in ("admin", "node"))
    assert own["permissions"] == ["PERMISSION_NODE"] and (home / "secrets/node_token").exists()
    server.run("token", "revoke", own["id"])
    assert node.wait() != 0


def test_a_code_trusts_only_its_own_gateway_and_can_do_nothing_else(machines, tmp_path):
    server, laptop = machines
    up = server.start("up", "--no-node").wait_for('"event": "ready"')
    assert "up --host" in only_line(server.run("nodes", "invite", status=1))
    up.process.terminate()
    up.wait()

    server.run("init", "--host", SERVER)
    nearly_over = Authority(server.home / "tls").renew(server.home / "tls", days=0.01)
    server.start("up", "--no-node").wait_for("certificate renewed").wait_for('"event": "ready"')
    assert read_certificate(server.home / "tls/tls.crt").not_valid_after_utc > nearly_over.not_valid_after_utc

    code = invite(server)
    assert "whole code" in only_line(laptop.run("node", "--join", code[:200], status=1))
    assert "of its own" in only_line(server.run("node", "--join", code, status=1))
    invitation = from_code(code)
    server.env["TASKYARD_TOKEN"] = invitation.secret
    assert "permission" in only_line(server.run("list", status=1))

    invitation.authority = Authority.ensure(tmp_path / "another-ca").certificate.public_bytes(DER)
    assert "not trusted" in only_line(laptop.run("node", "--join", to_code(invitation), status=1))
    laptop.start("node", "--join", code).wait_for('"event": "registered"')
