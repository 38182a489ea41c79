import pytest

from tests.scheduler.pipelines.played import Played, agent


@pytest.fixture
async def played(sim):
    """A simulation with one roomy node that has two agents, a command and the merge queue's executor."""
    executors = [agent("codex"), agent("claude"), "deploy", "taskyard/land"]
    offer = {"repos": ["/repo"], "capabilities": ["gpu"], "free_form_checks": True, "features": ["landing"]}
    return Played(sim, await sim.add_node("n", slots=500, executors=executors, **offer))
