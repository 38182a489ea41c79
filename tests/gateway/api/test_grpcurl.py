"""The commands of docs/how-to/grpc.md, run as they stand."""

import os
import re
import subprocess

from tests.support.programs import ROOT, need


def test_the_cookbook(new_yard):
    tools = [os.path.dirname(need(program)) for program in ("grpcurl", "jq")]  # noqa: PTH120
    yard = new_yard().start()
    yard.start_node('[executors.echo]\nkind = "echo"')
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/how-to/grpc.md").read_text(), re.DOTALL))
    env = yard.env | {"PATH": os.pathsep.join([yard.env["PATH"], *tools]), "TASKYARD_ADDRESS": yard.address}
    done = subprocess.run(
        ["bash", "-euc", script], env=env, cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    for expected in (
        "taskyard.v1.TaskService",
        '"SERVING"',
        "EVENT_TYPE_PICKED_UP",
        '"output": "hello"',
        "Did you mean 'echo'?",
        "TASK_STATUS_CANCELLED",
        '"approved": true',
        "DUPLICATE_KEY",
        "// Stores one task.",
    ):
        assert expected in done.stdout + done.stderr
