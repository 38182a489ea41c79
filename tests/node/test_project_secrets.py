"""Which processes get a project's secrets, and where the values must not end up."""

import base64
import hashlib

import pytest

from taskyard.errors import Code
from taskyard.v1.secret_service_pb2 import SECRET_SCOPE_TASK, FetchSecretsRequest
from tests.node.helpers import completed, failed, log_text, script, shell_config, state_dir
from tests.support.calls import refusal
from tests.support.programs import need
from tests.support.repos import make_repo

VALUE, OTHER = "canary-0f3a9c1e7b", "canary-77d2e05c41"
INSTALL = """
echo "token $TOKEN"
printf %s "$TOKEN" | sha256sum > digest
echo "token=$TOKEN" | tee config > ~/.npmrc
printf 'me:%s' "$TOKEN" | base64 > "$CACHE/login"
chmod a-w config
"""


def digest(value):
    return f"{hashlib.sha256(value.encode()).hexdigest()}  -\n"


@pytest.fixture
def node(tenant, tmp_path):
    need("bwrap")
    return tenant.start_node(
        shell_config(tmp_path, extra=f'[repositories."{tmp_path}/*"]\ncaches = ["CACHE"]')
    )


def repo_in(folder):
    rules = 'setup = "sh install.sh"\ninputs = ["install.sh"]\nsecrets = ["TOKEN"]'
    return str(make_repo(folder, {"taskyard.toml": rules, "install.sh": INSTALL}))


async def test_only_the_unchanged_setup_of_a_granted_repository_gets_it(node, client, tmp_path):
    repo, other = repo_in(tmp_path / "app"), repo_in(tmp_path / "other")
    await client.set_secret("TOKEN", VALUE, [repo])
    task = await completed(
        client, script('cat digest; test -z "$TOKEN"', repo=repo, verify=['test -z "$TOKEN"'])
    )
    assert task.result.output == digest(VALUE) and "blanked" in task.result.evidence.notes[0]
    assert "token " in (log := await log_text(client, task)) and VALUE not in log
    kept = [
        *state_dir(node).glob("workdirs/environments/**/*"),
        *state_dir(node).glob("workdirs/*caches/**/*"),
    ]
    stored = b"".join(path.read_bytes() for path in kept if path.is_file())
    assert b"token=***" in stored and VALUE.encode() not in stored
    assert base64.b64encode(f"me:{VALUE}".encode())[6:20] not in stored

    changed = script("echo true >> install.sh", repo=repo, verify=["cat digest"])
    assert (await completed(client, changed)).result.receipt.checks[0].output_tail == digest("")
    needs_it = script("echo 'test -n \"$TOKEN\"' >> install.sh", repo=repo, verify=["true"])
    message = (await failed(client, needs_it, "VERIFY_FAILED")).failure.message
    assert "does not get TOKEN" in message and "--scope task" in message
    task = await completed(client, script("cat digest", repo=other))
    assert task.result.output == digest("") and "not granted" in task.result.evidence.notes[0]

    await client.set_secret("TOKEN", OTHER)
    assert (await completed(client, script("cat digest", repo=repo))).result.output == digest(OTHER)
    await client.delete_secret("TOKEN")
    assert (await completed(client, script("cat digest", repo=repo))).result.output == digest("")


async def test_one_for_whole_tasks_stays_out_of_results_and_commits(node, client, tenant, tmp_path):
    repo = repo_in(tmp_path / "app")
    await client.set_secret("TOKEN", VALUE, [repo], SECRET_SCOPE_TASK)
    shows = 'printf %s "$TOKEN" | sha256sum; echo "$TOKEN"; echo "$TOKEN" >&2'
    task = await completed(client, script(shows, repo=repo, verify=[shows]))
    assert (
        task.result.output.startswith(digest(VALUE))
        and digest(VALUE) in task.result.receipt.checks[0].output_tail
    )
    assert VALUE not in f"{task}{await log_text(client, task)}{node.output()}"
    await failed(client, script('echo "$TOKEN" > leak', repo=repo), "SECRET_IN_COMMIT")

    async with tenant.client(token=tenant.node_token) as as_node:
        error = await refusal(as_node.call(FetchSecretsRequest(task_id=task.id, names=["TOKEN"])))
    assert error.code is Code.FAILED_PRECONDITION
