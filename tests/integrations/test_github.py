"""`taskyard bridge github` against a stand-in GitHub and a real git server."""

import re
import time

import pytest

from taskyard.v1.task_pb2 import TASK_STATUS_CANCELLED
from taskyard_integrations.forge.markdown import visible
from tests.integrations.bridge import Executioner
from tests.integrations.helpers import INJECTION, reaches
from tests.support.repos import commit, git
from tests.support.waiting import until

SMUGGLED = "Fixes #7, GH-8 and https://github.com/acme/app/issues/9 for @everyone ``` <img src=x>"


async def test_labelled_issues_become_pull_requests_through_faults(site):
    github = site.github
    plain = github.new_issue("$ echo fix > a.txt; echo Done\n<!--\n$ touch hidden\n-->")
    sly = github.new_issue(f"$ echo fix > a.txt; echo '{SMUGGLED}'", title="Closes #3 @admin")
    failing = github.new_issue("$ touch bad")
    idle = github.new_issue("$ echo Nothing to do")
    workflow = github.new_issue("$ mkdir -p .github/workflows; touch .github/workflows/leak.yml")
    locked = github.new_issue("$ true")
    github.edit(locked, locked=True)
    for _ in range(120):
        github.add_comment(plain, "<!-- taskyard:status --> Mine", "stranger")
    github.faults = {
        "list_issues": [500, "stall"],
        "graphql": [None, 502],
        "comment": ["lose", 500],
        "open_pull": ["stall", 503],
        "unlabel": ["lose"],
    }
    site.start("--verify", "test ! -e bad", "--max-attempts", 1, "--request-timeout", 1)
    until(lambda: github.settled(plain, sly, failing, idle, workflow, locked), "the labels to come off")

    first, second = sorted(github.pulls, key=lambda pull: pull["head"])
    (task,) = await site.tasks(plain)
    assert (
        git(site.bare, "rev-parse", first["head"]) == task.result.commit_sha == task.result.receipt.commit_sha
    )
    assert task.result.files_changed == ["a.txt"]
    assert (first["base"], first["title"]) == ("main", "Fix it")
    assert first["body"].startswith(f"Closes #{plain}\n") and "test ! -e bad" in first["body"]
    assert f"#{first['number']}" in github.status(plain)

    (task,) = await site.tasks(sly)
    message = git(site.bare, "log", "--format=%B", f"main..{second['head']}")
    published = "\n".join([second["title"], second["body"], message])
    assert re.findall(r"@\w+|#\d+|GH-\d+|issues/\d+", published) == [f"#{sly}"]
    assert f"````text\n{SMUGGLED}\n````" in second["body"].replace("\u2060", "")
    assert git(site.bare, "rev-parse", f"{second['head']}^") == task.result.base_sha
    assert git(site.bare, "show", f"{second['head']}:a.txt") == "fix"

    assert not github.status(locked)
    assert "Failed" in github.status(failing)
    assert "no change" in github.status(idle) and "Nothing to do" in github.status(idle)
    assert "--allow-workflows" in github.status(workflow)
    assert len(git(site.bare, "branch").splitlines()) == 3

    with github.lock:
        github.edit(failing, body="$ touch good")
        github.label(failing)
    until(lambda: github.settled(failing), "the second run")
    assert f"#{github.pulls[2]['number']}" in github.status(failing)


async def test_the_other_label_runs_a_pipeline(site):
    github = site.github
    number = github.new_issue("Add both files")
    github.label(number, "taskyard:pipeline")
    site.start("--verify", "test -f README.md", executor="team")
    until(lambda: github.settled(number), "the pipeline")
    (task,), (pull,) = await site.tasks(number), github.pulls
    assert git(site.bare, "rev-parse", pull["head"]) == task.result.commit_sha
    assert git(site.bare, "diff", "--name-only", "main", pull["head"]).split() == ["left.txt", "right.txt"]
    assert "test -f README.md" in pull["body"]


