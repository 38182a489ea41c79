"""Real agent CLIs on two nodes, through the real command line. Only the model is scripted."""

import asyncio
import json
import threading

import pytest

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, GetPipelineRequest
from tests.scheduler.pipelines.played import subtask
from tests.support.agents import COST_PER_CALL, executor_config
from tests.support.model_server import fail, say, shell
from tests.support.repos import git, make_repo
from tests.support.waiting import PATIENCE, eventually

APPROVAL = say({"comments": "Fine", "verdict": "approve"})
CHECK = "! grep -rq '^<<<<<<<' --exclude-dir=.git . && test -s formats.txt"


class Gate:
    """A step of the model's script that waits to be let through."""

    def __init__(self, step):
        self.step, self.reached, self.opened = step, threading.Event(), threading.Event()

    def __call__(self, request):
        self.reached.set()
        self.opened.wait(PATIENCE * 3)
        return self.step


def script(model):
    """Three subtasks, one conflict, and a rejected review of each kind. Gives a gate in each stage."""
    plan = [subtask("csv"), subtask("tsv", executor="claude"), subtask("docs", "csv")]
    gates = [
        Gate(say({"subtasks": plan})),
        Gate(shell("echo csv > formats.txt")),
        Gate(say({"comments": "Say that it quotes", "verdict": "request_changes"})),
        Gate(shell("printf 'csv quoted\\ntsv\\n' > formats.txt")),
    ]
    model.on("Split the goal into subtasks", shell("echo planner > planner.txt"), gates[0])
    model.on("Your subtask\nDo csv", gates[1], say("Added CSV."))
    model.on("changes to your work\nSay that it quotes", shell("echo csv quoted > formats.txt"), say("Said."))
    model.on("Your subtask\nDo tsv", shell("echo tsv > formats.txt"), say("Added TSV."))
    model.on("Your subtask\nDo docs", shell("cp formats.txt docs.md"), say("Documented."))
    model.on("The subtask\nDo csv", gates[2], APPROVAL)
    model.on("The subtask\nDo tsv", shell("echo reviewer > reviewer.txt"), APPROVAL)
    model.on("The subtask\nDo docs", APPROVAL)
    model.on("left conflict markers", gates[3], say("Kept both."))
    model.on(
        "Review: the merge", say({"comments": "Read it once more", "verdict": "request_changes"}), APPROVAL
    )
    model.on("changes to your work\nRead it once more", say("It is right."))
    return gates


async def test_a_goal_becomes_a_checked_commit_though_the_scheduler_dies_in_each_stage(
    new_yard, model, tmp_path
):
    repo = make_repo(tmp_path / "repo", {"formats.txt": "none\n"})
    git(repo, "branch", "release")
    yard, gates = new_yard().start(), script(model)
    for kind in ("codex", "claude"):
        yard.start_node(f'repos = ["{repo}"]\n' + executor_config(kind, model))
    flags = [
        "--executor",
        "codex",
        "--repo",
        ".",
        "--verify",
        CHECK,
        "--into",
        "release",
        "--approve-delivery",
    ]
    id = yard.cli("pipeline", "run", "-d", *flags, "Add exports", cwd=repo).stdout.strip()

    async with yard.client() as client:

        async def get():
            pipeline = (await client.call(GetPipelineRequest(id=id))).pipeline
            assert not pipeline.task.failure.code, pipeline.task.failure
            return pipeline

        async def reached(gate):
            return gate.reached.is_set() or not await get()

        async def held_delivery():
            blocker = (await get()).task.blocker
            return blocker.kind == tasks.BLOCKER_KIND_APPROVAL and blocker.task_ids[0]

        for gate in gates:
            await eventually(lambda gate=gate: reached(gate), "the next stage")
            yard.scheduler.kill()
            gate.opened.set()
            await asyncio.to_thread(yard.scheduler.start)
        await client.approve(await eventually(held_delivery, "the delivery"))
        yard.scheduler.kill()
        await asyncio.to_thread(yard.scheduler.start)
        followed = await asyncio.to_thread(yard.cli, "pipeline", "watch", id)
        pipeline = await get()
        task = pipeline.task
        # A kill may fall between an assignment's commit and its sending.
        unsent = [each.task_id async for each in client.events() if "never reached" in each.message]

    build_on = ["submit", "--executor", "codex", "--repo", repo, "--follows"]
    for each in (id, pipeline.steps[-1].task_id):
        assert "use --after" in yard.cli(*build_on, each, "More", check=False).stderr
    assert followed.stdout.strip() == task.result.commit_sha == git(repo, "rev-parse", "release")
    assert "changes: Say that it quotes" in followed.stderr and "landed on release" in followed.stderr
    assert git(repo, "show", "release:formats.txt") == "csv quoted\ntsv"
    assert git(repo, "show", "release:docs.md") == "csv quoted"
    assert git(repo, "ls-tree", "--name-only", "release").split() == ["docs.md", "formats.txt"]
    assert task.result.files_changed == ["docs.md", "formats.txt"]
    assert task.result.receipt.commit_sha == task.result.commit_sha

    # One plan, four pieces of work with their reviews, two merges with theirs, and a delivery: each ran once.
    runs = [(each.status, each.runs - unsent.count(each.task_id)) for each in pipeline.steps]
    assert runs == [(tasks.TASK_STATUS_COMPLETED, 1)] * 14
    executors = {(each.step.stage, each.step.subtask): each.executor for each in pipeline.steps}
    assert (executors[tasks.STAGE_REVIEW, "csv"], executors[tasks.STAGE_REVIEW, "tsv"]) == ("claude", "codex")
    assert len({each.node_id for each in pipeline.steps}) == 2
    second_review = model.asked("What the last review asked for")[0].text
    assert "-none\n+csv quoted" in second_review and "exited with 0" in second_review
    assert "conflicted in:\n- 'formats.txt'" in model.asked("Review: the merge")[0].text
    assert "+csv quoted\n+tsv" in model.asked("Review: the merge")[-1].text
    assert "changes to the merge" in followed.stderr
    costs = [each.usage.cost_usd for each in pipeline.costs]
    assert min(costs[:4]) >= COST_PER_CALL * 0.99 and abs(sum(costs) - task.usage.cost_usd) < 1e-9

    said = yard.cli("pipeline", "conversation", id[:8]).stdout
    assert (
        said.index("Split the goal")
        < said.index("Added CSV.")
        < said.index("Said.")
        < said.index("Kept both.")
    )
    yard.cli("pipeline", "artifacts", id[:8], "--download", tmp_path / "files")
    index = json.loads((tmp_path / "files/artifacts.json").read_text())["artifacts"]
    patch = next(each["artifact"] for each in reversed(index) if each["artifact"]["name"] == "changes.patch")
    assert "+tsv" in (tmp_path / "files" / patch["task_id"][:8] / "changes.patch").read_text()


