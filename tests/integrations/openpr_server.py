"""A stand-in for OpenPR 0.2's API and its worker. As there, errors are HTTP 200."""

import hashlib
import hmac
import json
from uuid import uuid4

import httpx

from tests.integrations.stand_in import StandIn, route
from tests.support.yard import free_address

TOKEN, SECRET = "opr_" + "ab" * 32, "the webhook's secret"
V1 = "/api/v1"
CALLBACK = f"POST {V1}/ai/callbacks/task/([^/]+)"


def success(data=None):
    return 200, {"code": 0, "message": "success"} | ({} if data is None else {"data": data})


def error(code, message):
    return 200, {"code": code, "message": message}


class OpenPrServer(StandIn):
    def __init__(self):
        super().__init__()
        self.project, self.bot, self.listen = str(uuid4()), str(uuid4()), free_address()
        self.tasks, self.events, self.issues, self.proposals = {}, [], {}, {}
        self.comments, self.votes = [], {}
        self.flags = ["openpr", "--url", self.url, "--openpr-project", self.project, "--bot", self.bot]
        self.flags += ["--listen", self.listen]
        self.env = {"OPENPR_TOKEN": TOKEN, "OPENPR_WEBHOOK_SECRET": SECRET}

    def new_issue(self, description):
        id = str(uuid4())
        self.issues[id] = {"id": id, "project_id": self.project, "title": "A bug", "description": description}
        return id

    def new_task(self, task_type, max_attempts=1, **payload):
        task = {"id": str(uuid4()), "project_id": self.project, "ai_participant_id": self.bot}
        task |= {"task_type": task_type, "reference_type": None, "reference_id": None, "payload": payload}
        task |= {"status": "pending", "priority": 10, "attempts": 0, "max_attempts": max_attempts}
        with self.lock:
            self.tasks[task["id"]] = task
            task["created_at"] = f"{len(self.tasks):09}"
        return task

    def pick_up(self, task):
        task.update(attempts=task["attempts"] + 1, status="processing")

    def dispatch(self, task):
        self.pick_up(task)
        assert self.deliver(task).is_success
        return task

    def deliver(self, task, secret=SECRET, body=None, headers=None):
        names = ("project_id", "ai_participant_id", "task_type", "reference_id", "payload", "attempts")
        body = body or json.dumps({"task_id": task["id"]} | {name: task[name] for name in names}).encode()
        signature = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        headers = {"X-Webhook-Signature": signature} | (headers or {})
        with httpx.Client(verify=False, trust_env=False, timeout=60) as http:  # Plain HTTP needs no CA store.
            return http.post(f"http://{self.listen}/", content=body, headers=headers)

    def events_of(self, task, *kinds):
        return [body for id, kind, body in self.events if id == task["id"] and kind in kinds]

    def refuse(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return error(401, "invalid bot token")
        return error(500, "database error") if b"\\u0000" in request.body else None

    @route(f"GET {V1}/projects/([^/]+)/ai/tasks")
    def list_tasks(self, request, project):
        if project != self.project:
            return error(403, "project access denied")
        rows = [
            dict(each) for each in reversed(self.tasks.values()) if each["status"] == request.query["status"]
        ]
        page, size = int(request.query.get("page", 1)), min(int(request.query.get("per_page", 20)), 100)
        counts = {"total": len(rows), "page": page, "per_page": size, "total_pages": -(-len(rows) // size)}
        return success({"items": rows[(page - 1) * size : page * size], **counts})

    @route(f"GET {V1}/projects/[^/]+/ai-participants/([^/]+)")
    def participant(self, request, id):
        return success({"id": id, "reason_min_length": 50}) if id == self.bot else error(404, "not found")

    @route(f"{CALLBACK}/progress")
    def progress(self, request, id):
        self.events.append((id, "progress", request.json))
        return success()

    @route(f"{CALLBACK}/complete")
    def complete(self, request, id):
        if self.tasks[id]["status"] != "processing":
            return error(400, "task is not in processing status")
        self.events.append((id, "completed", request.json))
        self.tasks[id].update(result=request.json, status="completed")
        return success(self.tasks[id])

    @route(f"{CALLBACK}/fail")
    def fail(self, request, id):
        task = self.tasks[id]
        if task["status"] not in ("processing", "pending"):
            return error(400, "task cannot be failed in current status")
        self.events.append((id, "failed", request.json))
        status = "pending" if task["attempts"] < task["max_attempts"] else "failed"
        task.update(error_message=request.json["error_message"], status=status)
        return success(task)

    @route(f"GET {V1}/issues/([^/]+)")
    def issue(self, request, id):
        return success(self.issues[id]) if id in self.issues else error(404, "issue not found")

    @route(f"GET {V1}/issues/([^/]+)/comments")
    def list_comments(self, request, id):
        return success({"items": [each for each in self.comments if each["work_item_id"] == id]})

    @route(f"POST {V1}/issues/([^/]+)/comments")
    def comment(self, request, id):
        self.comments.append({"work_item_id": id, "author_id": self.bot, "body": request.json["content"]})
        return success(self.comments[-1])

    @route(f"GET {V1}/proposals/([^/]+)")
    def proposal(self, request, id):
        return success({"proposal": {"id": id, "title": self.proposals[id]["title"], "status": "voting"}})

    @route(f"GET {V1}/proposals/([^/]+)/(issues|comments)")
    def about_proposal(self, request, id, kind):
        return success({"items": self.proposals[id].get(kind, [])})

    @route(f"POST {V1}/proposals/([^/]+)/votes")
    def vote(self, request, id):
        if self.proposals[id].get("closed"):
            return error(400, "proposal is not in voting status")
        if request.json["choice"] not in ("yes", "no", "abstain") or len(request.json["reason"].strip()) < 50:
            return error(400, "invalid vote")
        if id in self.votes:
            return error(409, "you have already voted on this proposal")
        self.votes[id] = request.json
        return success(request.json)
