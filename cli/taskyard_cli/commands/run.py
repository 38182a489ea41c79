"""Submit a task and follow it to its end."""

import click

from taskyard import AsyncClient
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note
from taskyard_cli.parsing.task_flags import prompt_argument, set_prompt, with_task_flags
from taskyard_cli.tasks.following import Follower
from taskyard_cli.tasks.pull_requests import after_completion, warn_without_bridge
from taskyard_cli.tasks.submission import submit_one


@click.command()
@prompt_argument
@with_task_flags
def run(spec: TaskSpec, prompt: str | None) -> int:
    """Submit a task and follow it. The exit status is 0 only if it completed. Ctrl-C leaves it running.

    The transcript, and what the task waits for, go to stderr. Its output goes to stdout.
    """
    set_prompt(spec, prompt)
    advice = "The task may have been submitted: see `taskyard list`."

    @with_client
    async def submit_and_follow(client: AsyncClient) -> int:
        nonlocal advice
        task = await submit_one(client, spec)
        name = short(task.id)
        advice = (
            f"Task {name} carries on.\n"
            f"  Follow it: taskyard logs -f {name}\n  Stop it:   taskyard cancel {name}"
        )
        note(f"Task {task.id}", "dim")
        await warn_without_bridge(client, [task])
        status = await Follower(client, task.id, with_transcript=True).follow()
        return await after_completion(client, await client.get(task.id)) if spec.pull_request else status

    try:
        return int(submit_and_follow())
    except KeyboardInterrupt:
        note(f"\nStopped following. {advice}")
        raise
