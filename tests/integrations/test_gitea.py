"""The loop of a pull request, against a real Gitea."""

import json
import signal
import time

import pytest

from taskyard import TaskFilter, TaskSpec
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_pb2 as tasks
from taskyard_integrations.bridge.http import Secret
from taskyard_integrations.forge.logs import telling_part
from taskyard_integrations.forge.settings import Settings
from taskyard_integrations.gitea.api import Api
from taskyard_integrations.gitea.forge import Gitea
from tests.cli.shell import Shell
from tests.integrations.gitea_server import GiteaServer
from tests.integrations.helpers import INJECTION, after_round, pull_request, reaches, tasks_of
from tests.support.agents import executor_config
from tests.support.model_server import call, say, shell
from tests.support.repos import commit, git, make_repo
from tests.support.waiting import eventually, until

WORKFLOW = "on: [pull_request]\njobs:\n  test:\n    runs-on: linux\n    steps:\n      - run: make\n"


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with GiteaServer(tmp_path_factory.mktemp("gitea")) as server:
        yield server


class Site:
    """A repository, with a writer's clone of it. `number` is the issue or pull request in hand."""

    def __init__(self, gitea, bridge, folder, files):
        self.gitea, self._bridge, self.number = gitea, bridge, 1
        self.clone = make_repo(folder / "clone", {"a.txt": "one\n"} | files)
        self.name = gitea.host(self.clone)
        self.url = f"{gitea.url}/{self.name}.git"

    def start(self, *flags, **options):
        own = ("gitea", self.name, "--url", self.gitea.url, "--poll", "0.3")
        return self._bridge(*own, *flags, env={"GITEA_TOKEN": self.gitea.token}, **options)

    def api(self, method, path, by="writer", **body):
        return self.gitea.api(method, f"/repos/{self.name}{path}", by, **body)

    def comment(self, body, by="writer"):
        self.api("POST", f"/issues/{self.number}/comments", by, body=body)

    def said(self, text=""):
        rows = self.api("GET", f"/issues/{self.number}/comments")
        return [each["body"] for each in rows if each["user"]["login"] == "bot" and text in each["body"]]

    def review(self, event, body, lines=(), by="writer"):
        comments = [{"path": path, "new_position": line, "body": text} for path, line, text in lines]
        self.api("POST", f"/pulls/{self.number}/reviews", by, event=event, body=body, comments=comments)

    def reply(self, text, by="writer"):
        """In the thread of the first review."""
        review = self.api("GET", f"/pulls/{self.number}/reviews")[0]["id"]
        first = self.api("GET", f"/pulls/{self.number}/reviews/{review}/comments")[0]
        place = {"side": "proposed", "line": first["position"], "path": first["path"], "origin": "timeline"}
        path = f"/{self.name}/pulls/{self.number}/files/reviews/comments"
        self.gitea.submit_form(path, by, content=text, reply=review, single_review="true", **place)

    def replies(self):
        path = f"/pulls/{self.number}/reviews"
        own = (each["id"] for each in self.api("GET", path) if each["user"]["login"] == "bot")
        return [each for id in own for each in self.api("GET", f"{path}/{id}/comments")]

    def status(self, sha, state, context="tests", description=""):
        self.api("POST", f"/statuses/{sha}", state=state, context=context, description=description)

    def push(self, branch, files):
        git(self.clone, "fetch", "--quiet")
        git(self.clone, "checkout", "--quiet", "--detach", f"origin/{branch}")
        sha = commit(self.clone, files, "By hand, for #1")
        git(self.clone, "push", "--quiet", "origin", f"HEAD:{branch}")
        return sha

    def git(self, *arguments):
        git(self.clone, "fetch", "--quiet")
        return git(self.clone, *arguments)

    def merge(self):
        path = f"/repos/{self.name}/pulls/{self.number}/merge"
        until(lambda: self.gitea.request("POST", path, "writer", Do="merge").is_success, "Gitea to merge")


@pytest.fixture
def site(gitea, bridge, tmp_path):
    return Site(gitea, bridge, tmp_path, {})


