"""What is GitHub's own in the loop of a pull request. test_gitea.py has the loop itself."""

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from taskyard import TaskSpec
from taskyard.v1 import task_pb2 as tasks
from taskyard_integrations.bridge.http import Secret
from taskyard_integrations.forge.settings import Settings
from taskyard_integrations.github.api import Api, endpoints
from taskyard_integrations.github.forge import GitHub
from tests.integrations import github_contract
from tests.integrations.bridge import Executioner
from tests.integrations.github_server import REPO, TOKEN
from tests.integrations.helpers import after_round, pull_request
from tests.integrations.stand_in import Request
from tests.support.repos import git
from tests.support.waiting import eventually


async def opened(client, site):
    spec = TaskSpec(prompt="$ echo fix > a.txt", executor="script", repo=str(site.bare), pull_request=True)
    return await pull_request(client, (await client.submit(spec)).id)


@pytest.mark.parametrize("login", ["app", "fine-grained token"])
async def test_a_jobs_log_reaches_the_agent(site, client, tmp_path, login):
    github, flags = site.github, []
    if login == "app":
        key = rsa.generate_private_key(65537, 2048)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        (tmp_path / "app.pem").write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
        github.app_key, github.login = key.public_key(), "bridge[bot]"
        flags = ["--app-id", 42, "--app-key-file", tmp_path / "app.pem"]
    github.shows_checks = login == "app"
    site.start(*flags, env={"GITHUB_TOKEN": ""} if flags else {})
    pull = await opened(client, site)
    log = "2030-01-01T00:00:00.1Z $ touch fixed\n##[error]Exit code 1\n$ touch cleanup"
    github.add_check(pull.head_sha, "slow", None)
    github.add_check(pull.head_sha, "tests", "failure", log)
    waiting = await pull_request(client, pull.task_id, lambda now: now.ci == tasks.CI_STATE_FAILING)
    assert not waiting.rounds
    github.add_check(pull.head_sha, "slow", "failure", "Too slow", app="other")
    now = await pull_request(client, pull.task_id, lambda now: now.head_sha != pull.head_sha)
    assert git(site.bare, "diff", "--name-only", pull.head_sha, now.head_sha) == "fixed"
    assert "Too slow" in (await client.get(now.latest_task_id)).spec.prompt
    assert (now.rounds, now.ci) == (1, tasks.CI_STATE_PENDING)
    assert len(github.asked("installation_token")) == (login == "app")


async def test_killed_at_each_step_a_review_is_one_follow_up_and_one_reply(site, client):
    github, bridge = site.github, site.start()
    pull = await opened(client, site)
    executioner = Executioner(github, bridge, lambda request: request.route == "reply" and "reply")
    first = github.add_review(
        pull.number, "CHANGES_REQUESTED", lines=[("$ echo more >> a.txt; echo '[1] Did'", "a.txt")]
    )
    executioner.restart_until(lambda: "for the review" in github.status(pull.number), "the report")
    now = await pull_request(client, pull.task_id, after_round(1))
    assert len(executioner.kills) == 2 and git(site.bare, "show", f"{now.head_sha}:a.txt") == "fix\nmore"
    _, reply = github.pull(pull.number)["lines"]
    assert reply["in_reply_to_id"] == first["id"] and "Did" in reply["body"] and now.head_sha in reply["body"]
    assert now.review == tasks.REVIEW_STATE_CHANGES_REQUESTED

    # As if a killed bridge's requests had only now arrived.
    github.add_comment(pull.number, github.status(pull.number), github.login)
    github.add_review(pull.number, "COMMENTED", lines=[(reply["body"], first["id"])], by=github.login)
    await eventually(lambda: github.pull(pull.number)["lines"] == [first, reply], "the second reply to go")
    await eventually(lambda: len(github.comments) == 1, "the second comment to go")


async def test_an_unchanged_pull_request_is_not_read_again_even_after_a_restart(site, client):
    github, bridge = site.github, site.start(executor="")
    await opened(client, site)

    async def polls(count):
        del github.requests[:]
        await eventually(lambda: len(github.asked("list_pulls")) >= count, "polls")
        return {each.route for each in github.requests}

    await polls(3)
    bridge.stop()
    bridge.start()
    assert await polls(5) == {"graphql", "list_pulls"}


async def test_polling_200_pull_requests_takes_a_tenth_of_the_hourly_limit(site, monkeypatch):
    github = site.github
    numbers = [github.add_pull(head="one", base="main", title="", body="")["number"] for _ in range(200)]
    git(site.bare, "branch", "one")
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    api = Api(github.url, "acme/app", Secret("GITHUB_TOKEN", ""), 30, 0)
    forge = GitHub(api, Settings(github.url, "acme/app", {}, "", False, 10, 20, 30, "", ""))
    await forge.open()
    before, _ = await forge.poll(numbers), await forge.recent_pulls()
    del github.requests[:]
    after, _ = await forge.poll(numbers), await forge.recent_pulls()
    assert after == before and len(after) == 200
    counted = [each for each in github.requests if each.status != 304]
    assert [each.route for each in counted] == ["graphql"] * 4  # 480 an hour, at a poll every 30 s.

    github.add_comment(numbers[7], "Hello", "maintainer")
    github.pull(numbers[150])["mergeable"] = "CONFLICTING"
    github.pull(numbers[151])["mergeable"] = "UNKNOWN"
    assert [each for each, mark in (await forge.poll(numbers)).items() if mark != before[each]] == [
        numbers[7],
        numbers[150],
    ]


@pytest.mark.parametrize(
    ("url", "rest", "graphql"),
    [
        ("https://github.com", "https://api.github.com", "https://api.github.com/graphql"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com", "https://api.acme.ghe.com/graphql"),
        ("https://git.acme.com", "https://git.acme.com/api/v3", "https://git.acme.com/api/graphql"),
    ],
)
def test_each_kind_of_github_has_its_own_addresses(url, rest, graphql):
    assert endpoints(url) == (rest, graphql)


def test_the_contract_finds_what_github_does_not_describe():
    def faults(line, body=b"", answer=None, **query):
        method, path = line.split()
        return github_contract.rest_faults(Request(method, REPO + path, query, {}, body), 200, answer)

    assert not faults("GET /pulls", answer=[{"number": 1, "body": None}], state="open")
    assert faults("GET /merge_requests")
    assert faults("GET /pulls", state="opened") and faults("GET /pulls", branch="main")
    assert faults("GET /pulls", answer=[{"number": "1"}]) and faults("GET /pulls", answer=[{"merged": True}])
    assert faults("PATCH /pulls/1", b'{"description": "x"}') and faults("PATCH /issues/comments/1", b"{}")
    wrong = [("{ viewer { handle } }", {"handle": "x"}), ("{ viewer { login } }", {"login": None})]
    assert len(github_contract.graphql_faults([{"query": q, "data": {"viewer": a}} for q, a in wrong])) == 2
