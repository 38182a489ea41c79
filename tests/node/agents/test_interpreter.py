from dataclasses import replace

from taskyard_node.agents.agent import Invocation
from taskyard_node.sandbox import Isolation
from tests.node.agents.attempt import Attempt, create
from tests.node.sandbox.support import access_in, script, write
from tests.support.programs import need


async def test_an_agent_starts_with_the_nodes_interpreter_and_its_commands_get_the_repositorys(tmp_path):
    need("bwrap")
    package = tmp_path / "lib/node_modules/agent"
    write(package / "word", "its own")
    program = write(package / "cli", f'#!/usr/bin/env sh\ncat {package}/word; echo " $1"; sh', 0o755)
    access = access_in(tmp_path)
    access = replace(access, first_on_path=[str(script(access.cwd / "bin/sh", "echo the project").parent)])
    agent = create({"kind": "codex", "command": [str(program)]})
    async with (
        Isolation("sandbox", tmp_path / "state").confine(access) as confinement,
        agent.spawn(Attempt(access, confinement, None), Invocation(["start"])) as process,
    ):
        assert await process.stdout.read() == b"its own start\nthe project\n"
