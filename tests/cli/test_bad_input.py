"""Each mistake gets one line with its cause and remedy, and nothing is half-submitted."""

import re

import pytest

from taskyard import TaskFilter
from tests.cli.shell import only_line
from tests.support.calls import echo
from tests.support.repos import make_repo

MISTAKES = [
    (["submit", "-e", "echo"], 2, "The task is empty"),
    (["submit", "-e", "echo", ""], 1, "prompt"),
    (["run", "Hello"], 2, "--executor: the online nodes offer echo, sh"),
    (["run", "-e", "echo", "--timeout", "soon", "Hello"], 2, "--timeout: 'soon' is not a duration"),
    (["run", "-e", "echo", "--priority", "high", "Hello"], 2, "--priority"),
    (["run", "-e", "echo", "--max-attempts", "0", "Hello"], 2, "from 1 to 1,000"),
    (["run", "-e", "echo", "--verify-rounds", "0", "Hello"], 2, "from 1 to 20"),
    (["submit", "-e", "echo", "--after", "ffffffff", "Hello"], 1, "ffffffff"),
    (["merge", "ffffffff", "--into", "main", "--commit", ""], 2, "'--commit': it is empty"),
    (["deadletter", "requeue", "--all", "--executor", ""], 2, "'--executor': it is empty"),
    (["submit", "-e", "echo", "--follows", "", "Hello"], 2, "'--follows': it is empty"),
    (["submit", "-e", "echo", "--project", "", "Hello"], 2, "'--project': it is empty"),
    (["submit", "-e", "echo", "--repo", "", "Hello"], 2, "'--repo': it is empty"),
    (["pipeline", "run", "-e", "echo", "--into", "", "Hello"], 2, "'--into': it is empty"),
    (["submit", "-e", "echo", "--budget", "5usd,10usd", "Hello"], 2, "is not a budget"),
    (["submit", "-e", "echo", "--budget", "1.500tokens", "Hello"], 2, "fraction of a token"),
    (["submit", "-f", "absent.yaml"], 1, "absent.yaml: No such file"),
    (["get", "ffffffff"], 1, "taskyard list"),
    (["list", "--status", "complete"], 2, "did you mean 'completed'?"),
    (["list", "--phase", "runing"], 2, "did you mean 'running'?"),
    (["lst"], 2, "Did you mean 'list'"),
    (["deadletter", "--executor", "sh", "requeue", "--all"], 2, "Put the flags after `requeue`"),
    (["schedule", "create", "bad", "--cron", "61 * * * *", "-e", "echo", "Hello"], 1, "61 * * * *"),
]


@pytest.mark.parametrize(("words", "status", "message"), MISTAKES, ids=[case[2] for case in MISTAKES])
def test_a_mistake_gets_one_line(member, words, status, message):
    assert message in only_line(member.run(*words, status=status))


def test_an_oversized_prompt(team):
    done = team.cli("submit", "-e", "echo", "-", input="x" * 3 * 2**20, check=False)
    assert "over the limit of 2.0 MiB" in only_line(done)


def test_a_repository_outside_every_nodes_list_is_plain_at_once(member):
    done = member.run("submit", "-e", "sh", "--repo", make_repo(member.folder / "elsewhere"), "true")
    (warning,) = done.stderr.splitlines()
    assert "may touch the repository" in warning and "`repos`" in warning
    assert len(done.stdout.split()) == 1


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("{name: c, prompt: c, after: b}", "cycle"),
        ("{name: c, prompt: c, after: nobody}", "plan.yaml, line 4: .*nobody"),
        ("prompt: Post it in #general", "plan.yaml, line 4: .*starts a comment"),
        ("{name: c}", "plan.yaml, line 4: .*prompt"),
        ("{name: c, promt: c}", "plan.yaml, line 4: .*did you mean 'prompt'"),
        ("{name: c, prompt: c, repo: absent}", "plan.yaml, line 4: .*absent"),
    ],
)
async def test_a_batch_with_one_bad_task_submits_none(team, member, last, message):
    text = f"# A plan\n- {{name: a, prompt: a}}\n- {{name: b, prompt: b, after: c}}\n- {last}\n"
    (member.folder / "plan.yaml").write_text(text)
    line = only_line(member.run("submit", "-f", "plan.yaml", "-e", "echo", "--label", "bad=1", status=1))
    assert re.search(message, line), line
    async with team.client() as client:
        assert not [task async for task in client.list_tasks(TaskFilter(labels={"bad": "1"}))]


async def test_a_backlog_past_its_cap_and_a_used_key(new_yard):
    yard = new_yard(max_backlog=2).start()
    async with yard.client() as client:
        first = await client.submit(echo("a", idempotency_key="k"))
        assert first.id in only_line(yard.cli("submit", "-e", "echo", "--key", "k", "a", check=False))
        done = yard.cli("submit", "-e", "echo", "-f", "-", input="prompt\nb\nc\n", check=False)
        assert "backlog" in only_line(done)
        assert (await client.status()).tasks.pending == 1


def test_a_mistaken_name_in_a_file_is_not_taken_for_the_start_of_an_id(member):
    old = member.run("submit", "-e", "echo", "Old").stdout
    submit = ["submit", "-f", "plan.csv", "-e", "echo"]
    (member.folder / "plan.csv").write_text(f"name,prompt,after\n1,a,\n2,b,1\n3,c,{old[:4]}\n")
    assert "line 4: Unknown dependency" in only_line(member.run(*submit, status=1))
    (member.folder / "plan.csv").write_text(f"name,prompt,after\n1,a,\n2,b,1\n3,c,{old[:8]}\n")
    member.run("wait", *member.run(*submit, "--after", old[:6]).stdout.split())


def test_a_url_is_not_a_gateways_address(team):
    done = team.cli("status", env={"TASKYARD_ADDRESS": f"http://{team.yard.address}"}, check=False)
    assert "write it as HOST:PORT" in only_line(done)
