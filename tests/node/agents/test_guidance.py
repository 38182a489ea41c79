"""A project's instructions and skills, from the command line to each kind of agent."""

import json
import re

import httpx
import pytest

from taskyard import Skill, TaskSpec, TaskyardError
from taskyard.v1.log_pb2 import LOG_KIND_NOTICE
from tests.support.agents import executor_config, toml
from tests.support.model_server import say, shell
from tests.support.repos import make_repo, write_files

SKILL = {
    "SKILL.md": "---\nname: stamp\ndescription: Use it: to stamp\n---\nRun the stamping script.\n",
    "bin/stamp.sh": "#!/bin/sh\necho stamped > stamp.txt\n",
    ".env": "KEY=private",
}


async def test_every_kind_of_agent_gets_them_and_no_commit_does(tenant, client, model, tmp_path):
    repo, folder = make_repo(tmp_path / "repo"), tmp_path / "folder"
    write_files(folder, SKILL)
    (folder / "bin/stamp.sh").chmod(0o755)
    assert "Left out .env" in tenant.cli("skill", "add", folder).stderr
    tenant.cli("instructions", "set", "-", input="Answer as a pirate would.\n")
    assert "Use it: to stamp" in tenant.cli("skill", "list").stdout
    kinds = ("codex", "acp", "openai")
    tenant.start_node(
        f"repos = {toml([str(repo)])}\n" + "".join(executor_config(each, model) for each in kinds)
    )

    def run_the_script(request):
        told = re.search(r"(/\S+/stamp)/SKILL.md: Use it", request.prompts)
        return shell(f"{told[1] if told else '$CODEX_HOME/skills/stamp'}/bin/stamp.sh")

    for kind in kinds:
        model.requests.clear()
        model.script(*[run_the_script] * (kind != "openai"), say("Arr."))
        task = await client.submit(TaskSpec(executor=kind, repo=str(repo), prompt="Stamp it"))
        task = await client.wait(task.id)
        assert task.result.output == "Arr.", task.failure
        assert model.requests[0].text.count("Answer as a pirate would.") == 1
        assert list(task.result.files_changed) == ([] if kind == "openai" else ["stamp.txt"])
        notices = [entry.text async for entry in client.logs(task.id) if entry.kind == LOG_KIND_NOTICE]
        assert "Loaded from the project: instructions 26 characters; skill stamp" in notices
    assert model.asked("Run the stamping script.")

    tenant.cli("skill", "delete", "stamp")
    await client.set_instructions("Answer as a judge would.")
    model.requests.clear()
    await client.wait((await client.submit(TaskSpec(executor="openai", prompt="Again"))).id)
    assert model.asked("as a judge") and not model.asked("pirate") and not model.asked("stamping")


async def test_rest_stores_and_gives_them(tenant):
    options = {
        "headers": {"authorization": f"Bearer {tenant.yard.token}"},
        "params": {"project": tenant.project},
    }
    async with httpx.AsyncClient(
        base_url=f"http://{tenant.yard.http_address}/api", trust_env=False, **options
    ) as http:
        skill = {"name": "notes", "description": "Take notes", "files": [{"path": "a", "data": "AP8="}]}
        (await http.post("/guidance/skills", json=skill)).raise_for_status()
        (await http.put("/guidance/instructions", json={"instructions": "Be brief"})).raise_for_status()
        guidance = (await http.get("/guidance")).json()
        assert (guidance["instructions"], guidance["skills"][0]["files"][0]["data"]) == ("Be brief", "AP8=")
        assert [(await http.delete("/guidance/skills/notes")).status_code for _ in range(2)] == [200, 404]
    assert json.loads(tenant.cli("instructions", "show", "--json").stdout) == {"instructions": "Be brief"}


@pytest.mark.parametrize(
    "paths", [["../a"], ["/a"], ["a//b"], ["SKILL.md"], ["a", "A"], ["a", "a/b"], [".git/x"]]
)
async def test_a_skills_files_stay_in_its_folder(client, paths):
    with pytest.raises(TaskyardError, match=r"path|twice"):
        await client.set_skill(Skill(name="a", description="A", files=[{"path": each} for each in paths]))
