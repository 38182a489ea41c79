"""A second machine joins over TLS. Each machine is a network namespace, and one cable joins them."""

import json
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from taskyard_common.security.authority import DER, Authority, read_certificate
from taskyard_common.security.invitations import from_code, to_code
from tests.cli.shell import TASKYARD, Shell, only_line
from tests.support.machines import SERVER, two_machines
from tests.support.waiting import until


@pytest.fixture
def machines(tmp_path):
    with two_machines() as prefixes, ExitStack() as stack:
        folders = [tmp_path / name for name in ("first", "second")]
        for folder in folders:
            folder.mkdir()
        yield [
            stack.enter_context(Shell(folder, command=[*prefix, *TASKYARD]))
            for folder, prefix in zip(folders, prefixes, strict=True)
        ]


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
