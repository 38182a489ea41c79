"""An outside agent's task from creation to its event, with curl and examples/webhook_agent.py."""

import json
import subprocess
import sys
from datetime import datetime

from tests.gateway.http.support import new_token
from tests.support.programs import ROOT, need
from tests.support.waiting import PATIENCE, until
from tests.support.yard import Service, free_port

NODE = '[executors.webhook]\nkind = "webhook"\nallow_hosts = ["127.0.0.1"]'


async def test_create_dispatch_progress_fail_retry_complete_event(tenant, tmp_path):
    """It takes 30 s, which is the real wait before a second attempt."""
    yard, port = tenant.yard, free_port()
    gateway, admin = f"http://{yard.http_address}", (await new_token(tenant, "admin"))["secret"]

    def curl(path, body=None, expect=200, token=admin):
        sent = [] if body is None else ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
        argv = [need("curl"), "-sS", "-w", "%{http_code}", "-H", f"Authorization: Bearer {token}", *sent]
        done = subprocess.run([*argv, gateway + path], env=yard.env, capture_output=True, timeout=PATIENCE)
        assert done.stdout[-3:] == b"%d" % expect, done
        return json.loads(done.stdout[:-3])

    url = f"http://127.0.0.1:{port}/"
    secrets = [
        curl("/api/participants", {"id": "claude", "webhook_url": url}, 201)["webhook_secret"],
        curl("/api/webhooks", {"name": "tracker", "url": url}, 201)["secret"],
    ]
    bot = curl("/api/tokens", {"principal": "claude", "permissions": ["PERMISSION_REPORT"]}, 201)["secret"]
    settings = {"TASKYARD_HTTP_URL": gateway, "TASKYARD_TOKEN": bot, "WEBHOOK_SECRET": ",".join(secrets)}
    argv = [sys.executable, ROOT / "examples/webhook_agent.py", str(port)]
    agent = Service(argv, yard.env | settings, tmp_path / "agent.log", tmp_path, "listening").start()
    try:
        tenant.start_node(NODE)
        tasks = f"/api/projects/{tenant.project}/ai-tasks"
        new = {
            "ai_participant_id": "claude",
            "task_type": "issue_assigned",
            "reference_type": "work_item",
            "reference_id": "issue-7",
            "priority": 5,
            "payload": {"issue_title": "Fix authentication flow", "fail_first": 1},
            "max_attempts": 3,
            "idempotency_key": "issue-7",
        }
        curl(tasks, new, 403, token=bot)
        made = curl(tasks, new, 201)
        assert made.items() >= {**new, "status": "pending", "project_id": tenant.project}.items()
        assert curl(tasks, new, 409)["error"]["metadata"]["task_id"] == made["id"]

        task = f"{tasks}/{made['id']}"
        until(lambda: agent.output().count('"attempt_token"') == 1, "the dispatch")
        until(lambda: curl(task)["error_message"] == "3 tests failed", "the failure")
        agent.wait_for("ai.task_completed")
    finally:
        agent.kill()

    _, first, second, event = (
        json.loads(line) for line in agent.output().splitlines() if line.startswith("{")
    )
    assert (first["attempts"], second["attempts"], second["payload"]) == (1, 2, new["payload"])
    result = {"summary": "Fixed it", "files_changed": ["src/auth.rs"], "commit_sha": "abc123"}
    assert curl(task).items() >= {"status": "completed", "attempts": 2, "result": result}.items()
    assert (event["event"], event["task_id"]) == ("ai.task_completed", made["id"])
    assert [each["id"] for each in curl(f"{tasks}?status=completed", token=bot)["tasks"]] == [made["id"]]
    curl(f"{task}/complete", {"attempt_token": first["attempt_token"]}, 409, token=bot)

    events = curl(f"/api/tasks/{made['id']}/events")["events"]
    story = "created picked_up progress retried picked_up progress completed"
    assert " ".join(each["type"].removeprefix("EVENT_TYPE_").lower() for each in events) == story
    assert events[2]["progress"] == {"step": "running tests", "percent": 75}
    failed_at, due = (datetime.fromisoformat(events[3][name]) for name in ("time", "next_retry_at"))
    assert round((due - failed_at).total_seconds()) == 30
