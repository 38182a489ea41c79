"""The everyday controls as MCP tools."""

from mcp import Client, StdioServerParameters

from tests.integrations.test_mcp import launch
from tests.support.repos import make_repo, write_files


async def test_candidates_start_from_edits_and_files_and_one_is_picked(tenant, tmp_path):
    repo = make_repo(tmp_path / "repo")
    write_files(tmp_path, {"repo/README.md": "mine\n", "notes.txt": "attached\n"})
    tenant.start_node(f'repos = ["{repo}"]\n[executors.sh]\nkind = "cmd"\nargv = ["/bin/sh"]\n')
    async with Client(StdioServerParameters(**launch(tenant), cwd=repo)) as mcp:

        async def use(tool, **arguments):
            answer = await mcp.call_tool(tool, arguments)
            assert not answer.is_error, answer.content
            return answer.structured_content

        controls = {"uncommitted": True, "attach": ["../notes.txt"], "best_of": 2}
        prompt = "cat README.md $TASKYARD_ATTACHMENTS/notes.txt"
        id = (await use("submit", prompt=prompt, executor="sh", repo=".", **controls))["id"]
        assert (await use("wait", task_id=id, timeout_seconds=3600))["phase"] == "TASK_PHASE_AWAITING_PICK"
        _, second = (await use("compare", task_id=id))["candidates"]
        picked = await use("pick", task_id=second["id"])
        assert (picked["id"], picked["result"]["output"]) == (id, "mine\nattached\n")
