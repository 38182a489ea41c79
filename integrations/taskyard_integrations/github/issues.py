"""Which issues ask for work, who asked, and whether the text is still the one that they saw."""

from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import quote

from taskyard.errors import unavailable
from taskyard_integrations.forge.interface import IssueJob, Issues
from taskyard_integrations.github.api import Api

# REST does not say when a body was edited. This also reads the text and its history at one moment.
_QUERY = """
query($ids: [ID!]!) {
  nodes(ids: $ids) {
    ... on Issue {
      number state title body lastEditedAt
      repository { id }
      labels(first: 100) { nodes { name } }
      timelineItems(last: 100, itemTypes: [LABELED_EVENT, RENAMED_TITLE_EVENT]) {
        nodes {
          __typename
          ... on LabeledEvent { id createdAt label { name } actor { __typename login } }
          ... on RenamedTitleEvent { createdAt }
        }
      }
    }
  }
}
"""
_ISSUES_PER_QUERY = 50


class LabelledIssues(Issues):
    def __init__(self, api: Api, repository: str, labels: Mapping[str, bool]) -> None:
        """`labels` says of each label whether it asks for a pipeline."""
        self._api, self._path = api, f"/repos/{repository}/issues"
        self._labels = {name.casefold(): pipeline for name, pipeline in labels.items()}
        self._updated: dict[str, str] | None = None
        self._jobs: dict[str, IssueJob] = {}
        self.repository_id = ""

    async def scan(self) -> list[IssueJob]:
        listed = await self._list()
        if self._updated is None and len(listed) >= 100:
            listed |= await self._list()  # A removal between two pages hides an issue from one pass.
        known = self._updated or {}
        # An issue that has left the list is queried too: paging may have skipped it.
        changed = [node for node in listed | self._jobs if listed.get(node) != known.get(node, "")]
        for start in range(0, len(changed), _ISSUES_PER_QUERY):
            for node, job in (await self._read(changed[start : start + _ISSUES_PER_QUERY])).items():
                if job:
                    self._jobs[node] = job
                else:
                    self._jobs.pop(node, None)
                    listed.pop(node, None)  # If the two APIs disagree for now, look again.
        self._updated = listed
        return sorted(self._jobs.values(), key=lambda job: job.number)

    async def current(self, job: IssueJob) -> IssueJob | None:
        now = (await self._read([job.node_id]))[job.node_id]
        return now if now and now.key == job.key else None

    async def unlabel(self, job: IssueJob, label: str) -> None:
        await self._api.call("DELETE", f"{self._path}/{job.number}/labels/{quote(label, '')}")

    async def _list(self) -> dict[str, str]:
        order: dict[str, Any] = {"state": "open", "sort": "created", "direction": "asc"}
        return {
            issue["node_id"]: issue["updated_at"]
            for label in self._labels
            for issue in await self._api.pages(self._path, polled=True, labels=label, **order)
            if "pull_request" not in issue
        }

    async def _read(self, nodes: Collection[str]) -> dict[str, IssueJob | None]:
        issues = (await self._api.query(_QUERY, ids=list(nodes)))["nodes"]
        if len(issues) != len(nodes):
            raise unavailable("GitHub answered for other issues than were asked about")
        return {node: issue and self._job(node, issue) for node, issue in zip(nodes, issues, strict=True)}

    def _job(self, node: str, issue: dict[str, Any]) -> IssueJob | None:
        labels = [
            each["name"] for each in issue["labels"]["nodes"] if each["name"].casefold() in self._labels
        ]
        events = issue["timelineItems"]["nodes"]
        labellings = [each for each in events if each.get("label", {}).get("name") in labels]
        here = issue["state"] == "OPEN" and issue["repository"]["id"] == self.repository_id
        if not (here and labellings):
            return None
        event, actor = labellings[-1], labellings[-1]["actor"] or {}
        renames = (each["createdAt"] for each in events if each["__typename"] == "RenamedTitleEvent")
        return IssueJob(
            key=event["id"],
            item=str(issue["number"]),
            node_id=node,
            number=issue["number"],
            title=issue["title"],
            body=issue["body"],
            labels=tuple(sorted(labels, key=lambda name: name == event["label"]["name"])),
            pipeline=self._labels[event["label"]["name"].casefold()],
            labeller=actor["login"] if actor.get("__typename") == "User" else "",
            # Times are whole seconds in UTC, so an edit in the same second may have come after.
            edited=max([issue["lastEditedAt"] or "", *renames]) >= event["createdAt"],
        )
