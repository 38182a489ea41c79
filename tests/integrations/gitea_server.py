"""A real Gitea on loopback, and the people and the CI runner that use it."""

import base64
import os
import subprocess
from itertools import count

import httpx

from tests.support.programs import need
from tests.support.repos import git
from tests.support.waiting import PATIENCE, until
from tests.support.yard import free_port

PASSWORD = "correct-horse-battery"
_CONFIG = """
RUN_USER =
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$20
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"""


class GiteaServer:
    """`owner` administers it. `bot` and `writer` may write to each repository, and `stranger` only read."""

    def __init__(self, folder):
        self.folder, self.port, self._repos = folder, free_port(), count()
        self.url = f"http://127.0.0.1:{self.port}"
        self._http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)

    def __enter__(self):
        (self.folder / "app.ini").write_text(_CONFIG.format(port=self.port))
        command = [need("gitea"), "--work-path", self.folder, "--config", self.folder / "app.ini"]
        options = {"env": {"PATH": os.environ["PATH"], "HOME": str(self.folder)}, "cwd": self.folder}
        admin = ["--admin", "--username=owner", f"--password={PASSWORD}", "--email=owner@example.com"]
        for step in (["migrate"], ["admin", "user", "create", *admin, "--must-change-password=false"]):
            done = subprocess.run([*command, *step], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
        with (self.folder / "gitea.log").open("w") as log:
            self._process = subprocess.Popen([*command, "web"], stdout=log, stderr=log, **options)
        until(self._is_up, "Gitea to start")
        for name in ("bot", "writer", "stranger"):
            user = {"username": name, "email": f"{name}@example.com", "password": PASSWORD}
            self.api("POST", "/admin/users", **user, must_change_password=False)
        scopes = ["write:repository", "write:issue", "read:user"]  # Those that the how-to asks for.
        self.token = self.api("POST", "/users/bot/tokens", by="bot", name="bridge", scopes=scopes)["sha1"]
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()
        self._http.close()

    def _is_up(self):
        assert self._process.poll() is None, (self.folder / "gitea.log").read_text()
        try:
            return self._http.get("/api/v1/version").is_success
        except httpx.TransportError:
            return False

    def request(self, method, path, by="owner", **body):
        return self._http.request(method, f"/api/v1{path}", auth=(by, PASSWORD), json=body or None)

    def api(self, method, path, by="owner", **body):
        response = self.request(method, path, by, **body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def submit_form(self, path, /, by, **fields):
        """As a browser does, for what the API lacks."""
        with httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False) as browser:
            for page, form in (("/user/login", {"user_name": by, "password": PASSWORD}), (path, fields)):
                browser.get("/user/login", follow_redirects=True)
                response = browser.post(page, data=form | {"_csrf": browser.cookies.get("_csrf", "")})
                assert not response.is_error, response.text

    def host(self, source):
        """A new repository with this one's `main`, which gets it as its origin."""
        name = self.api("POST", "/user/repos", name=f"app{next(self._repos)}", default_branch="main")[
            "full_name"
        ]
        for login, permission in {"bot": "write", "writer": "write", "stranger": "read"}.items():
            self.api("PUT", f"/repos/{name}/collaborators/{login}", permission=permission)
        login = base64.b64encode(f"writer:{PASSWORD}".encode()).decode()
        git(source, "config", "http.extraHeader", f"Authorization: Basic {login}")
        git(source, "remote", "add", "origin", f"{self.url}/{name}.git")
        git(source, "push", "--quiet", "origin", "main")
        until(lambda: self.request("GET", f"/repos/{name}/branches/main").is_success, "the push to be seen")
        return name

    def run_job(self, name, log, passes):
        """Play an Actions runner for the repository's next job."""
        token = self.api("POST", f"/repos/{name}/actions/runners/registration-token")["token"]
        headers = {}

        def call(method, **body):
            path = f"/api/actions/runner.v1.RunnerService/{method}"
            response = self._http.post(path, json=body, headers=headers)
            assert response.is_success, response.text
            return response.json()

        runner = call("Register", name="runner", token=token, labels=["linux"])["runner"]
        headers |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        id = until(lambda: call("FetchTask").get("task"), "a job")["id"]
        rows = [{"time": "2030-01-01T00:00:00Z", "content": line} for line in log.splitlines()]
        call("UpdateLog", taskId=id, index=0, rows=rows, noMore=True)
        result = "RESULT_SUCCESS" if passes else "RESULT_FAILURE"
        call("UpdateTask", state={"id": id, "result": result, "stoppedAt": "2030-01-01T00:00:01Z"})
