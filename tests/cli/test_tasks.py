"""Submitting, following and acting on tasks."""

import csv
import io
import json
import re
import subprocess

import pytest

from taskyard import Artifact, Task, TaskSpec, TaskyardError
from taskyard_cli.output import views
from taskyard_cli.tasks.downloads import safe_path
from tests.cli.shell import Shell, only_line
from tests.support.repos import make_repo, write_files


def test_run_changes_a_repository_and_keeps_results_apart_from_progress(member, repos):
    repo = make_repo(repos / "app")
    write_files(repo, {"draft.txt": "not committed"})
    script = 'echo fixed > README.md; echo working >&2; echo done; echo report > "$TASKYARD_ARTIFACTS/r.txt"'
    done = member.run("run", "-e", "sh", "--repo", repo, "--verify", "fixed", script)
    assert done.stdout == "done\n"
    for expected in ("uncommitted changes", "working", "1 file changed (+1 -1), 1 check passed"):
        assert expected in done.stderr
    task_id = re.search(r"taskyard diff (\w+)", done.stderr)[1]

    assert re.search(r"Check +fixed: passed", member.run("get", task_id).stdout)
    assert "working\n" in member.run("logs", task_id).stdout
    events = json.loads(member.run("events", "--json", task_id).stdout)["events"]
    assert events[-1]["type"] == "EVENT_TYPE_COMPLETED"
    member.run("artifacts", task_id, "r.txt", "--download", "out")
    assert (member.folder / "out/r.txt").read_text() == "report\n"
    assert "--force" in only_line(member.run("artifacts", task_id, "--download", "out", status=1))
    assert "Started the follow-up" in member.run("amend", task_id, "true").stdout


@pytest.mark.parametrize(
    "name", ["../x", "/x", "a/../../x", ".git/hooks/pre-commit", "a/.GIT/config", "link/x"]
)
def test_an_artifact_is_never_saved_outside_its_folder(tmp_path, name):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    with pytest.raises(TaskyardError, match=r"not a safe name|is a link"):
        safe_path(Artifact(name=name), tmp_path, force=True)


def test_every_task_flag_reaches_the_spec(shell):
    (shell.folder / "schema.json").write_text('{"type": "object"}')
    flags = """--executor a --repo https://git.example/r --ref v1 --verify x --verify y --verify-rounds 2
        --needs gpu,linux --after 1 --priority -3 --approval-reason why --max-attempts 5 --backoff linear
        --timeout 1h30m --budget 5usd,200k --key k --label a=b=c --name n --payload {"n":1} --node w
        --output-schema @schema.json --fallback b --concurrency-key c --start-at 2030-01-31T09:00Z --follows 2
        --automatic --participant p --task-type t --reference-type r --reference-id i
        --network open --no-questions --answer-timeout 1h --model m --model b=n --effort high"""
    spec = json.loads(shell.run("submit", "--dry-run", *flags.split(), "Do it").stdout)
    unset = {name for name in TaskSpec.DESCRIPTOR.fields_by_name if not spec.get(name)}
    # These need a local repository or exclude some of the rest, and have tests of their own.
    elsewhere = {"attachments", "best_of", "candidate_executors", "pull_request", "uncommitted"}
    assert unset - elsewhere == {"git", "rebase", "source", "step", "trace_parent"}
    assert shell.run("submit", "--dry-run", "-e", "a", "Go").stdout == '{"prompt":"Go","executor":"a"}\n'
    assert (spec["timeout"], spec["budget"]) == ("5400s", {"tokens": "200000", "cost_usd": 5})
    assert (spec["needs"], spec["labels"], spec["priority"]) == (["gpu", "linux"], {"a": "b=c"}, -3)


def test_json_stays_json_in_an_ascii_locale(shell):
    (shell.folder / "plan.yaml").write_text("prompt: Grüße", encoding="utf-8")
    shell.env["PYTHONIOENCODING"] = "ascii"
    assert json.loads(shell.run("submit", "--dry-run", "-f", "plan.yaml").stdout) == {"prompt": "Grüße"}


