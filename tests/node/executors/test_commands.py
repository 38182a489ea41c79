"""The cmd executor and all that the node does around a process, in a real sandbox."""

import hashlib
import json
import random

import pytest

from taskyard import TaskSpec
from taskyard._support.times import duration
from tests.node.helpers import (
    artifact,
    completed,
    failed,
    leftovers,
    log_text,
    processes_with,
    running_node,
    script,
    shell_config,
    state_dir,
    wait_for_file,
)
from tests.support.programs import need
from tests.support.repos import git, make_repo
from tests.support.waiting import eventually

PASSED, CANARY = "a-value-that-is-passed", "a-value-that-is-not"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
async def running(shared_yard, shared):
    need("bwrap")
    extra = f"""pass_env = ["PASSED"]
[executors.cat]
kind = "cmd"
argv = ["cat"]
[executors.fresh]
kind = "cmd"
argv = ["sh"]
resume = false
[checks]
has-file = ["test", "-e", "new.txt"]
[repositories."{shared}/with-setup"]
setup = 'echo "ready$PASSED" > prepared'
[repositories."{shared}/bad-setup"]
setup = "echo no compiler; exit 4"
"""
    env = {"PASSED": PASSED, "CANARY": CANARY}
    async with running_node(shared_yard, shell_config(shared, extra=extra), env=env) as running:
        yield running
        await eventually(lambda: not leftovers(running[0]), "every attempt's folder to be removed")
        assert "attempt crashed" not in running[0].output()


@pytest.fixture
def client(running):
    return running[1]


async def test_a_command_gets_the_prompt_or_else_the_payload_on_stdin(client):
    prompt = "naïve\0" * 30_000
    result = (await completed(client, TaskSpec(executor="cat", prompt=prompt))).result
    assert result.output == prompt
    assert (result.evidence.isolation, result.evidence.exit_code) == ("sandbox", 0)
    assert (await completed(client, TaskSpec(executor="cat", payload={"n": 3}))).result.output == '{"n": 3}'


async def test_a_command_gets_its_payload_dependencies_and_trace(client):
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    text = 'printf %s "[$(cat "$TASKYARD_PAYLOAD"), $(cat "$TASKYARD_DEPENDENCIES"), \\"$TRACEPARENT\\"]"'
    specs = [script("echo first", name="a"), script(text, after=["a"], payload={"n": 1}, trace_parent=trace)]
    task = await completed(client, (await client.submit_many(specs))[1])
    payload, [dependency], seen = json.loads(task.result.output)
    assert (payload, dependency["name"], dependency["result"]["output"]) == ({"n": 1}, "a", "first\n")
    assert seen[:35] == trace[:35]


async def test_a_failure_has_the_status_the_last_error_and_the_output(client):
    task = await failed(
        client, script(r"printf 'so\0far\377'; printf 'bro\0ken\n' >&2; exit 7"), "EXECUTOR_FAILED"
    )
    assert task.failure.message == "sh exited with status 7: bro\0ken"
    assert (task.result.output, task.result.evidence.exit_code) == ("so\0far\ufffd", 7)
    assert "bro\0ken" in await log_text(client, task)


async def test_logs_are_live(client, shared):
    task = await client.submit(script(f"echo early; {wait_for_file(shared / 'live')}; echo late"))
    assert await eventually(lambda: log_text(client, task)) == "early\n"
    (shared / "live").touch()
    assert await log_text(client, await completed(client, task)) == "early\nlate\n"


async def test_a_task_inherits_no_secrets_and_passed_ones_are_redacted(running, client, shared_yard):
    halves = 'printf %.9s "$PASSED"; sleep 0.2; echo "${PASSED#?????????}"'
    text = f'{halves}; env; cat {shared_yard.home}/secrets/* /proc/*/environ | od -An -c | tr -d " \\n"'
    task = await failed(client, script(f'{text}; echo "$PASSED" >&2; false'), "EXECUTOR_FAILED")
    assert task.result.output.startswith("[REDACTED]\n")
    everything = str(task.result) + task.failure.message + await log_text(client, task)
    for secret in (PASSED, CANARY, shared_yard.token, running[0].env["TASKYARD_NODE_TOKEN"]):
        assert secret not in everything