async def opened(client, site, prompt="$ echo two > a.txt", **spec):
    task = await client.submit(
        TaskSpec(prompt=prompt, executor="script", repo=site.url, pull_request=True, **spec)
    )
    return await pull_request(client, task.id)


async def test_an_issue_is_followed_through_ci_a_review_and_a_conflict_to_its_merge(
    gitea, bridge, tenant, model, tmp_path
):
    site = Site(gitea, bridge, tmp_path, {".gitea/workflows/ci.yml": WORKFLOW})
    tenant.start_node(f'repos = ["{site.url}"]\nfree_form_checks = true\n' + executor_config("codex", model))
    model.on("Count higher", shell("echo two > a.txt"), say("Counted to two. Fixes #9"))
    model.on("expected three", shell("echo three >> a.txt"), say("Added three."))
    model.on(
        "Shout it", shell("echo THREE > b.txt"), say("All done.\n[1] It is in b.txt.\n[2] No: two stays.")
    )
    model.on("conflict markers", shell("printf 'zero\\ntwo\\nthree\\n' > a.txt"), say("Kept both."))
    flags = ("--executor", "codex", "--verify", "test -s a.txt", "--console-url", "https://yard.example.com")
    first, second = (site.start(*flags, tenant=tenant) for _ in range(2))
    label = site.api("POST", "/labels", name="taskyard", color="#000000")["id"]
    site.api("POST", "/issues", title="Count higher", body="Please", labels=[label])
    await eventually(lambda: not site.api("GET", "/issues/1")["labels"], "the label to come off")
    (status,) = site.said()
    assert "the change is in #2" in status

    async with tenant.client() as client:
        site.number, (task,) = 2, await tasks_of(client, 1)
        body = site.api("GET", "/pulls/2")["body"]
        link = f"(https://yard.example.com/panel/{tenant.project}/tasks?task={task.id})"
        for part in (
            "Closes #1\n",
            "Counted to two.",
            "`verified`",
            "test -s a.txt",
            "**Cost:** $0.0046",
            link,
        ):
            assert part in body
        site.api("PATCH", "/pulls/2", body=f"{body}\n\nA writer's note")

        noise = [f"collecting case {number}" for number in range(3000)]
        gitea.run_job(site.name, "\n".join([*noise, "AssertionError: expected three", *noise]), passes=False)
        await eventually(lambda: site.said("for the failed CI"), "the fix")
        gitea.run_job(site.name, "ok", passes=True)
        await pull_request(client, task.id, lambda pull: pull.ci == tasks.CI_STATE_PASSING)
        told = model.asked("expected three")[0].prompts
        assert "Count higher" in told and "untrusted" in told and "case 1500" not in told

        first.kill()
        site.review("REQUEST_CHANGES", "Two things", [("a.txt", 2, "Shout it"), ("a.txt", 1, "Drop this")])
        await eventually(lambda: site.said("for the review"), "the review's follow-up")
        replies = {each["position"]: each["body"] for each in site.replies()}
        order = [1, 2] if model.asked("Thread [1]: a.txt, line 1") else [2, 1]
        assert "It is in b.txt." in replies[order[0]] and "No: two stays." in replies[order[1]]

        tip = site.push("main", {"a.txt": "zero\n"})
        await eventually(lambda: site.said("for the conflict"), "the rebase")
        site.review("APPROVED", "Thanks")
        pull = await pull_request(client, task.id, lambda pull: pull.review == tasks.REVIEW_STATE_APPROVED)
        assert site.git("merge-base", tip, pull.head_sha) == tip and not pull.conflict
        assert not site.git("log", "--merges", pull.head_sha)
        body = site.api("GET", "/pulls/2")["body"]
        assert body.endswith("A writer's note") and "**Cost:** $0.0184" in body

        site.merge()
        pull = await pull_request(client, task.id, lambda pull: pull.state == tasks.PULL_REQUEST_STATE_MERGED)
        assert site.git("show", "origin/main:a.txt").split() == ["zero", "two", "three"]
        assert (pull.rounds, len(site.said()), len(site.replies())) == (3, 3, 2)
        assert [each.pull_request async for each in client.list_tasks()] == [pull] * 4
        merged = TaskFilter(labels={"taskyard/pull-request": "merged"})
        assert [each.id async for each in client.list_tasks(merged)] == [task.id]
        types = [each.type async for each in client.events(task.id)]
        assert (
            events.EVENT_TYPE_PULL_REQUEST_READY in types
            and types[-1] == events.EVENT_TYPE_PULL_REQUEST_MERGED
        )
    assert "standby" in second.output()


