"""An AI task as a prompt. A dispatch carries ids, and the text has to be fetched."""

import json
from dataclasses import dataclass
from typing import Any

from taskyard_integrations.contract import Declined, Job
from taskyard_integrations.openpr.api import Api, segment

VOTE, REVIEW, COMMENT = "vote_requested", "review_requested", "comment_requested"
CHOICES = ["yes", "no", "abstain"]

_ASKS = {
    VOTE: "Vote on this proposal. Answer with your choice and your reasons. Abstain if you cannot judge it.",
    REVIEW: "Review this, and answer with your findings.",
    COMMENT: "Answer the comment at the end. Your last message is posted as the reply.",
}


@dataclass(frozen=True)
class AiJob(Job):
    """One attempt at an AI task."""

    row: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.row["task_type"])

    @property
    def payload(self) -> dict[str, Any]:
        return dict(self.row["payload"]) if isinstance(self.row["payload"], dict) else {}

    @property
    def issue(self) -> str:
        return self._subject("issue_id", "work_item")

    @property
    def proposal(self) -> str:
        return self._subject("proposal_id", "proposal")

    def _subject(self, name: str, kind: str) -> str:
        referenced = self.row["reference_id"] if self.row["reference_type"] == kind else None
        return segment(self.payload.get(name) or referenced or "")


def vote_schema(shortest_reason: int) -> str:
    properties = {
        "choice": {"type": "string", "enum": CHOICES},
        "reason": {"type": "string", "minLength": shortest_reason},
    }
    return json.dumps(
        {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    )


async def prompt(api: Api, job: AiJob) -> str:
    parts = []
    if job.proposal:
        parts += await _proposal(api, job.proposal)
    elif job.kind == VOTE:
        raise Declined("The vote task names no proposal: put proposal_id in its payload")
    if job.issue:
        parts += await _issue(api, job.issue, job.row["project_id"])
    else:
        parts += [job.payload.get("issue_title"), job.payload.get("issue_description")]
    parts.append(job.payload.get("instructions"))
    if isinstance(comment := job.payload.get("comment"), dict):
        parts.append(f"Comment:\n{comment.get('body')}")
    if not any(parts):
        raise Declined("The task has no text: name an issue, or put instructions in its payload")
    return "\n\n".join(str(part) for part in [_ASKS.get(job.kind), *parts] if part)


async def _issue(api: Api, issue_id: str, project: str) -> list[Any]:
    issue = await api.get(f"/issues/{issue_id}")
    if issue["project_id"] != project:
        raise Declined("The issue belongs to another project: make the task there")
    return [issue["title"], issue["description"]]


async def _proposal(api: Api, proposal_id: str) -> list[Any]:
    """OpenPR 0.2 serves no proposal's content, so the discussion and the linked issues have to do."""
    path = f"/proposals/{proposal_id}"
    proposal = (await api.get(path))["proposal"]
    parts = [f"Proposal: {proposal['title']}", proposal.get("content") or "(Its full text is not available.)"]
    parts += [f"Linked issue: {link['issue_title']}" for link in (await api.get(f"{path}/issues"))["items"]]
    return parts + [
        f"Discussion:\n{each['content']}" for each in (await api.get(f"{path}/comments"))["items"]
    ]
