"""A stand-in for dsh-task-board's version 3 routes."""

import queue
import re
from copy import deepcopy

from tests.integrations.stand_in import StandIn, route

PATH = "/api/dsh-task-board/v3"
RUN_STATUSES = ("running", "awaiting-review", "accepted", "kept", "discarded", "failed", "cancelled")


def card(id, prompt="", status="todo", **fields):
    usual = {"title": f"Card {id}", "description": "", "createdAt": 1, "updatedAt": 1, "executions": []}
    return {"id": id, "prompt": prompt, "status": status, **usual, **fields}


def typed(row, required, optional=None):
    return all(isinstance(row.get(name), kind) for name, kind in required.items()) and all(
        isinstance(row[name], kind) for name, kind in (optional or {}).items() if name in row
    )


def units(text):
    return len(text.encode("utf-16-le")) // 2


def is_card(row):
    texts = dict.fromkeys(("id", "title", "description", "prompt"), str)
    optional = dict.fromkeys(("runId", "workspaceId", "error"), str) | {"endedAt": int, "finishedAt": int}
    return typed(row, texts | {"createdAt": int, "updatedAt": int, "executions": list}) and all(
        typed(each, {"id": str, "startedAt": int}, optional)
        and each.get("result", "failed") in ("succeeded", "failed", "cancelled")
        for each in row["executions"]
    )


def is_evidence(row):
    required = dict.fromkeys(("additions", "deletions", "startedAt"), int) | {"clean": bool, "dirty": bool}
    required |= {"workspaceId": str, "changedFiles": list, "runtimeProviderEvidence": dict, "audit": list}
    return (
        typed(row, required, {"finishedAt": int, "preview": str})
        and all(re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,127}", row[name]) for name in ("evidenceId", "runId"))
        and row["resultStatus"] in RUN_STATUSES
        and len(row["changedFiles"]) <= 500
        and all(units(file["path"]) <= 1024 for file in row["changedFiles"])
        and units(row.get("preview", "")) <= 65536
        and all(
            (each["action"], each["status"]) in [("evidence", "ok"), ("evidence", "failed")]
            and units(each["summary"]) <= 500
            for each in row["audit"]
        )
    )


class BoardServer(StandIn):
    def __init__(self, cards=()):
        super().__init__()
        self.document = {"schemaVersion": 3, "revision": 0, "updatedAt": 1, "projects": [], "evidences": []}
        self.document["tasks"] = list(cards)
        self.streams = []

    def __exit__(self, *error):
        self.drop_streams()
        super().__exit__(*error)

    def __getitem__(self, id):
        return next(each for each in self.document["tasks"] if each["id"] == id)

    def statuses(self):
        return {each["id"]: each["status"] for each in self.document["tasks"]}

    def edit(self, change):
        """As a person would, in a browser tab. `change` gets the list of cards."""
        with self.lock:
            document = deepcopy(self.document)
            change(document["tasks"])
            self._save(document)

    def add(self, *cards):
        self.edit(lambda tasks: tasks.extend(cards))

    def drop_streams(self):
        with self.lock:
            for stream in self.streams:
                stream.put(None)
            self.streams = []

    def _save(self, document):
        self.document = document | {"revision": self.document["revision"] + 1}
        for stream in self.streams:
            stream.put(("changed", self.document["revision"]))

    def refuse(self, request):
        if request.headers.get("Origin", self.url) != self.url:
            return 403, {"ok": False, "code": "forbidden"}
        return None

    @route(f"GET {PATH}")
    def read(self, request):
        return 200, self.document

    @route(f"PUT {PATH}")
    def write(self, request):
        document = request.json
        sound = all(map(is_card, document["tasks"])) and all(map(is_evidence, document["evidences"]))
        if len(request.body) > 4 * 1024 * 1024 or not sound:
            return 400, {"ok": False, "code": "invalid-ledger-v3"}
        if document["revision"] != self.document["revision"]:
            return 409, {"ok": False, "code": "task-board-revision-conflict", "document": self.document}
        self._save(document)
        return 200, self.document

    @route(f"GET {PATH}/events")
    def events(self, request):
        self.streams.append(stream := queue.SimpleQueue())
        stream.put(("ready", self.document["revision"]))

        def send(handler):
            handler.send_response(200)
            handler.send_header("Content-Type", "text/event-stream; charset=utf-8")
            handler.end_headers()
            while frame := stream.get():
                handler.wfile.write(
                    b': keepalive\n\ndata: {"type":"%s","revision":%d}\n\n' % (frame[0].encode(), frame[1])
                )

        return send