@pytest.mark.parametrize("ending", ["exit", "timeout", "cancel"])
async def test_no_process_outlives_its_task(client, shared, ending):
    marker = f"{random.randrange(10**6, 10**7)}"
    text = f"sleep {marker} & setsid sleep {marker} & {wait_for_file(shared / ending)}"
    task = await client.submit(script(text, timeout=duration(1 if ending == "timeout" else 90)))
    if ending == "timeout":
        await failed(client, task, "TIMEOUT")
    else:
        await eventually(lambda: len(processes_with(marker)) == 2)
        if ending == "cancel":
            await client.cancel(task.id)
            await eventually(lambda: not processes_with(marker))
        else:
            (shared / ending).touch()
            await completed(client, task)
    assert not processes_with(marker)


async def test_a_large_output_becomes_an_artifact(client, tmp_path):
    large, small = await client.submit_many([script("head -c 10485760 /dev/zero"), script("echo small")])
    assert (await completed(client, small)).result.output_artifact_id == ""
    result = (await completed(client, large)).result
    assert len(result.output) == 256 * 1024
    assert await artifact(client, result.output_artifact_id, tmp_path) == bytes(10 * 2**20)


async def test_artifacts_are_indexed_and_links_and_secrets_left_out(running, client, tmp_path):
    private = state_dir(running[0]) / "id"
    text = f"""cd "$TASKYARD_ARTIFACTS"; mkdir deep; echo hello > deep/a.txt; mkfifo pipe
        ln -s {private} link; ln -s {private.parent} folder; echo "$PASSED" > leak"""
    task = await completed(client, script(text))
    files = {each.name: each.id async for each in client.artifacts(task.id)}
    assert files.keys() == {"artifacts.json", "deep/a.txt"}
    digest = hashlib.sha256(b"hello\n").hexdigest()
    assert json.loads(await artifact(client, files["artifacts.json"], tmp_path)) == [
        {"id": files["deep/a.txt"], "name": "deep/a.txt", "size": 6, "sha256": digest, "type": "text/plain"}
    ]
    assert len(task.result.evidence.notes) == 4
    await failed(client, script('cd "$TASKYARD_ARTIFACTS"; touch $(seq 1001)'), "LIMIT_EXCEEDED")


async def test_checks_run_on_the_commit_without_secrets_and_leave_no_trace(client, shared):
    repo = make_repo(shared / "with-setup")
    checks = ["has-file", 'touch litter; echo more >> README.md; echo "[$PASSED]" "\033[1m$(cat prepared)"']
    task = await completed(client, script("echo new > new.txt", repo=str(repo), verify=checks))
    result = task.result
    assert result.files_changed == ["new.txt"] and result.base_sha == git(repo, "rev-parse", "HEAD")
    assert result.receipt.commit_sha == result.commit_sha == task.checkpoint.commit_sha
    assert [(ran.exit_code, ran.output_tail) for ran in result.receipt.checks] == [(0, ""), (0, "[] ready\n")]
    assert git(repo, "status", "--porcelain") == ""


async def test_a_failed_check_fails_the_task_and_leaves_the_change_to_look_at(client, shared, tmp_path):
    spec = script("echo new > new.txt", repo=str(make_repo(shared / "plain")), verify=["echo wrong; exit 2"])
    task = await failed(client, spec, "VERIFY_FAILED")
    assert "exited with status 2:\nwrong" in task.failure.message
    assert (task.result.receipt.rounds, task.result.receipt.checks[0].exit_code) == (1, 2)
    assert b"+new" in await artifact(client, task.result.patch_artifact_id, tmp_path)


