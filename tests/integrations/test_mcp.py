"""`taskyard mcp` as the official client and Claude Code use it."""

import json
import re
import subprocess
import sys

from mcp import Client, StdioServerParameters

from taskyard.v1.pipeline_service_pb2 import GetPipelineRequest
from taskyard_integrations.mcp_server.answers import PAGE_CHARACTERS
from tests.integrations.helpers import INJECTION
from tests.support.agents import API_KEY
from tests.support.model_server import call, say
from tests.support.programs import need
from tests.support.repos import make_repo
from tests.support.waiting import PATIENCE

TOOLS = (
    "status get wait list explain logs diff compare submit run_pipeline amend answer "
    "open_pull_request pick cancel"
)


def launch(fleet):
    arguments = ["-m", "taskyard_cli", "mcp", "--project", fleet.project]
    return {"command": sys.executable, "args": arguments, "env": fleet.yard.env}


async def test_the_official_client_uses_the_tools(fleet, client, tmp_path):
    repo = make_repo(tmp_path / "repo")
    async with Client(StdioServerParameters(**launch(fleet), cwd=repo)) as mcp:

        async def use(tool, **arguments):
            answer = await mcp.call_tool(tool, arguments)
            assert not answer.is_error, answer.content
            return answer.structured_content

        async def refusal(tool, **arguments):
            answer = await mcp.call_tool(tool, arguments)
            assert answer.is_error
            return answer.content[0].text

        async def whole(tool, text_of, task_id):
            pages = [await use(tool, task_id=task_id)]
            while "next_offset" in pages[-1]:
                pages.append(await use(tool, task_id=task_id, offset=pages[-1]["next_offset"]))
            assert len(pages) > 1 and all(len(text_of(page)) <= PAGE_CHARACTERS for page in pages)
            return "".join(map(text_of, pages))

        tools = {tool.name: tool for tool in (await mcp.list_tools()).tools}
        assert list(tools) == TOOLS.split()
        assert [tools[name].annotations.read_only_hint for name in ("diff", "submit")] == [True, False]
        assert (await use("status"))["executors"] == ["echo", "script", "team"]

        work = {"executor": "script", "repo": ".", "verify": ["test -s n.txt"], "key": "mcp-numbers"}
        id = (await use("submit", prompt="$ seq 20000 | tee n.txt", **work))["id"]
        assert (await use("submit", prompt="Again", **work))["id"] == id
        done = await use("wait", task_id=id[:8], timeout_seconds=PATIENCE)
        assert (done["status"], done["result"]["files_changed"]) == ("TASK_STATUS_COMPLETED", ["n.txt"])
        numbers = "".join(f"{number}\n" for number in range(1, 20001))
        assert await whole("get", lambda page: page["result"]["output"], id) == numbers
        await client.download(done["result"]["patch_artifact_id"], tmp_path / "patch")
        assert await whole("diff", lambda page: page["patch"], id) == (tmp_path / "patch").read_text()
        page, printed = {"cursor": "", "more": True}, ""
        while page["more"]:
            page = await use("logs", task_id=id, cursor=page["cursor"])
            printed += "".join(entry["text"] for entry in page["entries"] if entry["kind"] == "stdout")
        assert printed == numbers

        long = (await use("submit", prompt="$ seq 50000 | sed s/$/é/", executor="script"))["id"]
        assert (await use("wait", task_id=long, timeout_seconds=PATIENCE))["result"]["output_artifact_id"]
        lines = (await whole("get", lambda page: page["result"]["output"], long)).splitlines()
        assert lines == [f"{number}é" for number in range(1, 50001)]

        pipeline = (await use("run_pipeline", goal="Add both files", executor="team", repo="."))["id"]
        done = await use("wait", task_id=pipeline, timeout_seconds=PATIENCE)
        assert done["result"]["files_changed"] == ["left.txt", "right.txt"]

        landing = await use("run_pipeline", goal="Add", executor="team", repo=".", into="new", create=True)
        assert (await client.call(GetPipelineRequest(id=landing["id"]))).pipeline.spec.create
        await use("cancel", task_id=landing["id"])

        held = (await use("submit", prompt=INJECTION, executor="echo"))["id"]
        waiting = await use("wait", task_id=held, timeout_seconds=0.05)
        assert waiting["blocker"]["kind"] == "BLOCKER_KIND_APPROVAL"
        assert "approve" in (await use("explain", task_id=held))["blockers"][0]["remedy"]
        listed = await use("list", limit=1)
        assert ([row["id"] for row in listed["tasks"]], listed["more"]) == ([held], True)
        listed = (await use("list", phase="awaiting_approval"))["tasks"]
        assert listed[0]["id"] == held and {row["phase"] for row in listed} == {
            "TASK_PHASE_AWAITING_APPROVAL"
        }
        assert (await use("amend", task_id=held, text="Be brief"))["delivery"] == "AMEND_DELIVERY_AT_START"
        assert "A person must" in await refusal("amend", task_id=held, text=INJECTION)
        assert "no commit" in await refusal("diff", task_id=held)
        assert (await use("cancel", task_id=held))["status"] == "TASK_STATUS_CANCELLED"
        assert "empty" in await refusal("submit", prompt=" ", executor="echo")


async def test_claude_code_hands_work_to_the_fleet(fleet, model, tmp_path):
    def wait(request):
        return call("mcp__taskyard__wait", task_id=re.findall(r'"id": ?"([0-9a-f-]{36})"', request.text)[-1])

    def relay(request):
        return say(re.findall(r"The fleet says \d+", request.text)[-1])

    submit = call("mcp__taskyard__submit", executor="script", prompt="$ echo The fleet says $((6 * 7))")
    model.script(submit, wait, relay)
    env = {"PATH": fleet.yard.env["PATH"], "HOME": str(tmp_path), "DISABLE_AUTOUPDATER": "1"}
    env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": API_KEY, "MCP_TIMEOUT": "90000"}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "MCP_CONNECTION_NONBLOCKING": "0"}
    servers = json.dumps({"mcpServers": {"taskyard": launch(fleet) | {"alwaysLoad": True}}})
    options = [f"--mcp-config={servers}", "--strict-mcp-config", "--allowedTools=mcp__taskyard"]
    done = subprocess.run(
        [need("claude"), "--print", *options],
        input="Delegate the sum",
        env=env,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert done.stdout.strip() == "The fleet says 42", done.stderr
