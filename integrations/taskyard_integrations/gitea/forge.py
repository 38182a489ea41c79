"""Gitea or Forgejo as a Forge."""

import json
import re
from collections.abc import Collection
from typing import Any, Literal
from urllib.parse import quote

from taskyard.errors import Code, denied
from taskyard_integrations.bridge.http import or_else
from taskyard_integrations.forge.causes import digest
from taskyard_integrations.forge.interface import CiJob, Comment, Forge, LineComment, Pull, Repository, Review
from taskyard_integrations.forge.settings import Settings
from taskyard_integrations.gitea.api import Api
from taskyard_integrations.gitea.issues import LabelledIssues, author

_REVIEWS: dict[str, Literal["approved", "changes_requested", "commented"]] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
    "COMMENT": "commented",
}
_JOBS: dict[str, Literal["pending", "failed"]] = {
    "pending": "pending",
    "failure": "failed",
    "error": "failed",
}
# Actions adds the event to a job's name, which would keep it from matching the same job on the base.
_EVENT = re.compile(r" \((push|pull_request\w*)\)$")
_ACTIONS_JOB = re.compile(r"/actions/runs/\d+/jobs/\d+$")
_UNREADABLE = (Code.PERMISSION_DENIED, Code.NOT_FOUND, Code.UNAUTHENTICATED, Code.INVALID_ARGUMENT)


