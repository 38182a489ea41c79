"""A card's records. The board refuses null, so a field with no value is left out."""

import hashlib
import time
from typing import Any

from taskyard.redaction import guesser
from taskyard.v1.task_pb2 import CHECK_VERDICT_CHECKS_CHANGED, TASK_STATUS_CANCELLED, Task
from taskyard_common.verdicts import meaning, verdict_of
from taskyard_integrations.board.ledger import Draft, Json, encoded
from taskyard_integrations.bridge.reports import cause, clipped, completed
from taskyard_integrations.contract import WITHDRAWN

_PREFIX = "taskyard-"
_MOST_FILES = 500
# Room on the board that is left for people to add cards. Evidence is shortened to keep it free.
_RESERVED_BYTES = 512 * 1024


def digest(*parts: Any) -> str:
    return _PREFIX + hashlib.sha256(encoded(parts)).hexdigest()[:24]


def next_run_id(card: Json) -> str:
    """Every bridge works out the same id for a card as it now stands."""
    return digest(card["id"], card.get("updatedAt"), len(card["executions"]), prompt_of(card))


def current_execution(card: Json) -> Json | None:
    """The execution that a bridge has open on a running card."""
    last: Json = card["executions"][-1] if card["executions"] else {}
    return last if card.get("status") == "running" and _is_open(last) else None


def prompt_of(card: Json) -> str:
    return str(card["prompt"].strip() or f"{card['title']}\n\n{card['description']}".strip())


def start(card: Json, run_id: str, owner: str) -> None:
    """With a sessionId the board would look for a session of its own, and cancel the execution."""
    now = _now()
    record = {"runId": run_id, "workspaceId": owner, "startedAt": now}
    card["executions"].append({"id": run_id, **record})
    provider = {"providerId": "taskyard"}
    card.setdefault("runs", []).append(
        {**record, "resultStatus": "running", "runtimeProviderEvidence": provider}
    )
    card.update(status="running", updatedAt=now)


def annotate(card: Json, run_id: str, note: str) -> bool:
    run = _run(card, run_id)
    provider = {"providerId": "taskyard", "note": _within(note, 500)}
    changed = bool(run) and run.get("runtimeProviderEvidence") != provider
    run["runtimeProviderEvidence"] = provider
    return changed


def finish(draft: Draft, card: Json, execution: Json, task: Task) -> None:
    failed = "cancelled" if task.status == TASK_STATUS_CANCELLED else "failed"
    # Not "awaiting-review": the board's review buttons act on a worktree of its own, and there is none.
    result, status = ("succeeded", "accepted") if completed(task) else (failed, failed)
    run = _end(card, execution, result, status, "" if completed(task) else cause(task))
    # A cancelled card does not go back to todo, where it would be taken again.
    card.update(status="done" if completed(task) else "failed", updatedAt=execution["endedAt"])
    if task.id:
        evidence = _evidence(execution, task, status)
        if len(encoded(evidence)) > draft.spare - _RESERVED_BYTES:
            evidence.update(changedFiles=[], preview=f"See `taskyard get {task.id}`")
        draft.spare -= len(encoded(evidence))
        draft.document["evidences"].append(evidence)
        shared = ("evidenceId", "runtimeProviderEvidence", "baseRevision", "finalRevision")
        run.update({name: evidence[name] for name in shared if name in evidence})


def abandoned(draft: Draft, owner: str) -> list[tuple[Json, Json]]:
    """The owner's open executions on cards that someone has since moved."""
    return [
        (card, execution)
        for card in draft.cards.values()
        for execution in card["executions"]
        if execution.get("workspaceId") == owner
        and _is_open(execution)
        and execution is not current_execution(card)
    ]


def close_abandoned(draft: Draft, owner: str) -> bool:
    found = abandoned(draft, owner)
    for card, execution in found:
        _end(card, execution, "cancelled", "cancelled", WITHDRAWN)
    return bool(found)


def _is_open(execution: Json) -> bool:
    return str(execution.get("id")).startswith(_PREFIX) and not {"endedAt", "finishedAt"} & execution.keys()


def _run(card: Json, run_id: str) -> Json:
    return next((run for run in card.get("runs", []) if run.get("runId") == run_id), {})


def _end(card: Json, execution: Json, result: str, status: str, error: str) -> Json:
    now = _now()
    execution.update(endedAt=now, finishedAt=now, result=result)
    if error:
        execution["error"] = clipped(error, 500)
    run = _run(card, execution["id"])
    run.update(finishedAt=now, resultStatus=status)
    return run


def _evidence(execution: Json, task: Task, status: str) -> Json:
    result, now = task.result, execution["endedAt"]
    checks = [
        {
            "action": "evidence",
            "at": now,
            "status": "failed" if check.exit_code else "ok",
            "summary": _within(f"Check: {check.command}", 500),
        }
        for check in result.receipt.checks
    ]
    if verdict := verdict_of(task):
        summary = f"Verdict: {verdict}. {meaning(result.receipt)}"
        outcome = "failed" if result.receipt.verdict == CHECK_VERDICT_CHECKS_CHANGED else "ok"
        checks.append({"action": "evidence", "at": now, "status": outcome, "summary": summary})
    revisions = {"baseRevision": result.base_sha, "finalRevision": result.commit_sha}
    paths = result.files_changed[:_MOST_FILES]
    return {
        "evidenceId": execution["id"],
        "runId": execution["id"],
        "workspaceId": execution["workspaceId"],
        **(revisions if result.commit_sha else {}),
        "changedFiles": [{"path": _within(path, 1024), "status": "unknown"} for path in paths],
        "additions": result.insertions,
        "deletions": result.deletions,
        "clean": not paths,
        "dirty": bool(paths),
        "resultStatus": status,
        "startedAt": execution["startedAt"],
        "finishedAt": now,
        "diffSource": "unavailable",
        "preview": clipped(guesser.text(result.output) if completed(task) else cause(task), 2000),
        "runtimeProviderEvidence": {"providerId": "taskyard", "note": f"Taskyard task {task.id}"},
        "audit": checks,
    }


def _within(text: str, most: int) -> str:
    """The board counts UTF-16 units, and refuses the whole document for one field that is too long."""
    return text.encode("utf-16-le")[: 2 * most].decode("utf-16-le", errors="ignore")


def _now() -> int:
    return time.time_ns() // 1_000_000