def test_run_names_the_blocker_and_ctrl_c_leaves_the_task(member):
    run = member.start("run", "--executor", "ecko", "Hello", terminal=True).wait_for("Did you mean 'echo'?")
    run.type("\x03")
    assert run.wait() == 130
    task_id = re.search(r"carries on.*taskyard cancel (\w+)", run.output(), re.DOTALL)[1]
    assert re.search("Waiting +No online node has the executor 'ecko'", member.run("explain", task_id).stdout)
    assert "has not finished after 1ms" in member.run("wait", task_id, "--timeout", "1ms", status=1).stderr
    assert "Added to the prompt" in member.run("amend", task_id, "More").stdout
    member.run("cancel", task_id, "--reason", "misspelt")
    waited = json.loads(member.run("wait", "--json", task_id, status=1).stdout)
    assert (waited["status"], waited["attempts"]) == ("TASK_STATUS_CANCELLED", 0)


def test_several_tasks_are_acted_on_in_one_command_whatever_one_of_them_refuses(member):
    (member.folder / "held.jsonl").write_text('{"prompt": "hi"}\n' * 40)
    ids = member.run("submit", "-f", "held.jsonl", "-e", "echo", "--approval").stdout.split()
    assert member.run("cancel", *ids[:2]).stdout == f"Cancelled {ids[0][:8]}.\nCancelled {ids[1][:8]}.\n"
    approved = member.run("approve", "--json", *ids[1:-1], status=1)
    assert [json.loads(line)["id"] for line in approved.stdout.splitlines()] == ids[2:-1]
    assert f"{ids[1][:8]} is not waiting for approval" in approved.stderr
    assert [line.split()[1] for line in member.run("wait", *ids[2:-1]).stdout.splitlines()] == [
        id[:8] for id in ids[2:-1]
    ]
    late = member.run("wait", ids[2], ids[-1], ids[3], "--timeout", "2s", status=1)
    assert f"Task {ids[-1]} has not finished" in late.stderr


def test_filters_choose_the_tasks_to_act_on(member):
    (member.folder / "held.jsonl").write_text('{"prompt": "hi"}\n' * 3)
    submit = ["submit", "-f", "held.jsonl", "-e", "echo", "--approval"]
    ids, others = (member.run(*submit, "--label", f"team={team}").stdout.split() for team in "ab")
    assert "--all" in member.run("cancel", status=2).stderr
    assert member.run("reject", "--label", "team=a").stdout == "Rejected 3 tasks.\n"
    retried = member.run("retry", ids[0], others[0], status=1)
    assert retried.stdout == f"Requeued {ids[0][:8]}.\n" and f"{others[0][:8]} is pending" in retried.stderr
    member.run("cancel", "--all")
    assert json.loads(member.run("list", "--status", "pending", "--json").stdout)["tasks"] == []


def test_a_failed_checks_output_keeps_its_lines(tenant):
    tenant.start_node('[executors.sh]\nkind = "cmd"\nargv = ["true"]\n')
    failed = tenant.cli("run", "-e", "sh", "--max-attempts", 1, "--verify", "seq 2; false", "Go", check=False)
    id = re.search(r"Task (\w{8}) failed", failed.stderr)[1]
    for shown in (failed.stderr, tenant.cli("get", id).stdout):
        assert re.search(r"\(verify_failed\)\n +1\n +2\n", shown), shown


def test_a_batch_runs_in_order_through_approval_failure_and_requeue(member):
    flag = member.folder / "flag"
    (member.folder / "plan.csv").write_text(
        f"name,prompt,after,approval\nsecond,echo two,first,\nfirst,cat {flag},,yes\nthird,true,,yes\n"
    )
    flags = ["--executor", "sh", "--max-attempts", 1, "--label", "plan=a"]
    second, first, third = member.run("submit", "-f", "plan.csv", *flags).stdout.split()
    listed = member.run("list", "--label", "plan=a", "--awaiting-approval").stdout
    assert (
        re.search(rf"{first[:8]} +awaiting_approval +sh .* first: cat", listed) and second[:8] not in listed
    )

    member.run("assign", first, "worker")
    member.run("reject", third, "--reason", "not needed")
    member.run("approve", first)
    assert "dependency_failed" in member.run("wait", second, status=1).stderr
    dead = member.run("deadletter", "--label", "plan=a").stdout
    assert first[:8] in dead and second[:8] not in dead

    flag.write_text("one")
    requeued = member.run("deadletter", "requeue", "--all", "--label", "plan=a").stdout
    assert requeued == f"Requeued {first[:8]} and revived 1 dependent.\n"
    assert member.run("wait", first, second).stdout.count("completed") == 2

    exported = member.run("export", "--format", "csv", "--label", "plan=a", "--status", "completed").stdout
    rows = csv.DictReader(io.StringIO(exported.removeprefix("\ufeff")))
    assert {row["id"]: row["result.output"].strip() for row in rows} == {first: "one", second: "two"}
    retried = json.loads(member.run("retry", third, "--budget", "2usd", "--json").stdout)
    assert retried == {"task_ids": [third], "revived": 0, "refused": [], "next_page_token": ""}