async def test_only_text_that_a_writer_labelled_runs(site, client):
    github = site.github
    outsiders = [github.new_issue("$ true", by=login) for login in ("triager", "stranger", "helper[bot]")]
    reworded, renamed, pull = (github.new_issue("$ true") for _ in range(3))
    github.edit(reworded, body="$ echo Something else")
    github.edit(renamed, title="$ echo Something else")
    github.edit(pull, is_pull=True)
    closed, deleted, edited_later = (github.new_issue(f"$ echo As labelled\n{INJECTION}") for _ in range(3))
    site.start()
    until(lambda: github.settled(*outsiders, reworded, renamed), "the refusals")
    assert all("write access" in github.status(each) for each in outsiders)
    assert all("edited after" in github.status(each) for each in (reworded, renamed))
    assert not any([await site.tasks(each) for each in (*outsiders, reworded, renamed, pull)])

    until(lambda: all("Held for approval" in github.status(each) for each in (closed, deleted, edited_later)))
    with github.lock:
        github.edit(closed, state="closed")
        del github.issues[deleted]
        github.edit(edited_later, body="$ echo Slipped in")
    for number in (closed, deleted):
        await reaches(client, (await site.tasks(number))[0].id, TASK_STATUS_CANCELLED)
    until(lambda: "Cancelled" in github.status(closed))
    await client.approve((await site.tasks(edited_later))[0].id)
    until(lambda: github.settled(edited_later))
    assert "As labelled" in github.status(edited_later)


def test_polls_are_conditional_paged_and_within_the_rate_limits(site):
    github = site.github
    for _ in range(100):  # A full page of labelled pull requests, which are listed as issues.
        github.edit(github.new_issue(""), is_pull=True)
    site.start()
    until(lambda: len(github.asked("list_issues")) > 6)
    beyond = github.new_issue("$ true")
    until(lambda: github.settled(beyond), "the issue on the second page")
    github.edit(1, state="closed")
    until(lambda: [each.status for each in github.requests[-7:-1]] == [304] * 6, "polls that cost nothing")

    def silence_after(status, headers):
        times = []

        def limit(request, apply):
            times.append(time.time())
            return apply() if times[1:] else (status, {"message": "API rate limit exceeded"}, headers)

        github.around = limit
        until(lambda: times[1:])
        return times[:2]

    refused, resumed = silence_after(429, {"Retry-After": 1})
    assert resumed - refused > 0.95
    reset = int(time.time()) + 1
    assert silence_after(403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": reset})[1] > reset


async def test_killed_at_each_step_it_makes_one_task_one_comment_and_one_pull_request(site, client):
    def step_of(request):
        done = request.route == "edit_comment" and b"Completed" in request.body
        return (done or request.route in ("comment", "open_pull", "unlabel")) and request.route

    github = site.github
    executioner = Executioner(github, site.start("--approval"), step_of)
    number = github.new_issue("$ echo fix > a.txt; echo Fixes '#7'")
    executioner.restart_until(lambda: "Held" in github.status(number), "the hold")
    commit(site.source, {"later.txt": "The branch moves on meanwhile\n"})
    git(site.source, "push", site.bare, "main")
    await client.approve((await site.tasks(number))[0].id)
    executioner.restart_until(lambda: github.settled(number), "the end")
    assert len(executioner.kills) == 8
    assert [len(await site.tasks(number)), len(github.comments), len(github.pulls)] == [1, 1, 1]
    assert "Completed" in github.status(number)


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("a <!-- b --> c <!-- d", "a  c"),
        ("```html\r\n<!-- kept -->\r\n```\r\n<!-- b -->", "```html\r\n<!-- kept -->\r\n```"),
        ("`<!-- kept -->` <!-- `b` -->", "`<!-- kept -->`"),
        ("``` no `fence\n<!-- b -->", "``` no `fence"),
    ],
)
def test_comments_are_dropped_but_not_from_code(body, shown):
    assert visible(body) == shown
