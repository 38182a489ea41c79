"""A pipeline that pushes to a remote, through a real node and a real git server."""

import json

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from tests.scheduler.pipelines.played import subtask
from tests.support.git_server import HttpsGitServer
from tests.support.repos import git, make_repo
from tests.support.waiting import eventually

PLAN = json.dumps({"subtasks": [subtask(name, executor="team") for name in ("csv", "tsv")]})
TEAM = f"""
    case $(cat) in
        Plan:*) echo '{PLAN}' ;;
        Review:*) echo '{{"comments": "", "verdict": "approve"}}' ;;
        csv*) echo csv > csv.txt ;;
        tsv*) echo tsv > tsv.txt ;;
    esac
"""


async def test_it_pushes_only_once_approved_and_on_top_of_what_others_pushed(tenant, client, tmp_path):
    clone = make_repo(tmp_path / "clone")
    with HttpsGitServer(tmp_path / "https") as server:
        url, hosted = server.host(clone), server.root / "app.git"
        tenant.start_node(
            f'repos = ["{url}"]\n[repositories."{url}"]\nca_file = "{server.ca_file}"\n'
            'token_env = "READ"\npush = { token_env = "PUSH" }\n'
            f'[executors.team]\nkind = "cmd"\nargv = {json.dumps(["sh", "-c", TEAM])}',
            env={"READ": server.read_token, "PUSH": server.push_token},
        )
        spec = PipelineSpec(
            goal="Export",
            executor="team",
            repo=url,
            verify=["ls ?sv.txt"],
            into="main",
            approve_delivery=True,
        )
        id = (await client.call(CreatePipelineRequest(spec=spec))).task.id

        async def shows_what_would_land():
            task = await client.get(id)
            assert not task.failure.code, task.failure
            is_held = task.blocker.kind == tasks.BLOCKER_KIND_APPROVAL
            return is_held and (await client.get(task.blocker.task_ids[0])).result.commit_sha

        await eventually(shows_what_would_land, "the held delivery")
        assert not [path for path, _ in server.requests if "receive-pack" in path]
        git(clone, "commit", "--allow-empty", "--message", "Meanwhile")
        git(clone, "push", hosted, "main")

        await client.approve(id)
        task = await client.wait(id)
        assert task.status == tasks.TASK_STATUS_COMPLETED, task.failure
        assert task.result.commit_sha in git(hosted, "rev-list", "main")
        assert [git(hosted, "show", f"main:{name}.txt") for name in ("csv", "tsv")] == ["csv", "tsv"]
        assert "Meanwhile" in git(hosted, "log", "--format=%s", "main")
        assert git(hosted, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
        assert {token for path, token in server.requests if "receive-pack" in path} <= {"", server.push_token}
