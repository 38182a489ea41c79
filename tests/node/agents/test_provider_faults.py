"""The real CLIs under a policy, behind a proxy that blocks WebSockets, and at a plan's limit."""

import pytest

from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, code_of, create
from tests.support.agents import executor_settings
from tests.support.model_server import say, shell

pytestmark = pytest.mark.usefixtures("provider")


async def test_claude_does_not_work_in_a_mode_that_denies_its_writes(tmp_path, model):
    policy = {"settings": {"permissions": {"disableBypassPermissionsMode": "disable"}}}
    settings = executor_settings("claude", model) | policy
    model.script(shell("touch made"), say("Done."))
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="not bypassPermissions") as caught:
            await create(settings).turn(run, "Go")
    assert code_of(caught.value) == "SETUP_FAILED"

    remedy = ["--permission-mode", "acceptEdits", "--allowedTools=Bash"]
    model.on("case-allowed", shell("touch made"), say("Done."))
    async with attempt(tmp_path) as run:
        await create(settings | {"args": remedy}).turn(run, "case-allowed")
        assert (run.access.cwd / "made").exists()
