"""The Go client and the TypeScript node, against real services."""

import subprocess
from signal import SIGCONT, SIGSTOP

import pytest

from taskyard import TaskSpec
from taskyard._support.times import duration
from taskyard.v1.task_pb2 import FAILURE_CODE_HANDED_BACK, FAILURE_CODE_TIMEOUT, TASK_STATUS_COMPLETED
from tests.support.waiting import PATIENCE, eventually
from tests.support.yard import Service


@pytest.mark.timeout(600)  # With a cold cache, Go first compiles gRPC.
async def test_the_typescript_node_completes_the_go_clients_task_and_keeps_the_protocol(
    go_client, typescript_node, new_yard
):
    yard = new_yard().start()
    env = {
        "TASKYARD_ADDRESS": yard.address,
        "TASKYARD_TOKEN": yard.token,
        "TASKYARD_NODE_TOKEN": yard.node_token,
    }

    def run(*argv, **more):
        return subprocess.run(argv, env=env | more, capture_output=True, text=True, timeout=PATIENCE)

    node = Service(typescript_node, env, yard.folder / "typescript.log", yard.folder, None).start(wait=False)
    yard.services.append(node)
    done = run(go_client, "-executor", "shout", "grüße\nfrom go")
    assert (done.returncode, done.stdout) == (0, "GRÜSSE\nFROM GO\n"), done.stderr
    assert done.stderr.split()[2:] == [
        f"EVENT_TYPE_{each}" for each in ("CREATED", "PICKED_UP", "PROGRESS", "COMPLETED")
    ]
    for refused in (
        run(go_client, " "),
        run(go_client, "hello", TASKYARD_TOKEN="opr_wrong"),
        run(*typescript_node, TASKYARD_NODE_TOKEN="opr_wrong"),
    ):
        assert refused.returncode == 1 and refused.stderr.count("\n") == 1, refused.stderr

    async with yard.client() as client:

        async def started(seconds, **fields):
            task = await client.submit(
                TaskSpec(executor="shout", prompt="a", payload={"seconds": seconds}, **fields)
            )

            async def has_progress():
                return any([event.HasField("progress") async for event in client.events(task.id)])

            await eventually(has_progress)
            return task.id

        assert [entry.text async for entry in client.logs(done.stderr.split()[1])] == ["Shouted 2 lines"]
        late = await client.wait(await started(600, timeout=duration(1), max_attempts=1), PATIENCE)
        assert late.failure.code == FAILURE_CODE_TIMEOUT

        argv, log = [go_client, "-executor", "absent", "wait"], yard.folder / "go.log"
        watcher = Service(argv, env, log, yard.folder, None).start(wait=False)
        yard.services.append(watcher)
        await eventually(lambda: "CREATED" in watcher.output())
        # Attempts outlast their stream, and a result that had nowhere to go is sent on the next.
        endless, brief = await started(600), await started(1)
        node.signal(SIGSTOP)
        yard.gateway.kill()
        node.signal(SIGCONT)
        yard.gateway.start()
        task = await client.wait(brief, PATIENCE)
        assert (task.status, task.runs, task.result.output) == (TASK_STATUS_COMPLETED, 1, "A")

        # The client's watch has resumed, with no repeat.
        await client.cancel(watcher.output().split()[1])
        assert watcher.process.wait(PATIENCE) == 1
        assert watcher.output().splitlines()[1:-1] == ["EVENT_TYPE_CREATED", "EVENT_TYPE_CANCELLED"]

        # Cancels give their slots back: the node has four.
        for _ in range(4):
            await client.cancel(await started(600))

        assert node.stop() == 0
        task = await client.get(endless)
        assert (task.failure.code, task.attempts, task.runs) == (FAILURE_CODE_HANDED_BACK, 0, 1)
