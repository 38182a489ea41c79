"""A stand-in for the parts of a GitHub Enterprise Server that the bridge uses."""

import hashlib
import json
from itertools import count
from urllib.parse import urlencode

from tests.integrations.stand_in import StandIn, route
from tests.support.git_server import HttpsGitServer
from tests.support.repos import git

TOKEN = HttpsGitServer.push_token
REPO = "/api/v3/repos/acme/app"
PERMISSIONS = {"maintainer": "write", "triager": "read"}
NOT_FOUND = 404, {"message": "Not Found"}


class GitHubServer(StandIn):
    def __init__(self, bare=None):
        """`bare` is the git folder whose branches pull requests may name."""
        super().__init__()
        self.bare, self.issues, self.comments, self.pulls = bare, {}, {}, []
        self.flags = ["github", "acme/app", "--url", self.url, "--write-pause", "1ms"]
        self._numbers, self._ticks = count(1), count(1)

    def _now(self):
        minutes, second = divmod(next(self._ticks), 60)
        return f"2030-01-01T{minutes // 60:02}:{minutes % 60:02}:{second:02}Z"

    def new_issue(self, body, title="Fix it", label="taskyard", by="maintainer"):
        with self.lock:
            number = next(self._numbers)
            self.issues[number] = {"number": number, "title": title, "body": body, "state": "open"}
            self.issues[number] |= {"labels": [], "events": [], "edited": None, "updated": self._now()}
            if label:
                self.label(number, label, by)
        return number

    def label(self, number, name="taskyard", by="maintainer"):
        with self.lock:
            issue, now = self.issues[number], self._now()
            actor = {"__typename": "Bot" if by.endswith("[bot]") else "User", "login": by}
            event = {"id": f"LE_{number}_{now}", "createdAt": now, "label": {"name": name}, "actor": actor}
            issue["events"].append({"__typename": "LabeledEvent", **event})
            issue.update(labels=list({*issue["labels"], name}), updated=now)

    def edit(self, number, **fields):
        with self.lock:
            issue, now = self.issues[number], self._now()
            if "title" in fields:
                issue["events"].append({"__typename": "RenamedTitleEvent", "createdAt": now})
            issue.update(fields, updated=now, edited=now if "body" in fields else issue["edited"])

    def add_comment(self, number, body, by):
        with self.lock:
            id = len(self.comments) + 1
            self.comments[id] = {"id": id, "issue": number, "body": body, "user": {"login": by}}
            self.issues[number]["updated"] = self._now()
            return self.comments[id]

    def status(self, number):
        """The bridge's one comment on an issue, or ""."""
        with self.lock:
            own = [each for each in self.comments.values() if each["user"]["login"] == "bridge"]
        bodies = [each["body"] for each in own if each["issue"] == number]
        assert len(bodies) <= 1
        return "".join(bodies)

    def settled(self, *numbers):
        return not any(self.issues[number]["labels"] for number in numbers)

    def refuse(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}
        return None

    def _page(self, request, rows):
        page, size = int(request.query.get("page", 1)), min(int(request.query.get("per_page", 30)), 100)
        items = rows[(page - 1) * size : page * size]
        headers = {"ETag": f'W/"{hashlib.sha256(json.dumps(items).encode()).hexdigest()}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return 304, None, headers
        if len(rows) > page * size:
            following = urlencode(request.query | {"page": page + 1})
            headers["Link"] = f'<{self.url}{request.path}?{following}>; rel="next"'
        return 200, items, headers

    @route(f"GET {REPO}")
    def repository(self, request):
        return 200, {"node_id": "R_1", "default_branch": "main", "owner": {"login": "acme"}}

    @route(f"GET {REPO}/branches/main")
    def branch(self, request):
        return 200, {"name": "main"}

    @route(f"GET {REPO}/collaborators/([^/]+)/permission")
    def permission(self, request, login):
        return (200, {"permission": PERMISSIONS[login]}) if login in PERMISSIONS else NOT_FOUND

    @route(f"GET {REPO}/issues")
    def list_issues(self, request):
        rows = [
            {"node_id": f"I_{number}", "number": number, "updated_at": issue["updated"]}
            | ({"pull_request": {}} if issue.get("is_pull") else {})
            for number, issue in self.issues.items()
            if issue["state"] == request.query["state"] and request.query["labels"] in issue["labels"]
        ]
        return self._page(request, rows)

    @route("POST /api/graphql")
    def graphql(self, request):
        if "viewer" in request.json["query"]:
            return 200, {"data": {"viewer": {"login": "bridge"}}}
        issues = [self.issues.get(int(id.removeprefix("I_"))) for id in request.json["variables"]["ids"]]
        nodes = [
            issue
            and {name: issue[name] for name in ("number", "title", "body")}
            | {"state": issue["state"].upper(), "lastEditedAt": issue["edited"], "repository": {"id": "R_1"}}
            | {"labels": {"nodes": [{"name": name} for name in issue["labels"]]}}
            | {"timelineItems": {"nodes": issue["events"][-100:]}}
            for issue in issues
        ]
        errors = {"errors": [{"type": "NOT_FOUND", "message": "Could not resolve to a node"}]}
        return 200, {"data": {"nodes": nodes}} | (errors if None in nodes else {})

    @route(rf"GET {REPO}/issues/(\d+)/comments")
    def list_comments(self, request, number):
        if int(number) not in self.issues:
            return 410, {"message": "This issue was deleted"}
        return self._page(request, [each for each in self.comments.values() if each["issue"] == int(number)])

    @route(rf"POST {REPO}/issues/(\d+)/comments")
    def comment(self, request, number):
        if int(number) not in self.issues:
            return 410, {"message": "This issue was deleted"}
        return 201, self.add_comment(int(number), request.json["body"], "bridge")

    @route(rf"PATCH {REPO}/issues/comments/(\d+)")
    def edit_comment(self, request, id):
        comment = self.comments[int(id)]
        if comment["issue"] not in self.issues:
            return NOT_FOUND
        comment["body"] = request.json["body"]
        return 200, comment

    @route(rf"DELETE {REPO}/issues/(\d+)/labels/([^/]+)")
    def unlabel(self, request, number, name):
        labels = self.issues[int(number)]["labels"]
        if name not in labels:
            return NOT_FOUND
        self.edit(int(number), labels=[each for each in labels if each != name])
        return 200, []

    @route(f"GET {REPO}/pulls")
    def list_pulls(self, request):
        return self._page(
            request, [each for each in self.pulls if f"acme:{each['head']}" == request.query["head"]]
        )

    @route(f"POST {REPO}/pulls")
    def open_pull(self, request):
        pull = request.json
        if any(each["head"] == pull["head"] for each in self.pulls):
            return 422, {"errors": [{"message": f"A pull request already exists for acme:{pull['head']}."}]}
        if not git(self.bare, "branch", "--list", pull["head"]):
            return 422, {"errors": [{"field": "head", "code": "invalid"}]}
        self.pulls.append(pull | {"number": next(self._numbers)})
        return 201, self.pulls[-1]