async def test_texts_are_merged_by_the_model_and_nothing_stands_in_for_it(tenant, model):
    tenant.start_node(executor_config("openai", model))
    plan = json.dumps({"subtasks": [subtask(name, executor="openai") for name in ("pros", "cons")]})
    too_many = {"subtasks": [subtask(str(number), executor="openai") for number in range(201)]}
    quotation = 'I would not write {"comments": "", "verdict": "approve"} about this.'
    model.on("Split the goal", say(too_many))
    model.on("does not satisfy output_schema", say(f"Here is my plan: {plan} I hope that it helps!"))
    model.on("Your subtask\nDo pros", say("It is quick. " * 1000 + "And cheap."))
    model.on("Your subtask\nDo cons", say("It is loud."))
    model.on("The subtask\nDo pros", APPROVAL)
    model.on("The subtask\nDo cons", say(quotation))
    model.on("The verdict is not one JSON object", APPROVAL)
    model.on("Combine the subtasks' results", say("Quick, cheap and \x1b[1mloud."))
    run = ["pipeline", "run", "--executor", "openai"]
    assert tenant.cli(*run, "Judge the tram").stdout == "Quick, cheap and \x1b[1mloud.\n"
    assert model.asked("The verdict is not one JSON object")
    assert all(each in model.asked("Combine the subtasks")[0].text for each in ("And cheap.", "It is loud."))

    model.on("Split the goal", fail(400))
    failed = tenant.cli(*run, "--max-attempts", "1", "--json", "Judge the bus", check=False)
    assert failed.returncode == 1 and "HTTP 400" in failed.stderr
    assert json.loads(failed.stdout)["manifest"] == {"version": 0, "subtasks": []}


@pytest.mark.both_stores
async def test_a_silent_step_is_restarted_a_bounded_number_of_times(tenant):
    tenant.start_node('[executors.mute]\nkind = "cmd"\nargv = ["sleep", "1000"]')
    flags = ["--executor", "mute", "--stall-timeout", "0.5s", "--max-attempts", "2", "--json"]
    pipeline = json.loads(tenant.cli("pipeline", "run", *flags, "Say something", check=False).stdout)
    assert pipeline["task"]["failure"]["code"] == "FAILURE_CODE_STALLED"
    assert [each["runs"] for each in pipeline["steps"]] == [2]


async def test_a_missing_branch_fails_the_pipeline_before_its_planner_runs(tenant, client, tmp_path):
    repo = make_repo(tmp_path / "repo")
    tenant.start_node(f'repos = ["{repo}"]\n[executors.planner]\nkind = "cmd"\nargv = ["false"]')
    spec = {"goal": "Tidy up", "executor": "planner", "repo": str(repo), "into": "relaese"}
    task = await client.wait((await client.call(CreatePipelineRequest(spec=spec))).task.id)
    assert task.failure.code == tasks.FAILURE_CODE_INVALID_TASK
    assert "no branch 'relaese'" in task.failure.message