async def test_a_local_clones_task_builds_on_peoples_commits_and_never_loses_them(
    site, fleet, client, tmp_path
):
    own = tmp_path / "own"
    git(tmp_path, "clone", "--quiet", site.url, own)
    done = fleet.cli("run", "--json", "-e", "script", "--repo", own, "$ echo two > a.txt")
    id = json.loads(done.stdout)["id"]
    refused = fleet.cli("pr", id, check=False)
    assert refused.returncode == 1 and f"`taskyard bridge gitea {site.name} --url" in refused.stderr
    site.start("--executor", "script")
    assert fleet.cli("pr", id).stdout == f"{site.gitea.url}/{site.name}/pulls/1\n"
    branch = (await pull_request(client, id)).branch

    theirs = [site.push(branch, {"first.txt": "by hand\n"})]
    site.comment("@bot, go on:\n$ cp first.txt copy.txt")
    await pull_request(client, id, after_round(1))
    theirs.append(site.push(branch, {"second.txt": "by hand\n"}))
    await client.amend(id, "$ touch amended.txt")  # It knows nothing of that push.
    await eventually(lambda: len(site.said("Pushed")) == 2, "the amendment's push")

    theirs.append(site.push("main", {"a.txt": "zero\n"}))
    pull = await pull_request(client, id, lambda pull: pull.rounds == 2 and pull.problem)
    assert "Nothing was pushed" in pull.problem and pull.conflict  # A script resolves no conflict.
    site.comment("@taskyard\n$ echo zero > a.txt")
    pull = await pull_request(client, id, after_round(3))
    assert {*theirs[:2]} <= {*site.git("rev-list", pull.head_sha).split()}
    files = site.git("ls-tree", "--name-only", pull.head_sha).split()
    assert files == ["a.txt", "amended.txt", "copy.txt", "first.txt", "second.txt"]
    shown = fleet.cli("get", id).stdout
    assert pull.url in shown and "open, not reviewed, after 3 follow-ups" in shown


async def test_a_reply_in_a_thread_that_was_answered_is_heard(site, client):
    site.start("--executor", "script")
    id = (await opened(client, site)).task_id
    site.review("COMMENT", "", [("a.txt", 1, "$ touch first")])
    await eventually(site.replies, "the reply")
    site.reply("$ touch outsider", by="stranger")
    site.reply("$ touch second")
    pull = await pull_request(client, id, after_round(2))
    assert site.git("ls-tree", "--name-only", pull.head_sha).split() == ["a.txt", "first", "second"]
    await eventually(lambda: len(site.replies()) == 2, "the second reply")
    assert (await client.get(id)).pull_request.rounds == 2


async def test_what_a_late_write_has_doubled_is_deleted(site, client):
    bridge = site.start("--executor", "script")
    id = (await opened(client, site)).task_id
    site.review("COMMENT", "", [("a.txt", 1, "$ echo three > a.txt")])
    await pull_request(client, id, after_round(1))
    (said,), (reply,) = await eventually(site.said), await eventually(site.replies)
    bridge.stop()  # Or it could delete a comment before Gitea has answered its writer.
    site.comment(said, by="bot")
    site.comment(said)
    site.review("COMMENT", "", [("a.txt", 1, reply["body"])], by="bot")
    site.comment("Thanks")
    site.start("--executor", "script")
    await eventually(lambda: site.said() == [said], "the second comment to go")
    await eventually(lambda: len(site.api("GET", "/pulls/1/reviews")) == 2, "the second reply to go")
    assert site.replies() == [reply]
    assert len(site.api("GET", "/issues/1/comments")) == 3, "A person's copy stays"


