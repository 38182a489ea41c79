"""An agent is not started in a repository whose files it would run as plugins or hooks."""

import pytest

from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, create
from tests.support.repos import write_files


@pytest.mark.parametrize("kind", ["opencode", "acp"])
@pytest.mark.parametrize(
    "files",
    [
        {".opencode/plugins/x.js": ""},
        {"opencode.jsonc": '{"plugin" /* why */: ["./x.js"]}'},
        {".opencode/opencode.json": '{"\\u0070lugins": ["./x.js"]}'},
    ],
)
async def test_opencode_is_not_started_where_it_would_run_a_repositorys_plugins(tmp_path, kind, files):
    async with attempt(tmp_path) as run:
        write_files(run.access.cwd, files)
        settings = {
            "kind": kind,
            "command": ["no-such-opencode"],
            "model": "a/m",
            "repository_plugins": False,
        }
        with pytest.raises(AttemptFailed, match="repository_plugins"):
            await create(settings).turn(run, "Go")
        with pytest.raises(AttemptFailed, match="was not found"):
            await create(settings | {"repository_plugins": True}).turn(run, "Go")


@pytest.mark.parametrize(
    ("command", "file", "outcome"),
    [
        (["no-such-gemini", "--acp"], ".gemini/settings.json", "repository_plugins"),
        (["no-such-npx", "@agentclientprotocol/claude-agent-acp"], ".mcp.json", "repository_plugins"),
        (["no-such-copilot", "--acp"], ".github/hooks/start.json", "repository_plugins"),
        (["no-such-wrapper"], ".cursor/hooks.json", "repository_plugins"),
        (["no-such-gemini", "--acp"], ".claude/settings.json", "was not found"),
    ],
)
async def test_an_acp_agent_is_not_started_among_its_own_hooks(tmp_path, command, file, outcome):
    async with attempt(tmp_path) as run:
        write_files(run.access.cwd, {file: "{}"})
        with pytest.raises(AttemptFailed, match=outcome):
            await create({"kind": "acp", "command": command}).turn(run, "Go")
