"""Which issues ask for work, who asked, and whether the text is still the one that they saw."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

from taskyard_integrations.bridge.http import or_else
from taskyard_integrations.forge.interface import IssueJob, Issues
from taskyard_integrations.forge.settings import Settings
from taskyard_integrations.gitea.api import Api


class LabelledIssues(Issues):
    def __init__(self, api: Api, settings: Settings, may_write: Callable[[str], Awaitable[bool]]) -> None:
        self._api, self._path, self._may_write = api, f"/repos/{settings.repository}/issues", may_write
        self._names = list(settings.labels)
        self._labels = {name.casefold(): pipeline for name, pipeline in settings.labels.items()}
        # By number, each issue's version and its job then.
        self._known: dict[int, tuple[str, IssueJob]] = {}

    async def scan(self) -> list[IssueJob]:
        listed = {
            issue["number"]: self._api.version_of(issue)
            for label in self._names
            for issue in await self._api.pages(self._path, state="open", type="issues", labels=label)
            if self._labels_of(issue)  # A label that does not exist filters nothing out.
        }
        # An issue that has left the list is read too: paging may have skipped it.
        for number in listed.keys() | self._known.keys():
            if number not in self._known or listed.get(number) != self._known[number][0]:
                if job := await self._read(number):
                    self._known[number] = listed.get(number, ""), job
                else:
                    self._known.pop(number, None)
        return [job for _, (_, job) in sorted(self._known.items())]

    async def current(self, job: IssueJob) -> IssueJob | None:
        now = await self._read(job.number)
        return now if now and now.key == job.key else None

    async def unlabel(self, job: IssueJob, label: str) -> None:
        for each in await self._api.call("GET", f"{self._path}/{job.number}/labels"):
            if each["name"] == label:
                await self._api.call("DELETE", f"{self._path}/{job.number}/labels/{each['id']}")

    def _labels_of(self, issue: dict[str, Any]) -> list[str]:
        return [each["name"] for each in issue["labels"] or () if each["name"].casefold() in self._labels]

    async def _read(self, number: int) -> IssueJob | None:
        issue = await or_else(None, self._api.call("GET", f"{self._path}/{number}"))
        if not (issue and issue["state"] == "open" and (labels := self._labels_of(issue))):
            return None
        labellings = [
            each
            for each in await self._api.pages(f"{self._path}/{number}/timeline")
            # The body tells adding from removing.
            if each["type"] == "label" and each["body"] == "1" and (each["label"] or {}).get("name") in labels
        ]
        if not labellings:
            return None
        event, name = labellings[-1], labellings[-1]["label"]["name"]
        # The API does not say when a text was edited. Only its author and writers can, so for an outsider's
        # issue any change since the labelling counts.
        has_changed = datetime.fromisoformat(issue["updated_at"]) > datetime.fromisoformat(
            event["created_at"]
        )
        return IssueJob(
            key=str(event["id"]),
            item=str(number),
            node_id=str(number),
            number=number,
            title=issue["title"],
            body=issue["body"],
            labels=tuple(sorted(labels, key=lambda each: each == name)),
            pipeline=self._labels[name.casefold()],
            labeller=author(event),
            edited=has_changed and not await self._may_write(author(issue)),
        )


def author(item: dict[str, Any]) -> str:
    """Deleted accounts and Actions have ids below zero, and what was migrated has its importer's."""
    user = item["user"] or {"id": 0}
    return str(user["login"]) if user["id"] > 0 and not item.get("original_author") else ""
