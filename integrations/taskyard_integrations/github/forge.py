"""GitHub as a Forge."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any, Literal
from urllib.parse import quote

from taskyard.errors import Code, TaskyardError
from taskyard_integrations.bridge.http import or_else
from taskyard_integrations.forge.causes import digest
from taskyard_integrations.forge.interface import CiJob, Comment, Forge, LineComment, Pull, Repository, Review
from taskyard_integrations.forge.settings import Settings
from taskyard_integrations.github.api import Api
from taskyard_integrations.github.issues import LabelledIssues

# CI does not change a pull request's updated_at, so REST would need requests for each one.
_QUERY = """
query($owner: String!, $name: String!) { repository(owner: $owner, name: $name) { %s } }
fragment State on PullRequest {
  state updatedAt headRefOid mergeable totalCommentsCount
  baseRef { target { oid } }
  reviews { totalCount }
  headRef { target { ... on Commit { statusCheckRollup { state contexts {
    checkRunCountsByState { state count } statusContextCountsByState { state count }
  } } } } }
}
"""
# With two connections each, so many cost one point of the hourly 5,000.
_PULLS_PER_QUERY = 50
_RUNNING = {"EXPECTED", "IN_PROGRESS", "PENDING", "QUEUED", "WAITING"}
_FAILED = {"error", "failure", "startup_failure", "timed_out"}
_PASSED = {"neutral", "skipped", "success"}
_UNREADABLE = (Code.PERMISSION_DENIED, Code.NOT_FOUND)


class GitHub(Forge):
    name = "GitHub"
    workflow_folders = (".github/workflows",)
    issues: LabelledIssues

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._path = api, f"/repos/{settings.repository}"
        self.issues = LabelledIssues(api, settings.repository, settings.labels)
        self._conflicts: dict[int, str] = {}
        self._reads_checks = True

    def poll_interval(self) -> float:
        return self._api.poll_interval

    async def open(self) -> Repository:
        found = await self._api.call("GET", self._path)
        self._owner, self._name = found["owner"]["login"], found["name"]
        self.issues.repository_id = found["node_id"]
        login = (await self._api.query("query { viewer { login } }"))["viewer"]["login"]
        # A fine-grained token has no permission for checks, and sees only those of Actions.
        checks = f"{self._path}/commits/{quote(found['default_branch'], '')}/check-runs"
        try:
            await self._api.call("GET", checks, params={"per_page": 1})
        except TaskyardError as error:
            if error.code is Code.UNAVAILABLE:
                raise
            self._reads_checks = error.code is not Code.PERMISSION_DENIED
        return Repository(found["default_branch"], login, [found["clone_url"], found["ssh_url"]])

    async def has_branch(self, name: str) -> bool:
        return bool(await or_else(None, self._api.call("GET", f"{self._path}/branches/{quote(name)}")))

    async def git_token(self) -> str:
        return await self._api.token()

    async def may_write(self, login: str) -> bool:
        access: dict[str, Any] = await or_else(
            {}, self._api.call("GET", f"{self._path}/collaborators/{quote(login)}/permission")
        )
        return access.get("permission") in ("admin", "write")  # Maintain reads as write, and triage as read.

    async def comments(self, number: int) -> list[Comment]:
        rows = await self._api.pages(f"{self._path}/issues/{number}/comments", polled=True)
        return [Comment(each["id"], _author(each), each.get("body") or "") for each in rows]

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
        ordered, marks, runs = sorted(numbers), dict[int, str](), await self._recent_runs()
        for start in range(0, len(ordered), _PULLS_PER_QUERY):
            some = ordered[start : start + _PULLS_PER_QUERY]
            fields = " ".join(f"p{each}: pullRequest(number: {each}) {{ ...State }}" for each in some)
            found = (await self._api.query(_QUERY % fields, owner=self._owner, name=self._name))["repository"]
            marks |= {each: self._mark(each, found[f"p{each}"], runs) for each in some if found[f"p{each}"]}
        return marks

    def _mark(self, number: int, pull: dict[str, Any], runs: dict[str, set[str]]) -> str:
        """It leaves out what changes often and calls for nothing: the base's tip, and each job's pass."""
        base, head, mergeable = pull.pop("baseRef"), pull.pop("headRef"), pull.pop("mergeable")
        if mergeable != "UNKNOWN":  # GitHub works it out anew after each push to the base.
            self._conflicts[number] = base["target"]["oid"] if base and mergeable == "CONFLICTING" else ""
        rollup = (head and head["target"].get("statusCheckRollup")) or {}
        counts = [
            each for kind in (rollup.get("contexts") or {}).values() for each in kind or () if each["count"]
        ]
        failed = sum(each["count"] for each in counts if each["state"].lower() in _FAILED)
        ci = rollup.get("state"), failed, any(each["state"] in _RUNNING for each in counts)
        return digest(
            json.dumps([pull, ci, self._conflicts.get(number, ""), sorted(runs[pull["headRefOid"]])])
        )

    async def _recent_runs(self) -> dict[str, set[str]]:
        """By commit, where the query above is not shown them."""
        runs = defaultdict(set)
        if not self._reads_checks:
            listed = self._api.pages(f"{self._path}/actions/runs", "workflow_runs", polled=True, most=1)
            for run in await or_else([], listed, _UNREADABLE):
                runs[run["head_sha"]].add(f"{run['id']} {run['conclusion']}")
        return runs

    async def recent_pulls(self) -> list[Pull]:
        order: dict[str, Any] = {"state": "open", "sort": "updated", "direction": "desc"}
        return list(map(_pull, await self._api.pages(f"{self._path}/pulls", polled=True, most=1, **order)))

    async def pull(self, number: int) -> Pull:
        return _pull(await self._api.call("GET", f"{self._path}/pulls/{number}"))

    async def open_pull_of(self, branch: str) -> Pull | None:
        found = await self._api.pages(f"{self._path}/pulls", state="open", head=f"{self._owner}:{branch}")
        return _pull(found[0]) if found else None

    async def create_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        request = {"title": title, "head": branch, "base": base, "body": body, "draft": draft}
        return _pull(await self._api.call("POST", f"{self._path}/pulls", json=request))

    async def edit_pull(self, number: int, body: str) -> None:
        await self._api.call("PATCH", f"{self._path}/pulls/{number}", json={"body": body})

    async def reviews(self, number: int) -> list[Review]:
        # Reviews first: one that is submitted between the two reads must not show without its comments.
        reviews = await self._api.pages(f"{self._path}/pulls/{number}/reviews", polled=True)
        rows = await self._api.pages(f"{self._path}/pulls/{number}/comments", polled=True) if reviews else []
        comments = defaultdict(list)
        for each in rows:
            thread, line = (
                str(each.get("in_reply_to_id") or each["id"]),
                each.get("line") or each.get("original_line"),
            )
            comments[each["pull_request_review_id"]].append(
                LineComment(
                    each["id"],
                    _author(each),
                    each["body"],
                    thread,
                    each["path"],
                    line or 0,
                    each["diff_hunk"],
                )
            )
        return [
            Review(each["id"], _author(each), each["body"] or "", each["state"].lower(), comments[each["id"]])
            for each in reviews
            if each["state"] != "PENDING"
        ]

    async def reply(self, number: int, thread: str, body: str) -> None:
        await self._api.call(
            "POST", f"{self._path}/pulls/{number}/comments/{thread}/replies", json={"body": body}
        )

    async def delete_reply(self, number: int, review: int, id: int) -> None:
        await self._api.call("DELETE", f"{self._path}/pulls/comments/{id}")

    async def jobs(self, commit: str) -> list[CiJob]:
        path = f"{self._path}/commits/{commit}"
        statuses = await or_else([], self._api.pages(f"{path}/status", "statuses", polled=True), _UNREADABLE)
        jobs = [CiJob(each["context"], _state(each["state"]), each["description"] or "") for each in statuses]
        if not self._reads_checks:
            return jobs + await or_else([], self._jobs_of_actions(commit), _UNREADABLE)
        for run in await self._api.pages(f"{path}/check-runs", "check_runs", polled=True):
            said = "\n".join(filter(None, (run["output"].get(part) for part in ("title", "summary", "text"))))
            # An Actions job has its check run's id.
            kind = "actions" if (run["app"] or {}).get("slug") == "github-actions" else "check"
            jobs.append(CiJob(run["name"], _state(run["conclusion"]), said[:2000], f"{kind} {run['id']}"))
        return jobs

    async def _jobs_of_actions(self, commit: str) -> list[CiJob]:
        path = f"{self._path}/actions/runs"
        runs = await self._api.pages(path, "workflow_runs", polled=True, head_sha=commit)
        latest = {
            (each["workflow_id"], each["event"]): each["id"]
            for each in sorted(runs, key=lambda run: run["id"])
        }
        return [
            CiJob(job["name"], _state(job["conclusion"]), "", f"actions {job['id']}")
            for id in latest.values()
            for job in await self._api.pages(f"{path}/{id}/jobs", "jobs", polled=True)
        ]

    async def log(self, job: CiJob) -> str:
        kind, _, id = job.handle.partition(" ")
        if kind == "actions":
            return await or_else("", self._api.tail(f"{self._path}/actions/jobs/{id}/logs"), _UNREADABLE)
        notes = await self._api.pages(f"{self._path}/check-runs/{id}/annotations", most=1) if kind else []
        return "\n".join(
            f"{each['path']}:{each['start_line']}: {each['annotation_level']}: {each['message']}"
            for each in notes
        )


def _author(item: dict[str, Any]) -> str:
    return str((item["user"] or {}).get("login", ""))


def _state(word: str | None) -> Literal["pending", "passed", "failed"]:
    """A job that was cancelled, or waits for someone's consent, has shown nothing yet."""
    return "failed" if word in _FAILED else "passed" if word in _PASSED else "pending"


def _pull(row: dict[str, Any]) -> Pull:
    state: Any = "merged" if row["merged_at"] else row["state"]
    return Pull(row["number"], row["html_url"], state, row["title"], row["body"] or "", row["base"]["ref"])
