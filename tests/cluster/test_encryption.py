"""What is secret is encrypted in the database and its backups, under a key that is kept outside."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from taskyard.errors import Code
from taskyard.v1 import participant_service_pb2 as participants
from taskyard.v1 import webhook_service_pb2 as hooks
from taskyard.v1.secret_service_pb2 import GetEncryptionRequest
from taskyard_common.internal.v1.secrets_pb2 import StoredSecret
from taskyard_common.security.secret_keys import key_id, new_key
from tests.node.helpers import completed
from tests.support.calls import echo, refusal
from tests.support.waiting import PATIENCE, eventually
from tests.support.yard import free_address
from tests.webhooks.receiver import Receiver

VALUE = "canary-0f3a9c1e7b"
SENDER = '[executors.webhook]\nkind = "webhook"\nallow_hosts = ["127.0.0.1"]\n[executors.echo]\nkind = "echo"'


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


async def store_three(client, receiver):
    """Returns all that must not be readable."""
    await client.set_secret("TOKEN", VALUE, ["/repo"])
    hook = await client.call(hooks.CreateWebhookRequest(name="ci", url=receiver.url))
    bot = await client.call(
        participants.CreateParticipantRequest(id="bot", webhook_url=f"{receiver.url}?q=1")
    )
    return [VALUE, hook.secret, bot.webhook_secret, "private-path"]


async def until_encryption(client, **wanted):
    async def holds():
        found = await client.call(GetEncryptionRequest())
        return all(getattr(found, name) == value for name, value in wanted.items())

    await eventually(holds, f"the encryption to show {wanted}")


@pytest.mark.both_stores
async def test_a_backup_holds_no_secret_and_opens_without_the_key(new_yard, receiver, tmp_path):
    yard = new_yard().start()
    async with yard.client() as client:
        hidden = await store_three(client, receiver)
        task = await client.submit(echo())
    yard.cli("backup", tmp_path / "backup.db")
    files = [tmp_path / "backup.db", *yard.home.glob("taskyard.db*"), *yard.folder.glob("*.log")]
    stored = b"".join(file.read_bytes() for file in files)
    assert (
        b"TOKEN" in stored and [each for each in (*hidden, yard.secret_key) if each.encode() in stored] == []
    )

    other = new_yard()
    other.cli("restore", tmp_path / "backup.db")
    other.start().start_node(SENDER)
    async with other.client() as client:
        await completed(client, task)
        assert [each.locked async for each in client.secrets()] == [True]
        (hook,) = (await client.call(hooks.ListWebhooksRequest())).webhooks
        assert hook.locked and hook.pending == 1 and not receiver.posts
        await until_encryption(client, locked=3, missing_key_ids=[key_id(yard.secret_key)])
        error = await refusal(client.call(hooks.UpdateWebhookRequest(name="ci", rotate_secret=True)))
        assert error.code is Code.FAILED_PRECONDITION and key_id(yard.secret_key) in error.message
        work = await client.call(participants.AssignWorkItemRequest(participant_id="bot", work_item_id="1"))
        assert "lacks the key" in (await client.wait(work.task.task_id, PATIENCE)).failure.message
        await client.set_secret("NEW", VALUE, ["/repo"])

        (other.home / "secrets/secret_key").write_text(f"{other.secret_key}\n{yard.secret_key}\n")
        assert (await receiver.next()).is_signed_with(hidden[1])
        await until_encryption(client, locked=0, encrypted=4)


async def test_a_rotation_needs_no_restart_and_retires_the_old_key(new_yard, receiver):
    yard = new_yard().start()
    async with yard.client() as client:
        hidden = await store_three(client, receiver)
        yard.cli("secret", "rotate-key")
        new, old = (file := yard.home / "secrets/secret_key").read_text().split()
        assert old == yard.secret_key and file.stat().st_mode & 0o077 == 0
        await until_encryption(client, key_id=key_id(new))
        yard.scheduler.stop()
        file.write_text(new)
        yard.scheduler.start()
        yard.start_node(SENDER)
        await client.call(hooks.PingWebhookRequest(name="ci"))
        assert (await receiver.next()).is_signed_with(hidden[1])
    assert "3 encrypted, 0 not encrypted, 0 locked" in yard.cli("secret", "key").stdout


async def test_nothing_is_encrypted_until_every_scheduler_has_the_key(new_yard, postgres, receiver, tmp_path):
    yard = new_yard(database=postgres.new_database())
    (file := yard.home / "secrets/secret_key").unlink()
    yard.start()
    shutil.copytree(yard.home, tmp_path / "second")
    address = free_address()
    yard.start_scheduler(home=tmp_path / "second", scheduler_listen=address).wait_for("standing by")
    async with yard.client() as client:
        await client.call(hooks.CreateWebhookRequest(name="ci", url=receiver.url))
        assert "taskyard init" in (await refusal(client.set_secret("TOKEN", VALUE, ["/repo"]))).message
        file.write_text(key := new_key())
        yard.scheduler.wait_for("the newest secret_key is not in use")
        await until_encryption(client, plain=1, key_id="", next_key_id=key_id(key))
        error = await refusal(client.set_secret("TOKEN", VALUE, ["/repo"]))
        assert address.partition(":")[2] in error.message

        (tmp_path / "second/secrets/secret_key").write_text(key)
        await until_encryption(client, plain=0, encrypted=1, key_id=key_id(key), waiting_for=[])


async def test_a_value_that_is_moved_to_another_secret_does_not_open(new_yard):
    yard = new_yard(database="taskyard.db").start()
    async with yard.client() as client:
        await client.set_secret("THEIRS", VALUE, ["/theirs"])
        await client.set_secret("MINE", "anything", ["/mine"])
        yard.scheduler.stop()
        with closing(sqlite3.connect(yard.folder / "taskyard.db")) as database, database:
            rows = database.execute("SELECT body FROM documents WHERE kind = 'secret' ORDER BY key")
            mine, theirs = (StoredSecret.FromString(body) for (body,) in rows)
            mine.sealed.CopyFrom(theirs.sealed)
            database.execute(
                "UPDATE documents SET body = ? WHERE key LIKE '%/MINE'", [mine.SerializeToString()]
            )
        yard.scheduler.start()
        assert {each.name: each.locked async for each in client.secrets()} == {"MINE": True, "THEIRS": False}