class Gitea(Forge):
    name = "Gitea"
    workflow_folders = (".gitea/workflows", ".forgejo/workflows", ".github/workflows")

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._repository, self._path = api, settings.repository, f"/repos/{settings.repository}"
        self.issues = LabelledIssues(api, settings, self.may_write)

    async def open(self) -> Repository:
        found, login = (
            await self._api.call("GET", self._path),
            (await self._api.call("GET", "/user"))["login"],
        )
        self._is_admin, self._id = found["permissions"]["admin"], found["id"]
        if not found["permissions"]["push"]:
            raise denied(f"{login} may not write to {self._repository}: add that account as a collaborator")
        if not self._is_admin and await self._has_teams():
            raise denied(
                f"Gitea tells only the administrators of {self._repository} who may write to it: "
                f"make {login} one"
            )
        return Repository(found["default_branch"], login, [found["clone_url"], found["ssh_url"]])

    async def _has_teams(self) -> bool:
        """Only an organisation's repository has. For a person's the call is refused."""
        teams = self._api.call("GET", f"{self._path}/teams")
        return await or_else(None, teams, [Code.INVALID_ARGUMENT]) is not None

    async def has_branch(self, name: str) -> bool:
        return bool(await or_else(None, self._api.call("GET", f"{self._path}/branches/{quote(name)}")))

    async def git_token(self) -> str:
        return self._api.token.read()

    async def may_write(self, login: str) -> bool:
        if not (
            login and self._is_admin
        ):  # In a person's repository, those who can be assigned are the writers.
            return any(
                each["login"] == login for each in await self._api.call("GET", f"{self._path}/assignees")
            )
        access: dict[str, Any] = await or_else(
            {}, self._api.call("GET", f"{self._path}/collaborators/{quote(login)}/permission")
        )
        return access.get("permission") in ("owner", "admin", "write")

    async def comments(self, number: int) -> list[Comment]:
        rows = await self._api.call("GET", f"{self._path}/issues/{number}/comments")  # It has no pages.
        return [Comment(each["id"], author(each), each["body"]) for each in rows]

    async def comment(self, number: int, body: str) -> int:
        return int(
            (await self._api.call("POST", f"{self._path}/issues/{number}/comments", json={"body": body}))[
                "id"
            ]
        )

    async def edit_comment(self, id: int, body: str) -> None:
        await self._api.call("PATCH", f"{self._path}/issues/comments/{id}", json={"body": body})

    async def delete_comment(self, id: int) -> None:
        await self._api.call("DELETE", f"{self._path}/issues/comments/{id}")

    async def poll(self, numbers: Collection[int]) -> dict[int, str]:
        marks = dict.fromkeys(numbers, "not open")
        for row in await self._api.pages(f"{self._path}/pulls", state="open"):
            if row["number"] in marks:
                head, conflict = row["head"]["sha"], "" if row["mergeable"] else row["base"]["sha"]
                facts = [
                    self._api.version_of(row),
                    row["comments"],
                    row.get("review_comments"),
                    head,
                    conflict,
                ]
                jobs = sorted((each.name, each.state) for each in await self.jobs(head))
                marks[row["number"]] = digest(json.dumps([facts, jobs]))
        return marks

    async def recent_pulls(self) -> list[Pull]:
        order = {"state": "open", "sort": "recentupdate", "limit": 20}
        return list(map(_pull, await self._api.call("GET", f"{self._path}/pulls", params=order)))

    async def pull(self, number: int) -> Pull:
        return _pull(await self._api.call("GET", f"{self._path}/pulls/{number}"))

    async def open_pull_of(self, branch: str) -> Pull | None:
        rows = await self._api.pages(f"{self._path}/pulls", state="open")
        own = (
            each for each in rows if (each["head"]["repo_id"], each["head"]["label"]) == (self._id, branch)
        )
        return next(map(_pull, own), None)

    async def create_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        request = {"title": "WIP: " * draft + title, "head": branch, "base": base, "body": body}
        return _pull(await self._api.call("POST", f"{self._path}/pulls", json=request))

    async def edit_pull(self, number: int, body: str) -> None:
        await self._api.call("PATCH", f"{self._path}/pulls/{number}", json={"body": body})

    async def reviews(self, number: int) -> list[Review]:
        path, reviews = f"{self._path}/pulls/{number}/reviews", []
        for row in await self._api.pages(path):
            if state := _REVIEWS.get(row["state"]):
                rows = (
                    await self._api.call("GET", f"{path}/{row['id']}/comments")
                    if row["comments_count"]
                    else []
                )
                comments = list(map(_line_comment, rows))
                reviews.append(
                    Review(
                        row["id"],
                        author(row),
                        row["body"],
                        "dismissed" if row["dismissed"] else state,
                        comments,
                    )
                )
        return reviews

    async def reply(self, number: int, thread: str, body: str) -> None:
        """The API has no replies. A thread is all the comments on one line, so this reviews that line."""
        path, new, old = json.loads(thread)
        comment = {"path": path, "new_position": new, "old_position": old, "body": body}
        await self._api.call(
            "POST", f"{self._path}/pulls/{number}/reviews", json={"event": "COMMENT", "comments": [comment]}
        )

    async def delete_reply(self, number: int, review: int, id: int) -> None:
        await self._api.call("DELETE", f"{self._path}/pulls/{number}/reviews/{review}")

    async def jobs(self, commit: str) -> list[CiJob]:
        return [
            CiJob(
                _EVENT.sub("", each["context"]),
                _JOBS.get(each["status"], "passed"),
                each["description"],
                each["target_url"],
            )
            for each in await self._api.pages(f"{self._path}/commits/{commit}/status", "statuses")
        ]

    async def log(self, job: CiJob) -> str:
        """Only that of an Actions job. A status may link anywhere, and the link itself is never followed."""
        if not (page := _ACTIONS_JOB.search(job.handle)):
            return ""
        # Only a repository's owner may list its jobs. Anyone may read a public one's logs from its pages.
        listed = self._api.call(
            "GET", f"{self._path}/actions/jobs", params={"status": "failure", "limit": 50}
        )
        ids = [
            each["id"]
            for each in (await or_else(dict[str, Any](), listed, _UNREADABLE)).get("jobs") or ()
            if each["html_url"].endswith(page[0])
        ]
        path = f"/api/v1{self._path}/actions/jobs/{ids[0]}" if ids else f"/{self._repository}{page[0]}"
        return await or_else("", self._api.tail(f"{path}/logs"), _UNREADABLE)


def _line_comment(row: dict[str, Any]) -> LineComment:
    new, old = row["position"], row["original_position"]
    thread = json.dumps([row["path"], new, old])
    return LineComment(row["id"], author(row), row["body"], thread, row["path"], new or old, row["diff_hunk"])


def _pull(row: dict[str, Any]) -> Pull:
    state: Any = "merged" if row["merged"] else row["state"]
    return Pull(row["number"], row["html_url"], state, row["title"], row["body"] or "", row["base"]["ref"])