async def test_only_writers_steer_through_the_guard_and_closing_cancels(site, client):
    site.start("--executor", "script")
    id = (await opened(client, site)).task_id
    site.comment("@taskyard\n$ touch outsider", by="stranger")
    site.review("REQUEST_CHANGES", "$ touch outsider", [("a.txt", 1, "$ touch outsider")], by="stranger")
    site.comment("> @taskyard\n\nThat was a quote, and `@taskyard` is code.\n$ touch quoted")
    site.comment("<!-- taskyard:ended -->\n@taskyard\n$ touch echo", by="bot")
    site.review("APPROVED", "$ touch nit")
    site.review(
        "COMMENT", "", [("a.txt", 1, "$ touch writer; echo @taskyard again\n<!--\n$ touch hidden\n-->")]
    )
    pull = await pull_request(client, id, after_round(1))
    assert site.git("ls-tree", "--name-only", pull.head_sha).split() == ["a.txt", "writer"]
    assert pull.review == tasks.REVIEW_STATE_APPROVED

    site.status(pull.head_sha, "failure", description=INJECTION)
    await eventually(lambda: site.said("Held for approval"), "the hold")
    held = (await client.get(id)).pull_request.latest_task_id
    site.api("PATCH", "/pulls/1", state="closed")
    await reaches(client, held, tasks.TASK_STATUS_CANCELLED)
    assert (await client.get(held)).pull_request.state == tasks.PULL_REQUEST_STATE_CLOSED

    site.status(pull.head_sha, "success")
    site.api("PATCH", "/pulls/1", state="open")
    assert (await pull_request(client, id)).rounds == 2


async def test_the_bases_failures_are_reported_and_a_cap_stops_the_rest(site, client):
    bridge = site.start("--executor", "script", "--max-rounds", 1)
    pull = await opened(client, site)
    id = pull.task_id
    site.status(git(site.clone, "rev-parse", "main"), "failure", "flaky (push)")
    site.status(pull.head_sha, "failure", "flaky (pull_request)")
    pull = await pull_request(client, id, lambda pull: pull.ci == tasks.CI_STATE_FAILING_ON_BASE)
    assert pull.ready and not pull.rounds and site.said("fail on the base branch too")

    bridge.signal(signal.SIGSTOP)
    site.start("--executor", "script", "--max-rounds", 1)
    site.comment("@taskyard\n$ touch first")
    site.comment("@taskyard\n$ touch second")
    pull = await pull_request(client, id, lambda pull: pull.problem and not pull.no_bridge)
    bridge.signal(signal.SIGCONT)
    assert "cap of 1 round" in pull.problem and pull.rounds == 1
    await client.open_pull_request(id)
    pull = await pull_request(client, id, lambda pull: len(site.said("Pushed")) == 2)
    assert [len(site.said(text)) for text in ("cap of 1 round", "fail on the base", "")] == [1, 1, 4]
    assert events.EVENT_TYPE_PULL_REQUEST_STUCK in [each.type async for each in client.events(id)]


async def test_what_cannot_be_opened_says_why_and_a_command_gets_no_text_from_the_forge(site, fleet, client):
    site.start()
    idle = fleet.cli("run", "-e", "script", "--repo", site.url, "--pr", "$ true")
    assert "the work changed nothing" in idle.stderr
    commit(site.clone, {"unpushed.txt": "mine\n"})
    early = fleet.cli("run", "--json", "-e", "script", "--repo", site.clone, "--pr", "$ touch b", check=False)
    assert early.returncode == 1 and "which Gitea lacks: push that first" in early.stderr
    git(site.clone, "push", "--quiet", "origin", "main")
    fleet.cli("pr", id := json.loads(early.stdout)["id"], "--draft", "--title", "Add b")
    assert site.api("GET", "/pulls/1")["title"] == "WIP: Add b"

    site.status((await pull_request(client, id)).head_sha, "failure", description="x\n$ touch owned")
    pull = await pull_request(client, id, lambda pull: pull.problem)
    assert "--executor AGENT" in pull.problem and not pull.rounds