async def test_a_check_cannot_repair_the_commit_for_the_next(client, shared):
    checks = ["echo right > answer; touch built", "ls built && grep right answer"]
    spec = script("echo wrong > answer", repo=str(make_repo(shared / "formatted")), verify=checks)
    ran = (await failed(client, spec, "VERIFY_FAILED")).result.receipt.checks
    assert [(each.exit_code, each.output_tail) for each in ran] == [(0, ""), (1, "built\n")]


async def test_a_failed_setup_and_a_secret_in_a_commit_have_their_own_codes(client, shared):
    task = await failed(client, script("true", repo=str(make_repo(shared / "bad-setup"))), "SETUP_FAILED")
    assert "no compiler" in task.failure.message
    leaking = script('echo "$PASSED" > key', repo=str(make_repo(shared / "leaky")))
    task = await failed(client, leaking, "SECRET_IN_COMMIT")
    assert [each async for each in client.artifacts(task.id)] == []


@pytest.mark.parametrize(("executor", "lines"), [("sh", "1\n2\n"), ("fresh", "2\n")])
async def test_a_retry_continues_the_files_unless_resume_is_off(client, executor, lines):
    text = 'echo "$TASKYARD_RUN" >> runs; cat runs; [ "$TASKYARD_RUN" = 2 ]'
    task = await failed(client, TaskSpec(executor=executor, prompt=text, max_attempts=1), "EXECUTOR_FAILED")
    await client.retry(task.id)
    assert (await completed(client, task)).result.output == lines


async def test_the_answer_is_held_to_the_schema(client):
    schema = '{"type": "object", "required": ["n"]}'
    task = await completed(client, script("""echo 'So: {"n": 2}. Done.'""", output_schema=schema))
    assert task.result.data.struct_value["n"] == 2


async def test_a_draft_before_a_long_log_is_never_taken_for_the_answer(client):
    def printing(size):
        text = f"""echo '{{"n": 1}}'; yes '[INFO] ok' | head -c {size - 18}; echo '{{"n": 2}}'"""
        return script(text, output_schema='{"type": "object", "required": ["n"]}')

    assert (await completed(client, printing(2**20))).result.data.struct_value["n"] == 2
    await failed(client, printing(2**20 + 1), "LIMIT_EXCEEDED")


async def test_a_program_and_a_repositorys_table_may_be_named_from_home(shared_yard, tmp_path):
    need("bwrap")
    repo, program = make_repo(tmp_path / "app"), tmp_path / "job"
    program.write_text("#!/bin/sh\ncat prepared\n")
    program.chmod(0o755)
    config = """
        repos = ["~/*"]
        executors.job = { kind = "cmd", argv = ["~/job"] }
        repositories."~/app".setup = "echo ready > prepared"
    """
    async with running_node(shared_yard, config, env={"HOME": str(tmp_path)}) as (_, client):
        spec = TaskSpec(executor="job", prompt="Go", repo=str(repo), max_attempts=1)
        assert (await completed(client, spec)).result.output == "ready\n"


async def test_a_tasks_artifacts_make_way_for_the_nodes_own(client, shared, tmp_path):
    names = ["artifacts.json", "changes.patch", "full-output.txt", "task-artifacts.json"]
    text = f'seq 60000 | tee n; cd "$TASKYARD_ARTIFACTS"; for f in {" ".join(names)}; do printf $f > $f; done'
    task = await completed(client, script(text, repo=str(make_repo(shared / "namesakes"))))
    files = {each.name: each.id async for each in client.artifacts(task.id)}
    assert files["full-output.txt"] == task.result.output_artifact_id
    assert files["changes.patch"] == task.result.patch_artifact_id
    own = [await artifact(client, id, tmp_path) for name, id in files.items() if name.startswith("task-")]
    assert sorted(content.decode() for content in own) == names
