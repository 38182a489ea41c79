"""A stand-in for the parts of a GitHub Enterprise Server that the bridge uses. See github_contract.py."""

import hashlib
import json
import re
import time
from base64 import urlsafe_b64decode
from collections import Counter
from itertools import count
from urllib.parse import urlencode

from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256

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
        self._numbers, self._ticks, self._ids = count(1), count(1), count(1000)
        self.checks, self.logs, self.shows_checks, self.login, self.app_key = {}, {}, True, "bridge", None
        # Each request that was served, with its status and answer. Injected faults are left out.
        self.exchanges = []

    def served(self, request, answer):
        if isinstance(answer, tuple):
            self.exchanges.append((request, answer[0], json.loads(json.dumps(answer[1]))))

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
            id = max(self.comments, default=0) + 1
            self.comments[id] = {"id": id, "issue": number, "body": body, "user": {"login": by}}
            self.issues[number]["updated"] = self._now()
            return self.comments[id]

    def status(self, number):
        """The bridge's one comment on an issue, or ""."""
        with self.lock:
            own = [each for each in self.comments.values() if each["user"]["login"] == self.login]
        bodies = [each["body"] for each in own if each["issue"] == number]
        assert len(bodies) <= 1
        return "".join(bodies)

    def settled(self, *numbers):
        return not any(self.issues[number]["labels"] for number in numbers)

    def refuse(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        is_sound = self._is_apps(token) if request.route.startswith("installation") else token == TOKEN
        return None if is_sound else (401, {"message": "Bad credentials"})

    def _is_apps(self, jwt):
        header, claims, signature = jwt.split(".")
        self.app_key.verify(_decoded(signature), f"{header}.{claims}".encode(), PKCS1v15(), SHA256())
        algorithm, claims, now = (
            json.loads(_decoded(header))["alg"],
            json.loads(_decoded(claims)),
            time.time(),
        )
        return (algorithm, claims["iss"]) == ("RS256", 42) and claims["iat"] <= now < claims[
            "exp"
        ] <= now + 600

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
        names = {"node_id": "R_1", "name": "app", "default_branch": "main", "owner": {"login": "acme"}}
        return 200, names | {"clone_url": f"{self.url}/acme/app.git", "ssh_url": "git@127.0.0.1:acme/app.git"}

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
            return 200, {"data": {"viewer": {"login": self.login}}}
        if asked := re.findall(r"(\w+): pullRequest\(number: (\d+)\)", request.json["query"]):
            return 200, {
                "data": {"repository": {name: self._state_of(self.pull(number)) for name, number in asked}}
            }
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
        own = (each for each in self.comments.values() if each["issue"] == int(number))
        return self._page(request, list(map(_without_issue, own)))

    @route(rf"POST {REPO}/issues/(\d+)/comments")
    def comment(self, request, number):
        if int(number) not in self.issues:
            return 410, {"message": "This issue was deleted"}
        if self.issues[int(number)].get("locked"):
            return 403, {"message": "Unable to create comment because issue is locked."}
        return 201, _without_issue(self.add_comment(int(number), request.json["body"], self.login))

    @route(rf"PATCH {REPO}/issues/comments/(\d+)")
    def edit_comment(self, request, id):
        comment = self.comments[int(id)]
        if comment["issue"] not in self.issues:
            return NOT_FOUND
        comment["body"] = request.json["body"]
        return 200, _without_issue(comment)

    @route(rf"DELETE {REPO}/issues/comments/(\d+)")
    def delete_comment(self, request, id):
        return (204, None) if self.comments.pop(int(id), None) else NOT_FOUND

    @route(rf"DELETE {REPO}/pulls/comments/(\d+)")
    def delete_line_comment(self, request, id):
        for pull in self.pulls:
            pull["lines"][:] = (each for each in pull["lines"] if each["id"] != int(id))
        return 204, None

    @route(rf"DELETE {REPO}/issues/(\d+)/labels/([^/]+)")
    def unlabel(self, request, number, name):
        labels = self.issues[int(number)]["labels"]
        if name not in labels:
            return NOT_FOUND
        self.edit(int(number), labels=[each for each in labels if each != name])
        return 200, []

    def _row(self, pull):
        url, base = f"{self.url}/acme/app/pull/{pull['number']}", {"ref": pull["base"]}
        same = ("number", "title", "body", "state", "merged_at")
        return {name: pull[name] for name in same} | {"html_url": url, "base": base}

    def pull(self, number):
        return next(each for each in self.pulls if each["number"] == int(number))

    def add_pull(self, **fields):
        with self.lock:
            number = self.new_issue("", label=None)
            usual = {"state": "open", "merged_at": None, "mergeable": "MERGEABLE", "reviews": [], "lines": []}
            self.pulls.append(usual | fields | {"number": number})
            return self.pulls[-1]

    def head(self, pull):
        return (self.bare / "refs/heads" / pull["head"]).read_text().strip()

    def add_review(self, number, state, body="", lines=(), by="maintainer"):
        """`lines` are pairs of a text and the path or the id of the comment that it is on."""
        with self.lock:
            pull, user = self.pull(number), {"login": by}
            pull["reviews"].append(
                {"id": (id := next(self._ids)), "state": state, "body": body, "user": user}
            )
            for text, on in lines:
                place = {"path": on} if isinstance(on, str) else {"path": "", "in_reply_to_id": on}
                comment = {"id": next(self._ids), "pull_request_review_id": id, "body": text, "user": user}
                pull["lines"].append(comment | place | {"line": 1, "diff_hunk": "@@ -0,0 +1 @@\n+fix"})
            self.issues[pull["number"]]["updated"] = self._now()
            return pull["lines"][-1] if lines else None

    def add_check(self, commit, name, conclusion, log="", app="github-actions"):
        with self.lock:
            self.logs[id := next(self._ids)] = log
            run = {"id": id, "name": name, "conclusion": conclusion, "app": {"slug": app}}
            self.checks.setdefault(commit, {})[name] = run | {"output": {"title": None, "summary": None}}

    def _state_of(self, pull):
        head, number = self.head(pull), pull["number"]
        states = Counter(
            (each["conclusion"] or "pending").upper() for each in self.checks.get(head, {}).values()
        )
        counts = [{"state": state, "count": count} for state, count in states.items()]
        contexts = {"checkRunCountsByState": counts, "statusContextCountsByState": []}
        rollup = {"state": min(states), "contexts": contexts} if states and self.shows_checks else None
        return {
            "state": "MERGED" if pull["merged_at"] else pull["state"].upper(),
            "updatedAt": self.issues[number]["updated"],
            "headRefOid": head,
            "mergeable": pull["mergeable"],
            "totalCommentsCount": sum(each["issue"] == number for each in self.comments.values()),
            "baseRef": {"target": {"oid": "0" * 40}},
            "reviews": {"totalCount": len(pull["reviews"])},
            "headRef": {"target": {"statusCheckRollup": rollup}},
        }

    @route(f"GET {REPO}/pulls")
    def list_pulls(self, request):
        head = request.query.get("head")
        found = (each for each in self.pulls if head in (None, f"acme:{each['head']}"))
        return self._page(
            request, [self._row(each) for each in found if each["state"] == request.query["state"]]
        )

    @route(f"POST {REPO}/pulls")
    def open_pull(self, request):
        pull = request.json
        if any(each["head"] == pull["head"] and each["state"] == "open" for each in self.pulls):
            said = f"A pull request already exists for acme:{pull['head']}."
            return 422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": said}]}
        if not git(self.bare, "branch", "--list", pull["head"]):
            return 422, {"message": "Validation Failed", "errors": [{"field": "head", "code": "invalid"}]}
        return 201, self._row(self.add_pull(**pull))

    @route(rf"GET {REPO}/pulls/(\d+)")
    def get_pull(self, request, number):
        return 200, self._row(self.pull(number))

    @route(rf"PATCH {REPO}/pulls/(\d+)")
    def edit_pull(self, request, number):
        self.pull(number).update(request.json)
        return 200, self._row(self.pull(number))

    @route(rf"GET {REPO}/pulls/(\d+)/(reviews|comments)")
    def list_reviews(self, request, number, kind):
        return self._page(request, self.pull(number)["reviews" if kind == "reviews" else "lines"])

    @route(rf"POST {REPO}/pulls/(\d+)/comments/(\d+)/replies")
    def reply(self, request, number, id):
        return 201, self.add_review(
            number, "COMMENTED", lines=[(request.json["body"], int(id))], by=self.login
        )

    @route(rf"GET {REPO}/commits/(\w+)/status")
    def statuses(self, request, commit):
        return 200, {"statuses": []}

    @route(rf"GET {REPO}/commits/(\w+)/check-runs")
    def check_runs(self, request, commit):
        if not self.shows_checks:
            return 403, {"message": "Resource not accessible by personal access token"}
        return 200, {"check_runs": list(self.checks.get(commit, {}).values())}

    @route(rf"GET {REPO}/check-runs/(\d+)/annotations")
    def annotations(self, request, id):
        return 200, [
            {"path": "a.txt", "start_line": 1, "annotation_level": "failure", "message": self.logs[int(id)]}
        ]

    @route(f"GET {REPO}/actions/runs")
    def runs(self, request):
        """Each job is a run of its own, with the job's id."""
        runs = [
            {"id": job["id"], "workflow_id": job["id"], "event": "push"}
            | {"head_sha": commit, "conclusion": job["conclusion"]}
            for commit, jobs in self.checks.items()
            for job in jobs.values()
            if request.query.get("head_sha", commit) == commit
        ]
        return 200, {"workflow_runs": runs}

    @route(rf"GET {REPO}/actions/runs/(\d+)/jobs")
    def jobs(self, request, id):
        found = (job for jobs in self.checks.values() for job in jobs.values() if job["id"] == int(id))
        return 200, {"jobs": [{name: job[name] for name in ("id", "name", "conclusion")} for job in found]}

    @route(rf"GET {REPO}/actions/jobs/(\d+)/logs")
    def log_address(self, request, id):
        return 302, None, {"Location": f"{self.url}/blobs/{id}"}

    @route(r"GET /blobs/(\d+)")
    def log(self, request, id):
        return lambda handler: handler.reply(200, content=self.logs[int(id)].encode())

    @route(f"GET {REPO}/installation")
    def installation(self, request):
        return 200, {"id": 7}

    @route("POST /api/v3/app/installations/7/access_tokens")
    def installation_token(self, request):
        return 201, {"token": TOKEN, "expires_at": "2030-01-01T01:00:00Z"}


def _decoded(part):
    return urlsafe_b64decode(part + "==")


def _without_issue(comment):
    return {name: value for name, value in comment.items() if name != "issue"}