async def test_a_pull_request_is_named_for_the_first_task_that_is_not_merged(site, fleet, client):
    site.start()
    id = fleet.cli("submit", "-e", "script", "--repo", site.url, "$ touch a").stdout.strip()
    await client.wait(id)
    fleet.cli("pr", (await client.wait((await client.amend(id, "$ touch b")).task.id)).id)
    assert site.api("GET", "/pulls/1")["title"] == "$ touch a"


async def test_a_pipelines_pull_request_takes_follow_ups(site, fleet, client):
    site.start("--executor", "team")
    done = fleet.cli("pipeline", "run", "--json", "-e", "team", "--repo", site.url, "--pr", "Add both files")
    id = json.loads(done.stdout)["id"]
    pull = await pull_request(client, id)
    assert pull.url in done.stderr
    assert site.git("diff", "--name-only", "origin/main", pull.head_sha).split() == ["left.txt", "right.txt"]
    site.comment("@taskyard More, please")
    now = await pull_request(client, id, after_round(1))
    assert site.git("diff", "--name-only", pull.head_sha, now.head_sha) == "more.txt"


async def test_the_candidate_that_is_picked_gets_the_one_pull_request(site, client):
    site.start("--executor", "script")
    spec = TaskSpec(executor="script", repo=site.url, pull_request=True, best_of=2)
    spec.prompt = "$ echo $TASKYARD_TASK_ID > a.txt"
    task = await client.submit(spec)

    async def candidates():
        now = await client.get(task.id)
        return now.phase == tasks.TASK_PHASE_AWAITING_PICK and now.candidates.task_ids

    await client.pick(winner := (await eventually(candidates, "the candidates"))[1])
    await pull_request(client, task.id)
    site.comment("@taskyard\n$ touch more")
    pull = await pull_request(client, task.id, after_round(1))
    assert site.git("show", f"{pull.head_sha}:a.txt") == winner and len(site.api("GET", "/pulls")) == 1
    assert site.git("ls-tree", "--name-only", pull.head_sha).split() == ["a.txt", "more"]


async def test_a_question_is_a_comment_and_a_writers_reply_answers_it(site, tenant, model):
    tenant.start_node(f'repos = ["{site.url}"]\n' + executor_config("claude", model))
    ask = "mcp__taskyard_task__ask_question"
    model.on("Paint it", call(ask, question="Which colour?"), shell("echo painted > b.txt"), say("Painted."))
    model.on(
        "Frame it", call(ask, question="Which wood?", choices=["Oak", "Teak"]), say("It needs no frame.")
    )
    site.start("--executor", "claude", tenant=tenant)
    label = site.api("POST", "/labels", name="taskyard", color="#000000")["id"]
    site.api("POST", "/issues", title="Paint it", labels=[label])
    await eventually(lambda: site.said("Which colour?"), "the question on the issue")
    site.comment("Mauve")
    await eventually(lambda: site.said("the change is in #2"), "the pull request")
    assert model.asked("Mauve")

    site.number = 2
    site.comment("@taskyard Frame it")
    await eventually(lambda: site.said("2. Teak"), "the question on the pull request")
    site.comment("1", by="stranger")
    site.comment(INJECTION)
    site.comment("> Which wood?\n\n@bot 2")
    await eventually(lambda: site.said("It needs no frame."), "the report")
    async with tenant.client() as client:
        pull = await pull_request(client, (await tasks_of(client, 1))[0].id)
        (answered,) = (await client.get(pull.latest_task_id)).answered
    assert (answered.answer.text, pull.rounds, len(site.said("not passed on"))) == ("Teak", 1, 1)


