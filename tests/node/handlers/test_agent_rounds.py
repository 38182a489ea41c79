"""What the node says to an agent, and when. The agent is the real Codex, and its model is scripted."""

import threading

import pytest

from taskyard import TaskSpec
from tests.node.helpers import artifact, completed, failed, running_node
from tests.support.agents import API_KEY, executor_config
from tests.support.calls import echo
from tests.support.model_server import ModelServer, fail, say, shell
from tests.support.programs import need
from tests.support.repos import make_repo
from tests.support.waiting import PATIENCE, eventually


@pytest.fixture(scope="module")
def model():
    with ModelServer() as model:
        yield model


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return make_repo(tmp_path_factory.mktemp("repo"))


@pytest.fixture(scope="module")
async def client(shared_yard, model, repo):
    need("bwrap")
    agents = "".join(executor_config("codex", model, name) for name in ("codex", "limited"))
    config = f'repos = ["{repo}"]\n[executors.echo]\nkind = "echo"\n{agents}'
    async with running_node(shared_yard, config) as (_, client):
        yield client


async def test_a_failed_check_is_repaired_in_round_two_and_a_follow_up_continues(
    client, model, repo, tmp_path
):
    model.on(
        "Write the answer",
        shell("echo 41 > answer"),
        say("Wrote it."),
        shell("ls > seen; echo 42 > answer"),
        say("Repaired."),
        shell("cp answer copy"),
        say("Copied."),
    )
    check = 'touch litter; echo "found $(cat answer)"; grep -q 42 answer'
    task = await completed(
        client, TaskSpec(executor="codex", prompt="Write the answer", repo=str(repo), verify=[check])
    )
    assert (task.result.output, task.result.receipt.rounds, task.attempts) == ("Repaired.", 2, 1)
    assert "found 41" in model.asked("Write the answer")[2].prompts and task.usage.output_tokens == 4 * 50
    assert b"litter" not in await artifact(client, task.result.patch_artifact_id, tmp_path)

    follow_up = await completed(client, (await client.amend(task.id, "Now copy it")).task)
    assert "Repaired." in model.asked("Now copy it")[0].text
    assert b"+++ b/copy\n@@ -0,0 +1 @@\n+42" in await artifact(
        client, follow_up.result.patch_artifact_id, tmp_path
    )


async def test_a_wrong_answer_goes_back_for_a_bounded_number_of_rounds(client, model):
    model.on("Count them", say('{"n": "three"}'))
    schema = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'
    asking = TaskSpec(
        executor="codex",
        prompt="Count them",
        after=["list"],
        output_schema=schema,
        verify_rounds=2,
        max_attempts=1,
    )
    tasks = await client.submit_many([echo("apple, pear, plum", name="list"), asking])
    await failed(client, tasks[1], "INVALID_OUTPUT")
    heard = model.asked("Count them")
    assert len(heard) == 2 and "apple, pear, plum" in heard[0].prompts
    assert "'three' is not of type 'integer'" in heard[1].prompts

    # The next attempt takes up the saved conversation.
    model.on("Count them", say('```json\n{"n": 3}\n```'))
    await client.retry(tasks[1].id)
    assert (await completed(client, tasks[1])).result.data.struct_value["n"] == 3
    assert '{"n": "three"}' in model.asked("Continue your earlier work")[0].text


async def test_an_amendment_is_given_once_and_the_task_does_not_run_again(client, model):
    asked, amended = threading.Event(), threading.Event()

    def slowly(request):
        asked.set()
        amended.wait(PATIENCE)
        return say("First.")

    model.on("Take your time", slowly, say("Second."))
    task = await client.submit(TaskSpec(executor="codex", prompt="Take your time"))
    await eventually(asked.is_set)
    await client.amend(task.id, "Use tabs")
    # The node's stream is ordered, so it has the amendment once it has run a later task.
    await completed(client, echo("later"))
    amended.set()
    task = await completed(client, task)
    heard = model.asked("Take your time")
    assert (task.result.output, task.runs, heard[-1].prompts.count("Use tabs")) == ("Second.", 1, 1)


async def test_another_executor_gets_the_edits_and_a_note_after_a_quota_stop(client, model, repo):
    quota = fail(429, type="usage_limit_reached", message="Limit reached", resets_in_seconds=3600)
    model.on("Start it", shell("echo a > first"), quota, shell("cp first second"), say("Done."))
    spec = TaskSpec(executor="limited", fallback_executors=["codex"], prompt="Start it", repo=str(repo))
    task = await completed(client, spec)
    assert (task.executor, task.attempts, task.result.files_changed) == ("codex", 1, ["first", "second"])
    heard = model.asked("Start it")[2]
    assert "by limited: it did not finish" in heard.prompts and "echo a > first" not in heard.text


async def test_an_unfinished_merge_and_a_secret_each_go_back_to_the_agent(client, model, repo):
    conflict = "git switch -qc side; echo a > f; git add f; git commit -qm a; git switch -q -"
    conflict += "; echo b > f; git add f; git commit -qm b; git merge side"
    leak = f"echo ab > f; git commit -qam Merge; echo {API_KEY} > key"
    model.on(
        "Join them", shell(conflict), say("One."), shell(leak), say("Two."), shell("rm key"), say("Done.")
    )
    task = await completed(client, TaskSpec(executor="codex", prompt="Join them", repo=str(repo)))
    assert (task.result.files_changed, task.result.receipt.rounds, task.result.line.commit_count) == (
        ["f"],
        3,
        3,
    )
    heard = model.asked("Join them")
    assert "merge" in heard[2].prompts.rpartition("Join them")[2] and "'key'" in heard[4].prompts


async def test_a_check_gets_a_new_home(client, model):
    model.on("Install it", shell("touch ~/tool"), say("Installed."), shell("touch again"), say("Again."))
    check = "ls -A ~ | grep -e tool -e codex; mkdir -p ~/.codex/planted; test -e again"
    task = await completed(client, TaskSpec(executor="codex", prompt="Install it", verify=[check]))
    assert task.result.receipt.checks[0].output_tail == ""
    assert "Installed." in model.asked("Install it")[2].text, "the conversation is back for round two"
