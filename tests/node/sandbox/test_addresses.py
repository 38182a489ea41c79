"""The classifier alone. Nothing here opens a connection."""

import pytest

from taskyard.errors import TaskyardError
from taskyard_common.security import addresses
from taskyard_common.security.addresses import AllowList, is_public, parse_address

NOT_PUBLIC = """
    127.0.0.1 127.8.8.8 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254
    100.64.0.1 100.100.100.200 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 ff0e::1 2001:db8::1 2001::1
    ::ffff:127.0.0.1 ::ffff:a00:1 ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1::
"""
PUBLIC = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"


def test_public_and_other_addresses():
    assert [text for text in NOT_PUBLIC.split() if is_public(parse_address(text))] == []
    assert [text for text in PUBLIC.split() if not is_public(parse_address(text))] == []


def test_the_machines_own_public_address_is_refused(monkeypatch):
    assert parse_address("127.0.0.1") in addresses.own_addresses()
    own = parse_address("8.8.8.8")
    assert AllowList().permits(own, 443)
    monkeypatch.setattr(addresses, "own_addresses", lambda: {own})
    assert not AllowList().permits(own, 443)


@pytest.mark.parametrize(
    ("entry", "address", "port", "name", "expected"),
    [
        ("127.0.0.1", "127.0.0.1", 1, "", True),
        ("127.0.0.1", "::ffff:127.0.0.1", 1, "", True),
        ("127.0.0.1", "127.0.0.2", 1, "", False),
        (" 127.0.0.1:80 ", "127.0.0.1", 80, "", True),
        ("127.0.0.1:80", "127.0.0.1", 81, "", False),
        ("::1", "::1", 1, "", True),
        ("[::1]:80", "::1", 81, "", False),
        ("localhost:80", "::1", 80, "", True),
        ("10.0.0.0/8:443", "10.2.3.4", 443, "", True),
        ("fd00::/8", "10.2.3.4", 443, "", False),
        ("Models.Internal", "10.2.3.4", 443, "models.internal.", True),
        ("models.internal", "10.2.3.4", 443, "x.models.internal", False),
    ],
)
def test_allow_list(entry, address, port, name, expected):
    assert AllowList([entry]).permits(parse_address(address), port, name) == expected


@pytest.mark.parametrize("entry", ["", "*", "http://a:1/v1", "a:0", "a:65536", "a:b", "127.1", "10.0.0.0/33"])
def test_a_bad_entry_is_refused(entry):
    with pytest.raises(TaskyardError, match="in allow_hosts is not a host: write"):
        AllowList([entry])


@pytest.mark.parametrize("host", ["localhost", "127.1", "2130706433", "0x7f.0.0.1", "::ffff:127.0.0.1"])
async def test_the_rule_applies_to_what_a_name_resolves_to(host):
    with pytest.raises(TaskyardError, match="add it to allow_hosts"):
        await AllowList().resolve(host, 80)
    assert await AllowList(["127.0.0.1"]).resolve(host, 80) == ["127.0.0.1"]
