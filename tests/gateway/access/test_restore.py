"""A restored database gives nobody back the access that they had lost."""

import json

import httpx
import pytest

from taskyard_common.directory import has_gone_back
from taskyard_common.internal.v1.directory_pb2 import Directory, DirectoryVersion
from tests.support.waiting import until


def new_token(yard, *flags):
    return json.loads(yard.cli("token", "create", "--permission", "read", "--json", *flags).stdout)


def works(yard, made):
    headers = {"authorization": f"Bearer {made['secret']}"}
    return httpx.get(f"http://{yard.http_address}/api/tasks", headers=headers).is_success


def lose_database(yard):
    yard.scheduler.stop()
    for file in yard.home.glob("taskyard.db*"):
        file.unlink()


def restore(yard, backup):
    lose_database(yard)
    yard.cli("restore", backup)
    yard.scheduler.start()


@pytest.mark.parametrize("memory", ["the gateway stays up", "its home lasts"])
def test_what_ended_since_the_backup_stays_ended(memory, new_yard, tmp_path):
    yard = new_yard().start()
    for name in ("gone", "lowered", "raised", "suspended"):
        yard.cli("member", "add", name, "--role", "writer")
    kept, revoked, suspended = new_token(yard), new_token(yard), new_token(yard, "--as", "suspended")
    yard.cli("backup", tmp_path / "backup.db")
    yard.cli("token", "revoke", revoked["token"]["id"])
    yard.cli("member", "remove", "gone")
    yard.cli("member", "add", "lowered", "--role", "member")
    yard.cli("member", "add", "raised", "--role", "admin")
    yard.cli("principal", "set", "suspended", "--suspended")

    if memory == "its home lasts":
        yard.gateway.stop()
    else:
        (yard.home / "last-access").unlink()
    restore(yard, tmp_path / "backup.db")
    if memory == "its home lasts":
        yard.gateway.start()
    members = json.loads(yard.cli("member", "list", "--json").stdout)["members"]
    roles = {each["principal"]: each["role"] for each in members}
    assert roles == {"lowered": "ROLE_MEMBER", "raised": "ROLE_WRITER", "suspended": "ROLE_WRITER"}
    assert [works(yard, each) for each in (kept, revoked, suspended)] == [True, False, False]
    assert "restore" in yard.cli("audit").stdout

    # The database now says so itself.
    yard.gateway.stop()
    (yard.home / "last-access").unlink()
    yard.gateway.start()
    assert [works(yard, each) for each in (kept, revoked, suspended)] == [True, False, False]


def test_a_start_on_an_empty_database_before_the_restore_changes_nothing(new_yard, tmp_path):
    yard = new_yard().start()
    kept, revoked = new_token(yard), new_token(yard)
    yard.cli("backup", tmp_path / "backup.db")
    yard.cli("token", "revoke", revoked["token"]["id"])
    lose_database(yard)
    yard.scheduler.start()
    yard.cli("status")
    assert not works(yard, kept)
    yard.gateway.stop()
    restore(yard, tmp_path / "backup.db")
    yard.gateway.start()
    yard.cli("status")
    assert [works(yard, each) for each in (kept, revoked)] == [True, False]


def test_a_new_admin_secret_works_and_another_installations_backup_is_whole(new_yard, tmp_path):
    yard, other = new_yard().start(), new_yard().start()
    theirs = new_token(other)
    other.cli("backup", tmp_path / "theirs.db")
    yard.cli("backup", tmp_path / "own.db")
    yard.cli("token", "revoke", new_token(yard)["token"]["id"])

    (yard.home / "secrets/token").write_text(secret := "opr_" + "ab" * 32)
    restore(yard, tmp_path / "own.db")
    yard.gateway.wait_for("the database has gone back in time: access that had ended is taken away again")
    until(lambda: works(yard, {"secret": secret}))
    assert not works(yard, {"secret": yard.token})

    restore(yard, tmp_path / "theirs.db")
    until(lambda: works(yard, theirs))


def test_a_gateway_that_saw_less_does_not_silence_one_that_saw_more(new_yard, tmp_path):
    yard = new_yard().start()
    first, second, memory = new_token(yard), new_token(yard), yard.home / "last-access"
    yard.cli("backup", tmp_path / "backup.db")
    memories = []
    for made in (first, second):
        yard.cli("token", "revoke", made["token"]["id"])
        yard.gateway.stop()
        memories.append(memory.read_bytes())
        yard.gateway.start()
    yard.gateway.stop()
    restore(yard, tmp_path / "backup.db")
    for seen, expected in zip(memories, ([False, True], [False, False]), strict=True):
        memory.write_bytes(seen)
        yard.gateway.start()
        yard.cli("status")
        assert [works(yard, each) for each in (first, second)] == expected
        yard.gateway.stop()


def test_a_database_that_release_0_1_0_has_used_since_has_not_gone_back():
    seen = Directory(version={"number": 5}, sent_at={"seconds": 100})
    assert has_gone_back(seen, DirectoryVersion(uncounted_until={"seconds": 90}))
    assert not has_gone_back(seen, DirectoryVersion(uncounted_until={"seconds": 110}))
