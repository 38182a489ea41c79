"""An ACP agent that cannot load its session is told again what a tool answered."""

import json
import sys

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from tests.support.programs import ROOT
from tests.support.waiting import eventually

# The chaos runs' agent, with a first turn that asks and a second that says what it was told.
TURN = """
def turn(prompt, server):
    if "These checks failed" not in prompt:
        ask(server, "Which colour")
        return "Noted."
    write("done", "")
    return prompt


main()
"""


async def test_a_new_session_gets_the_answers_that_the_old_one_had(tenant, client):
    program = (ROOT / "tests/chaos/agent.py").read_text().removesuffix("main()\n") + TURN
    argv = json.dumps([sys.executable, "-I", "-S", "-c", program])
    tenant.start_node(
        f'isolation = "host"\nfree_form_checks = true\n[executors.agent]\nkind = "acp"\ncommand = {argv}\n'
    )
    task = await client.submit(TaskSpec(executor="agent", prompt="Paint it", verify=["test -f done"]))

    async def asked():
        return (await client.get(task.id)).question.text

    await eventually(asked)
    tenant.cli("answer", task.id, "Vermilion")
    task = await client.wait(task.id)
    assert task.status == TASK_STATUS_COMPLETED, task.failure
    assert task.result.output.count("Answer: Vermilion") == task.result.output.count("Paint it") == 1
