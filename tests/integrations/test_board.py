"""`taskyard bridge board` against a stand-in board."""

import json

from taskyard.v1.task_pb2 import TASK_STATUS_CANCELLED
from tests.integrations.board_server import BoardServer, card
from tests.integrations.bridge import Executioner
from tests.integrations.helpers import INJECTION, reaches, tasks_of
from tests.support.repos import make_repo
from tests.support.waiting import eventually, until


def flags(board, executor="echo"):
    return "board", "--url", board.url, "--executor", executor, "--poll", "1h"


def note(board, id):
    return "".join(run["runtimeProviderEvidence"].get("note", "") for run in board[id].get("runs", []))


async def test_cards_run_through_faults_and_keep_what_is_not_ours(bridge, client, tmp_path):
    repo, long_check = make_repo(tmp_path / "repo"), "true " + "😀" * 300
    extra = {
        "colour": {"hex": None, "half": "\ud800"},
        "repo": "/etc",
        "executor": "echo",
        "verify": ["false"],
    }
    untouched = [
        card("old", status="done"),
        card("theirs", status="running", executions=[{"id": "e1", "startedAt": 1, "sessionId": "s1"}]),
        card("nightly", schedule={"enabled": True, "cron": "0 3 * * *"}),
        card("malformed", runs="none"),
    ]
    cards = [
        card("works", "$ echo new > a.txt; echo Done\n\udc80", **extra),
        card("fails", status="backlog", description="$ echo Broken >&2; exit 3"),
        card("empty", title=" "),
    ]
    with BoardServer(cards + untouched) as board:
        board.faults = {"write": [409, 500, 409, "lose", "stall"], "read": [None, 503], "events": [None, 500]}
        options = ("--repo", repo, "--verify", long_check, "--max-attempts", 1, "--request-timeout", 1)
        running = bridge(*flags(board, "script"), *options)
        ends = {"works": "done", "fails": "failed", "empty": "failed"}
        until(lambda: ends.items() <= board.statuses().items(), "the cards to settle")

        (task,) = await tasks_of(client, "works")
        assert (task.spec.repo, task.spec.executor, task.spec.verify) == (str(repo), "script", [long_check])
        (execution,), (run,) = board["works"]["executions"], board["works"]["runs"]
        (evidence,) = [each for each in board.document["evidences"] if each["runId"] == run["runId"]]
        assert (execution["result"], run["evidenceId"]) == ("succeeded", evidence["evidenceId"])
        assert "sessionId" not in execution
        assert (evidence["preview"], evidence["additions"]) == ("Done\n", 1)
        assert evidence["changedFiles"][0]["path"] == "a.txt"
        assert (evidence["finalRevision"], evidence["audit"][0]["status"]) == (task.result.commit_sha, "ok")
        assert extra.items() <= board["works"].items()
        assert "Broken" in board["fails"]["executions"][0]["error"]
        assert "empty" in board["empty"]["executions"][0]["error"]
        assert board.document["tasks"][3:] == untouched
        assert running.output().count('"skipped"') == 1
        assert all(each.headers["If-Match"] == f'"{each.json["revision"]}"' for each in board.asked("write"))

        # What changes while the stream is down is found, and a card that goes back to todo runs again.
        until(lambda: len(board.asked("events")) > 2 and board.streams)
        with board.lock:
            board.drop_streams()
            board.edit(lambda cards: cards[1].update(status="todo", prompt="$ true"))
        until(lambda: board["fails"]["status"] == "done", "the second run")
        assert [each["result"] for each in board["fails"]["executions"]] == ["failed", "succeeded"]
        assert running.stop() == 0


async def test_a_held_card_says_so_and_moving_or_deleting_it_cancels_its_task(bridge, client):
    with BoardServer([card(id, INJECTION) for id in ("moved", "deleted", "rejected")]) as board:
        running = bridge(*flags(board))
        until(lambda: all("Held for approval" in note(board, id) for id in board.statuses()), "the notes")
        moved, deleted, rejected = [(await tasks_of(client, id))[0].id for id in board.statuses()]

        board.edit(lambda cards: cards[0].update(status="done"))
        await reaches(client, moved, TASK_STATUS_CANCELLED)
        assert board["moved"]["executions"][0]["result"] == "cancelled"

        running.kill()
        board.edit(lambda cards: cards.pop(1))
        await client.reject(rejected, "No")
        running.start()
        await reaches(client, deleted, TASK_STATUS_CANCELLED)
        until(lambda: board.statuses() == {"moved": "done", "rejected": "failed"})
        assert board["rejected"]["executions"][0]["result"] == "cancelled"


async def test_killed_at_each_step_it_makes_one_task_and_one_record(bridge, client):
    def step_of(request):
        written = request.route == "write" and request.json["tasks"][0]
        return written and (written["status"], "Held" in json.dumps(written))

    with BoardServer() as board:
        executioner = Executioner(board, bridge(*flags(board), "--approval"), step_of)
        board.add(card("killed", "Hello"))
        executioner.restart_until(lambda: "Held" in note(board, "killed"), "the hold")
        await client.approve((await tasks_of(client, "killed"))[0].id)
        executioner.restart_until(lambda: board["killed"]["status"] == "done", "the end")
        assert len(executioner.kills) >= 6
        assert len(await tasks_of(client, "killed")) == 1
        assert [len(board["killed"]["executions"]), len(board.document["evidences"])] == [1, 1]


async def test_bridges_on_one_board_never_take_the_same_card(bridge, client, tenant):
    """Two submit to one project and a third to another, so only the board can keep that one apart."""
    tenant.start_node('[executors.echo]\nkind = "echo"', wait=False)
    ids = [f"shared-{number}" for number in range(40)]
    with BoardServer() as board:
        limited = (*flags(board), "--max-open", 3)
        bridges = [bridge(*limited, wait=False) for _ in range(2)] + [bridge(*limited, tenant=tenant)]
        for each in bridges:
            each.wait_ready()
        board.add(*(card(id, "Hello") for id in ids))
        await eventually(lambda: set(board.statuses().values()) == {"done"}, "all cards")
        assert 409 in [each.status for each in board.asked("write")]
    async with tenant.client() as other:
        tasks = [task for each in (client, other) async for task in each.list_tasks()]
    items = [task.spec.labels.get("bridge-item", "") for task in tasks]
    assert sorted(item for item in items if item.startswith("shared-")) == sorted(ids)
    assert {len(board[id]["executions"]) for id in ids} == {1}
    assert len(board.document["evidences"]) == len(ids)


def test_a_wrong_setup_stops_it_before_it_touches_a_card(fleet):
    def refusal(*more, **options):
        done = fleet.cli("bridge", *flags(board), *more, check=False, **options)
        assert (done.returncode, done.stderr.count("taskyard bridge: ")) == (1, 1), done.stderr
        return done.stderr

    reader = fleet.cli("token", "create", "--permission", "read").stdout.strip()
    with BoardServer([card("safe", "Hello")]) as board:
        assert "a ref but no repo" in refusal("--ref", "main")
        assert "deadbeef" in refusal("--follows", "deadbeef")
        assert "write" in refusal(env={"TASKYARD_TOKEN": reader})
        board.faults = {"events": [404]}
        assert "update its task board" in refusal()
        assert not board.asked("write")
