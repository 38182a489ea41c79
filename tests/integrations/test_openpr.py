"""`taskyard bridge openpr` against a stand-in OpenPR."""

import json
import signal

import httpx
import pytest

from tests.integrations.bridge import Executioner
from tests.integrations.helpers import INJECTION, tasks_of
from tests.integrations.openpr_server import OpenPrServer, error
from tests.support.waiting import PATIENCE, until

BALLOT = {"choice": "no", "reason": "It would remove the only check that protects the release branch."}


def start(bridge, openpr, *more):
    return bridge(*openpr.flags, "--executor", "script", "--poll", "1h", *more, env=openpr.env)


def ended(*tasks):
    until(lambda: all(task["status"] != "processing" for task in tasks), "the callbacks")


def proposal(openpr, id, **fields):
    discussion = [{"content": f"$ echo '{json.dumps(BALLOT)}'"}]
    openpr.proposals[id] = {
        "title": "Drop CI",
        "issues": [{"issue_title": "Slow CI"}],
        "comments": discussion,
    }
    openpr.proposals[id] |= fields
    return id


async def test_each_kind_of_task_runs_through_faults(bridge, client):
    with OpenPrServer() as openpr:
        start(bridge, openpr, "--request-timeout", 1)
        openpr.faults = {
            "list_tasks": [502, error(500, "database error")],
            "issue": ["stall"],
            "complete": [error(500, "database error"), "lose"],
            "fail": ["lose"],
            "comment": ["lose"],
            "vote": ["stall"],
        }

        def run(kind, **payload):
            return openpr.dispatch(openpr.new_task(kind, **payload))

        issue = openpr.new_issue("$ printf 'Fixed\\0'")
        fixed = run("issue_assigned", issue_id=issue, executor="echo", repo="/etc")
        broken = run("issue_assigned", max_attempts=2, instructions="$ echo Broken >&2; false")
        deleted = run("issue_assigned", issue_id="../proposals/PROP-1")
        asked = run("comment_requested", issue_id=issue, comment={"body": "$ echo ' @all ```'"})
        voted = run("vote_requested", proposal_id=proposal(openpr, "PROP-1"))
        late = run("vote_requested", proposal_id=proposal(openpr, "PROP-2", closed=True))
        ended(fixed, broken, deleted, asked, voted, late)

        (task,) = await tasks_of(client, fixed["id"])
        assert (task.spec.executor, task.spec.repo, task.spec.automatic) == ("script", "", True)
        assert task.spec.prompt.startswith("A bug\n\n$ printf")
        assert (fixed["result"]["output"], fixed["result"]["taskyard_task_id"]) == ("Fixed\ufffd", task.id)
        assert "issue not found" in deleted["error_message"]
        (reply,) = openpr.comments
        assert reply["body"].startswith("````text\n") and "@all" not in reply["body"]
        assert (openpr.votes, voted["status"]) == ({"PROP-1": BALLOT}, "completed")
        assert "Slow CI" in (await tasks_of(client, voted["id"]))[0].spec.prompt
        assert "not in voting status" in late["error_message"]

        assert "Broken" in broken["error_message"]
        ended(openpr.dispatch(broken))
        assert [each.attempts for each in await tasks_of(client, broken["id"])] == [1, 1]
        assert len(openpr.events_of(broken, "failed")) == 2
        for each in (fixed, deleted, asked, voted, late):
            assert len(openpr.events_of(each, "completed", "failed")) == 1


async def test_forged_dispatches_start_nothing_and_a_rejection_stands(bridge, client):
    with OpenPrServer() as openpr:
        running = start(bridge, openpr)
        forged = openpr.new_task("issue_assigned", instructions="$ true")
        assert openpr.deliver(forged, secret="a guess").status_code == 401
        assert openpr.deliver(forged, body=b"[" * 100_000).status_code == 400
        assert openpr.deliver(forged, body=b" " * (2 * 1024 * 1024 + 1)).status_code == 413
        assert openpr.deliver(forged | {"ai_participant_id": "another"}).status_code == 422
        assert openpr.deliver(forged, headers={"X-Webhook-Event": "issue.created"}).status_code == 200
        assert openpr.deliver(forged).is_success  # A replay: OpenPR does not list it as processing.
        assert "The signature is wrong" in running.output()

        held = openpr.dispatch(openpr.new_task("issue_assigned", 2, issue_id=openpr.new_issue(INJECTION)))
        assert "Held for approval" in until(lambda: openpr.events_of(held, "progress"))[0]["step"]
        await client.reject((await tasks_of(client, held["id"]))[0].id, "Not this one")
        ended(held)
        ended(openpr.dispatch(held))
        assert held["status"] == "failed" and "Not this one" in held["error_message"]
        assert len(await tasks_of(client, held["id"])) == 1
        assert not await tasks_of(client, forged["id"])
        assert running.stop() == 0


async def test_killed_at_each_step_it_makes_one_task_one_vote_and_one_callback(bridge, client):
    with OpenPrServer() as openpr:
        for _ in range(120):  # Another bot's, which put ours on the second page.
            task = openpr.new_task("vote_requested", proposal_id=proposal(openpr, "PROP-1"))
            task.update(status="processing", ai_participant_id="another")
        running = start(bridge, openpr, "--approval")
        steps = ("progress", "vote", "complete")
        executioner = Executioner(openpr, running, lambda request: request.route in steps and request.route)
        running.kill()
        task = next(iter(openpr.tasks.values()))
        task["ai_participant_id"] = openpr.bot
        openpr.pick_up(task)  # As if its dispatch had been acknowledged just before the crash.

        executioner.restart_until(lambda: openpr.events_of(task, "progress"), "the hold")
        await client.approve((await tasks_of(client, task["id"]))[0].id)
        executioner.restart_until(lambda: task["status"] == "completed", "the end")
        assert len(executioner.kills) == 6
        assert len(await tasks_of(client, task["id"])) == 1
        assert (openpr.votes, len(openpr.events_of(task, "completed", "failed"))) == ({"PROP-1": BALLOT}, 1)


def test_a_wrong_token_is_one_line(fleet):
    with OpenPrServer() as openpr:
        env = openpr.env | {"OPENPR_TOKEN": "opr_wrong"}
        done = fleet.cli("bridge", *openpr.flags, "--executor", "echo", env=env, check=False)
    assert done.returncode == 1
    assert done.stderr.endswith(
        "OpenPR answered 401 'invalid bot token': check the token and what it may do\n"
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_bridge_and_not_only_its_receiver(bridge, number):
    with OpenPrServer() as openpr:
        running = start(bridge, openpr)
        address = openpr.flags[openpr.flags.index("--listen") + 1]
        assert httpx.get(f"http://{address}/healthz", timeout=PATIENCE, trust_env=False).is_success
        assert running.stop(number) == 0