def test_a_tasks_text_stays_text_and_fits_a_terminal(member):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b[bold]x[/]\u202e" + "漢字" * 60
    run = member.start("run", "-e", "echo", "--label", "kind=hostile", hostile, terminal=True)
    assert run.wait() == 0
    task_id = re.search(r"Task (\w{8})", run.output())[1]
    jobs = [
        member.start(*words, terminal=True)
        for words in (["get", task_id], ["list", "--label", "kind=hostile"])
    ]
    for job in [run, *jobs]:
        assert job.wait() == 0
        shown = re.sub(r"\x1b\[\d+m", "", job.output())
        assert r"\x1b]0;title\x07\x1b[2J\x9b[bold]x[/]" in shown
        assert not re.search("[\x1b\x07\x9b\u202e]", shown)
    assert max(len(line) + len(re.findall("[漢字]", line)) for line in shown.splitlines()) <= 80


async def test_a_large_prompt_comes_from_stdin_and_a_closed_pipe_is_quiet(team, member):
    prompt = "line\n" * (2**20 // 5 + 1)
    task_id = team.cli("submit", "-e", "echo", "-", input=prompt).stdout.strip()
    async with team.client() as client:
        assert (await client.wait(task_id)).spec.prompt == prompt
    pipe = subprocess.PIPE
    with subprocess.Popen([*member.command, "export"], env=member.env, stdout=pipe, stderr=pipe) as export:
        export.stdout.read(1)
        export.stdout.close()
        assert export.stderr.read() == b""


def test_list_imports_nothing_heavy(member):
    member.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.rpartition("|")[2].strip() for line in member.run("list").stderr.splitlines()}
    assert "grpc" in imported
    assert not imported & {"pydantic", "rich.console", "structlog", "yaml"}


def test_a_command_says_why_it_waits_for_a_scheduler(new_yard, tmp_path):
    yard = new_yard().start()
    yard.scheduler.stop()
    with Shell(tmp_path, {"TASKYARD_HOME": str(yard.home)}) as shell:
        status = shell.start("status").wait_for("finds no leading scheduler")
        yard.scheduler.start()
        assert status.wait() == 0 and status.output().count("Still trying") == 1


def test_an_outcome_offers_only_what_the_task_has():
    done = {"id": "a" * 36, "status": "TASK_STATUS_COMPLETED"}
    (outside,) = views.outcome(Task(result={"files_changed": ["a.rs"], "commit_sha": "abc"}, **done))
    assert outside.endswith("1 file changed.")
    (landed,) = views.outcome(
        Task(spec={"step": {"stage": "STAGE_DELIVER"}}, result={"commit_sha": "abc"}, **done)
    )
    assert "no files changed" not in landed


def test_a_reason_for_approval_holds_a_task_of_a_file_too(member):
    text = "- {prompt: a, approval_reason: It deploys}\n- {prompt: b, approval_reason: Moot, approval: no}\n"
    (member.folder / "plan.yaml").write_text(text)
    held, free = member.run("submit", "-f", "plan.yaml", "-e", "echo").stdout.split()
    member.run("wait", free)
    assert "It needs approval: It deploys" in member.run("explain", held).stdout
    member.run("reject", held)


def test_a_private_file_stays_private_when_it_is_replaced(member):
    task_id = member.run("submit", "-e", "sh", 'echo new > "$TASKYARD_ARTIFACTS/r.txt"').stdout.strip()
    member.run("wait", task_id)
    files = [member.folder / "r.txt", member.folder / "tasks.csv"]
    for file in files:
        file.touch(0o600)
    member.run("artifacts", task_id, "r.txt", "--download", ".", "--force")
    member.run("export", "-o", "tasks.csv")
    assert all(file.read_bytes() and file.stat().st_mode & 0o777 == 0o600 for file in files)
