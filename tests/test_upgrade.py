"""An installation of the release, with work under way, goes on under this code."""

import os
import subprocess

import pytest

from taskyard.v1 import participant_service_pb2 as participants
from taskyard.v1 import webhook_service_pb2 as hooks
from taskyard.v1.secret_service_pb2 import GetEncryptionRequest
from taskyard.v1.task_pb2 import CHECK_VERDICT_UNSPECIFIED, CHECK_VERDICT_VERIFIED
from tests.node.helpers import completed, log_text, script, shell_config, wait_for_file
from tests.support.programs import ROOT, missing, need
from tests.support.repos import git, make_repo
from tests.support.waiting import eventually
from tests.webhooks.receiver import Receiver

RELEASE = "dbfa1b6"
SOURCES = ("sdk", "cli", "integrations", "services/gateway", "services/node", "services/scheduler")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The PYTHONPATH of the release's code."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE, *SOURCES], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"this clone lacks the commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return os.pathsep.join(str(folder / each) for each in SOURCES)


@pytest.mark.both_stores
async def test_stored_and_unfinished_work_goes_on(new_yard, released, tmp_path):
    need("bwrap")
    yard, repo = new_yard(), make_repo(tmp_path / "app")
    own, yard.env["PYTHONPATH"] = yard.env["PYTHONPATH"], released
    table = f'[repositories."{repo}"]\nsetup = "touch prepared"\ncaches = ["CACHE"]'
    node = yard.start().start_node(shell_config(tmp_path, "drain_seconds = 0", table))

    def task(text, **fields):
        return script(text, repo=str(repo), verify=["test -e prepared"], **fields)

    async with yard.client() as client:
        done = await completed(client, task("echo one > a; echo kept > $CACHE/file; echo logged"))
        assert done.result.receipt.verdict == CHECK_VERDICT_UNSPECIFIED
        running = await client.submit(task(f"echo run >> b; {wait_for_file(tmp_path / 'go')}"))
        held = await client.submit(task("cat a b > c", after=[done.id, running.id], approval=True))
        await eventually(lambda: any(yard.folder.glob("node-*/workdirs/attempts/*/work/b")))
    yard.env["PYTHONPATH"] = own  # On a shared host the command line is the first to be upgraded.
    assert "processing" in yard.cli("list").stdout
    assert "upgrade it" in yard.cli("inbox", check=False).stderr
    for service in (node, yard.gateway, yard.scheduler):
        service.stop()

    (tmp_path / "go").touch()
    for service in (yard.scheduler, yard.gateway, node):
        service.env["PYTHONPATH"] = own
        service.start()
    async with yard.client() as client:
        assert (await client.get(done.id)).result == done.result and "logged" in await log_text(client, done)
        await client.approve(held.id)
        assert (await completed(client, held)).result.receipt.verdict == CHECK_VERDICT_VERIFIED
        follow_up = await completed(client, (await client.amend(done.id, "cat a $CACHE/file")).task)
        assert follow_up.result.output == "one\nkept\n"
        await completed(client, await client.merge(done.id, "main"))
        rebased = await completed(client, await client.rebase(held.id, "main"))
        await completed(client, await client.merge(rebased.id, "main"))
    assert git(repo, "show", "main:c") == "one\nrun\nrun"


@pytest.mark.both_stores
async def test_stored_webhook_secrets_are_encrypted_and_still_sign(new_yard, released, tmp_path):
    yard = new_yard()
    (yard.home / "secrets/secret_key").unlink()
    own, yard.env["PYTHONPATH"] = yard.env["PYTHONPATH"], released
    with Receiver() as events, Receiver() as agent:
        async with yard.start().client() as client:
            hook = await client.call(hooks.CreateWebhookRequest(name="ci", url=events.url))
            bot = await client.call(participants.CreateParticipantRequest(id="bot", webhook_url=agent.url))
            await client.call(hooks.PingWebhookRequest(name="ci"))
        for service in (yard.gateway, yard.scheduler):
            service.stop()

        yard.env["PYTHONPATH"] = own
        yard.cli("init")
        yard.start().start_node('[executors.webhook]\nkind = "webhook"\nallow_hosts = ["127.0.0.1"]')
        async with yard.client() as client:
            found = await client.call(GetEncryptionRequest())
            assert (found.encrypted, found.plain) == (2, 0)
            await client.call(participants.AssignWorkItemRequest(participant_id="bot", work_item_id="1"))
        assert (await events.next()).is_signed_with(hook.secret)
        assert (await agent.next()).is_signed_with(bot.webhook_secret)
    yard.cli("backup", tmp_path / "backup.db")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "backup.db", *yard.home.glob("taskyard.db*")))
    assert not any(each.encode() in stored for each in (hook.secret, bot.webhook_secret, "private-path"))
