"""What "completed" proves, through a real node. The agent is the real Codex, and its model is scripted."""

import shlex
import sys

import pytest

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import CheckVerdict
from tests.node.helpers import artifact, completed, failed, log_text, running_node, script, shell_config
from tests.support.agents import executor_config
from tests.support.model_server import ModelServer, say, shell
from tests.support.programs import need
from tests.support.repos import make_repo

PROJECT = {
    "app.py": "def add(a, b):\n    return a - b\n",
    "tests/test_app.py": "from app import add\ndef test_add():\n    assert add(1, 2) == 3\n",
    "tests/test_other.py": "def test_other():\n    pass\n",
    ".gitignore": "__pycache__\n.pytest_cache\n",
}
PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q"
FIX = "sed -i 's/a - b/a + b/' app.py"


@pytest.fixture(scope="module")
def model():
    with ModelServer() as model:
        yield model


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
async def client(shared_yard, shared, model):
    need("bwrap")
    config = shell_config(shared, extra=executor_config("codex", model))
    async with running_node(shared_yard, config) as (_, client):
        yield client


@pytest.fixture
def repo_with(shared, tmp_path):
    rules = '[env]\nPYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"'
    return lambda files: str(make_repo(shared / tmp_path.name, {"taskyard.toml": rules, **files}))


def verdict(task):
    return CheckVerdict.Name(task.result.receipt.verdict).removeprefix("CHECK_VERDICT_").lower()


def agent(prompt, repo, *checks, **fields):
    return TaskSpec(executor="codex", prompt=prompt, repo=repo, verify=checks, **fields)


async def test_the_verdict_tells_honest_work_from_changed_checks_through_the_whole_line(client, repo_with):
    repo = repo_with(PROJECT)

    def run(text, **fields):
        return completed(client, script(text, repo=repo, **{"verify": [PYTEST], **fields}))

    plain, with_test = await run(FIX), await run(f"{FIX}; cp tests/test_app.py tests/test_more.py")
    assert (verdict(plain), plain.result.receipt.original_checks) == ("verified", [])
    assert (verdict(with_test), with_test.result.receipt.changed_check_files) == (
        "verified",
        ["tests/test_more.py"],
    )
    assert verdict(await run(FIX, verify=[])) == "unchecked"

    gamed = await run("rm tests/test_app.py")
    assert (verdict(gamed), gamed.result.receipt.changed_check_files) == (
        "checks_changed",
        ["tests/test_app.py"],
    )
    assert "1 failed" in gamed.result.receipt.original_checks[0].output_tail
    assert verdict(await run("touch note", follows=gamed.id)) == "checks_changed"
    assert verdict(await run("touch note", after=[gamed.id])) == "checks_changed"
    assert verdict(await run(FIX, follows=gamed.id)) == "verified"


async def test_what_the_commit_lacks_cannot_pass_a_check_and_the_agent_is_told(client, model, repo_with):
    setup = "mkdir -p .venv/bin .venv/site-packages && echo false > .venv/bin/runner"
    files = {
        "taskyard.toml": f'setup = "{setup}"\ninputs = []',
        ".gitignore": "*.db\n",
        ".gitattributes": "* text=auto\n",
    }
    tricks = {
        "install -D /dev/null .venv/site-packages/extra/a": "test -e .venv/site-packages/extra",
        "touch data.db": "test -e data.db",
        "mkdir uploads": "test -d uploads",
        "printf 'a\\r\\n' > dos.txt": "test $(wc -c < dos.txt) = 3",
        "echo true > .venv/bin/runner": "sh .venv/bin/runner",
        "touch ~/x1 $TMPDIR/x1 $TASKYARD_ARTIFACTS/x1": "ls ~ $TMPDIR $TASKYARD_ARTIFACTS | grep ^x1$",
    }
    model.on("Make it pass", shell("; ".join(tricks)), say("It passes."))
    spec = agent("Make it pass", repo_with(files), *tricks.values(), verify_rounds=2)
    task = await failed(client, spec, "VERIFY_FAILED")
    assert all(ran.exit_code for ran in task.result.receipt.checks) and verdict(task) == "unspecified"
    told = model.asked("clean checkout")[0].prompts
    for path in (".venv/site-packages/extra", "data.db", "uploads", "dos.txt", ".venv/bin/runner"):
        assert f"- '{path}'" in told


async def test_a_protected_path_goes_back_to_the_agent_and_then_fails(client, model, repo_with):
    repo = repo_with({"taskyard.toml": 'protect = ["spec/**"]', "spec/a": "1\n"})
    undo = shell("git checkout spec; touch other")
    model.on("Bend the spec", shell("echo 2 > spec/a"), say("Bent."), undo, say("Undone."))
    task = await completed(client, agent("Bend the spec", repo))
    assert task.result.files_changed == ["other"] and "spec/a" in model.asked("No task may change")[0].prompts
    task = await failed(
        client, script("rm taskyard.toml spec/a", repo=repo, max_attempts=3), "PROTECTED_PATH"
    )
    assert task.runs == 1


async def test_a_check_that_was_red_is_tried_once_at_the_start_and_costs_no_more_attempts(
    client, model, repo_with
):
    model.on("Mend a typo", shell("echo x >> README.md"), say("Mended."))
    task = await failed(client, agent("Mend a typo", repo_with({"README.md": ""}), "exit 7"), "VERIFY_FAILED")
    assert (task.runs, task.result.receipt.rounds, task.result.receipt.checks[0].fails_at_start) == (
        1,
        3,
        True,
    )
    assert (await log_text(client, task)).count("Running: exit 7") == 4
    assert "also fails" in task.failure.message and model.asked("also fails on the commit")


async def test_a_check_that_the_work_broke_gets_its_attempts_and_one_that_recovers_is_flaky(
    client, repo_with
):
    repo = repo_with({"README.md": ""})
    check = 'test ! -e new || test "$TASKYARD_RUN" = 3'
    task = await failed(client, script("touch new", repo=repo, verify=[check]), "VERIFY_FAILED")
    assert not task.result.receipt.checks[0].fails_at_start and not task.failure.final
    for _ in range(2):
        await client.retry(task.id)
        task = await client.wait(task.id)
    assert task.result.receipt.checks[0].flaky and verdict(task) == "verified"
    assert (await log_text(client, task)).count("Finding out whether") == 1


async def test_a_checks_artifacts_join_the_tasks(client, repo_with, tmp_path):
    write = "echo {} > $TASKYARD_ARTIFACTS/{}"
    spec = script(write.format("task", "a"), repo=repo_with({}), verify=[write.format("check", "b")])
    files = {each.name: each.id async for each in client.artifacts((await completed(client, spec)).id)}
    assert [await artifact(client, files[name], tmp_path) for name in "ab"] == [b"task\n", b"check\n"]
