"""A pipeline with a model for each role, an attachment and uncommitted edits."""

from tests.scheduler.pipelines.played import subtask
from tests.support.agents import executor_config
from tests.support.model_server import say, shell
from tests.support.repos import git, make_repo, write_files


def test_each_role_has_its_model_and_the_edits_land_with_the_outcome(tenant, model, tmp_path):
    repo = make_repo(tmp_path / "repo", {"a.txt": "old\n"})
    write_files(tmp_path, {"repo/a.txt": "mine\n", "colour.txt": "teal\n"})
    tenant.start_node(f'repos = ["{repo}"]\n' + executor_config("codex", model, models=["*"]))
    model.on("Split the goal into subtasks", say({"subtasks": [subtask("paint")]}))
    model.on("Your subtask\nDo paint", shell("cat $TASKYARD_ATTACHMENTS/colour.txt >> a.txt"), say("Done."))
    model.on("The subtask\nDo paint", say({"comments": "Fine", "verdict": "approve"}))
    choices = ("--model", "usual", "--model", "planner=deep", "--effort", "reviewer=high")
    inputs = ("--uncommitted", "--attach", "../colour.txt", "--into", "main")
    tenant.cli("pipeline", "run", "-e", "codex", *choices, *inputs, "Paint", cwd=repo)
    asked = [
        (each.body["model"], (each.body.get("reasoning") or {}).get("effort")) for each in model.requests
    ]
    assert asked == [("deep", None), ("usual", None), ("usual", None), ("usual", "high")]
    assert ((repo / "a.txt").read_text(), git(repo, "status", "--short")) == ("mine\nteal\n", "")