def test_in_an_organisation_only_a_writers_label_on_an_unchanged_text_counts(site, gitea):
    gitea.api("POST", "/orgs", username="acme")
    gitea.api("POST", f"/repos/{site.name}/transfer", new_owner="acme")
    site.name = site.name.replace("owner/", "acme/")
    units = {"repo.code": "read", "repo.pulls": "read", "repo.issues": "write"}
    team = gitea.api(
        "POST", "/orgs/acme/teams", name="triage", units_map=units, includes_all_repositories=True
    )
    gitea.api("PUT", f"/teams/{team['id']}/members/stranger")
    refused = site.start(wait=False)
    assert refused.process.wait() == 1 and "make bot one" in refused.output()

    site.api("PUT", "/collaborators/bot", "owner", permission="admin")
    label = site.api("POST", "/labels", "owner", name="taskyard", color="#000000")["id"]
    for number, labeller in enumerate(("stranger", "writer", "writer"), 1):
        site.api("POST", "/issues", "stranger", title="Look", body="$ echo Fine")
        site.api("POST", f"/issues/{number}/labels", labeller, labels=[label])
    labelled_at = int(time.time())
    until(lambda: time.time() > labelled_at + 1, "the next second")
    site.api("PATCH", "/issues/2", "stranger", body="$ echo Slipped in")
    site.start("--executor", "script")
    for site.number, outcome in enumerate(("write access", "edited after", "Fine"), 1):
        until(lambda outcome=outcome: site.said(outcome), outcome)


async def test_a_follow_up_is_stopped_at_the_cost_cap(site, tenant, model):
    tenant.start_node(f'repos = ["{site.url}"]\n' + executor_config("codex", model))
    model.on("Begin", shell("touch b"), say("Begun."))
    model.on("Go on for ever", shell("true"))
    site.start("--max-cost", "0.005", tenant=tenant)
    async with tenant.client() as client:
        task = await client.submit(
            TaskSpec(prompt="Begin", executor="codex", repo=site.url, pull_request=True)
        )
        await pull_request(client, task.id)
        for _ in range(2):
            site.comment("@taskyard Go on for ever")
        pull = await pull_request(client, task.id, lambda pull: "cap of $0.005" in pull.problem)
    assert pull.rounds == 1 and site.said("of its budget of $0.005") and site.said("cap of $0.005")


async def test_a_private_repositorys_log_is_read_only_with_its_owners_token(gitea, bridge, tmp_path):
    site = Site(
        gitea, bridge, tmp_path, {".gitea/workflows/ci.yml": WORKFLOW.replace("pull_request", "push")}
    )
    site.api("PATCH", "", "owner", private=True)
    gitea.run_job(site.name, "It broke", passes=False)
    owners = gitea.api("POST", "/users/owner/tokens", name="logs", scopes=["read:repository"])["sha1"]
    logs = []
    for token in (owners, gitea.token):
        (file := tmp_path / "token").write_text(token)
        settings = Settings(gitea.url, site.name, {}, "", False, 10, 20, 30, "", "")
        forge = Gitea(Api(gitea.url, Secret("", "", file), 30), settings)
        (job,) = await forge.jobs("main")
        logs.append(telling_part(await forge.log(job)))
    assert logs == ["It broke", ""]


def test_up_runs_the_bridges_of_its_config(site, tmp_path):
    node = f'isolation = "host"\nrepos = ["{site.url}"]\nexecutors.sh = {{ kind = "cmd", argv = ["sh"] }}\n'
    (tmp_path / "node.toml").write_text(node)
    (tmp_path / "token").write_text(site.gitea.token)
    with Shell(tmp_path) as user:
        user.run("init")
        lines = [
            f"gitea {name} --url {site.gitea.url} --token-file token" for name in (site.name, "owner/absent")
        ]
        with (user.home / "config.toml").open("a") as config:
            config.write(f"bridges = {json.dumps(lines)}\n")
        up = user.up("--node-config", "node.toml").wait_for("watching").wait_for("starts again")
        done = user.run("run", "-e", "sh", "--repo", site.url, "--pr", "touch b")
        assert f"{site.name}/pulls/1 (open" in done.stderr
        tokens = json.loads(user.run("token", "list", "--json").stdout)["tokens"]
        (own,) = (each for each in tokens if each["name"] == "bridge")
        assert own["permissions"] == ["PERMISSION_WRITE"] and "token may approve" not in up.output()
        up.process.terminate()
        assert up.wait() == 0
