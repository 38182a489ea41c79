"""A node signs what it lands, with real keys, and knows the work again under its new ids."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from taskyard.v1 import task_pb2 as tasks
from tests.scheduler.pipelines.landing import SH, Queue
from tests.support.programs import need
from tests.support.repos import commit, git, make_repo, write_files

EMAIL = "lander@example.com"


def run(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repo(tmp_path):
    repo = make_repo(tmp_path / "repo")
    git(repo, "branch", "release")
    return repo


@pytest.fixture(params=["ssh", "gpg"])
def key(request, repo, tmp_path):
    """The settings of a new key, which the repository trusts."""
    if request.param == "ssh":
        run(need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
        (tmp_path / "signers").write_text(f"{EMAIL} {(tmp_path / 'key.pub').read_text()}")
        git(repo, "config", "gpg.ssh.allowedSignersFile", tmp_path / "signers")
        yield f'ssh_key = "{tmp_path / "key"}"'
        return
    with tempfile.TemporaryDirectory() as home:  # Short, for its sockets.
        gpg = Path(home, "gpg")
        gpg.write_text(f'#!/bin/sh\nexec {need("gpg")} --homedir {home} "$@"\n')
        gpg.chmod(0o755)
        run(gpg, "--batch", "--passphrase", "", "--quick-generate-key", EMAIL, "ed25519")
        git(repo, "config", "gpg.program", gpg)
        yield f'gpg_key = "{EMAIL}", gpg_home = "{home}"'
        run(need("gpgconf"), "--homedir", home, "--kill", "gpg-agent")


def config(repo, key):
    return f'repos = ["{repo}"]\n[repositories."{repo}"]\nsign = {{ {key}, email = "{EMAIL}" }}\n{SH}'


async def test_signed_work_lands_once_and_its_follow_up_builds_on_it(tenant, client, repo, key):
    tenant.start_node(config(repo, key))
    queue, before = Queue(client, repo), git(repo, "rev-parse", "release")
    along = commit(repo, {"along": ""})
    first = await queue.work("echo one > file")
    second = await queue.work("echo two > file", follows=first.id)
    held = await queue.held(await queue.merge(first))  # For the commit that comes along.
    await client.approve(held.id, version=held.version)
    landed = (await client.wait(held.id)).result
    assert landed.commit_sha == landed.receipt.commit_sha == queue.tip() != first.result.commit_sha
    assert git(repo, "rev-parse", "release^") == along

    again = (await queue.land(first)).result
    assert "already has" in again.output and again.commit_sha == landed.commit_sha == queue.tip()
    assert (
        await queue.land(await queue.work("touch other", ref=before))
    ).status == tasks.TASK_STATUS_COMPLETED
    assert (await queue.land(second)).result.line.commit_count == 2  # Its own commit, and the merge.
    assert git(repo, "show", "release:file") == "two"
    signatures = git(repo, "log", "--format=%G? %ce", f"{along}..release").splitlines()
    assert signatures == [f"G {EMAIL}"] * 5


async def test_no_task_can_read_the_key(tenant, client, repo, tmp_path):
    write_files(tmp_path, {"shared/key": "private", "shared/other": "public"})
    settings = config(repo, f'ssh_key = "{tmp_path}/shared/key"')
    tenant.start_node(settings.replace("sign =", f'mounts = ["{tmp_path}/shared"]\nsign ='))
    task = await Queue(client, repo).work(f"cat {tmp_path}/shared/*; true")
    assert task.result.output == "public"


async def test_nothing_lands_unsigned_if_the_key_fails(tenant, client, repo, tmp_path):
    tenant.start_node(config(repo, f'ssh_key = "{tmp_path / "absent"}"'))
    queue = Queue(client, repo)
    refused = await queue.land(await queue.work("touch file"))
    assert "could not sign" in refused.failure.message and refused.runs == 1
    assert queue.tip() == queue.tip("main")
