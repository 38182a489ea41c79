"""What `cancel`, `approve` and `reject` share."""

from collections.abc import Awaitable, Callable, Sequence

from taskyard._support.concurrency import overlapped
from taskyard.errors import Code, TaskyardError
from taskyard.v1.task_pb2 import Task
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, one_line, print_json, say
from taskyard_cli.shared_flags import shared

# Any other refusal, such as that of the token, would be the same for every task.
_ABOUT_ONE_TASK = (Code.NOT_FOUND, Code.FAILED_PRECONDITION, Code.INVALID_ARGUMENT)


async def act_on(task_ids: Sequence[str], action: Callable[[str], Awaitable[Task]], verb: str) -> int:
    """One task's refusal does not stop the rest. Gives the exit status."""

    async def attempt(task_id: str) -> Task | TaskyardError:
        try:
            return await action(task_id)
        except TaskyardError as error:
            if len(task_ids) == 1 or error.code not in _ABOUT_ONE_TASK:
                raise
            return error

    status = 0
    async for outcome in overlapped(attempt, task_ids):
        if isinstance(outcome, TaskyardError):
            note(f"taskyard: {one_line(outcome.message)}")
            status = 1
        elif shared.json:
            print_json(outcome, indent=2 if len(task_ids) == 1 else None)
        else:
            say(f"{verb} {short(outcome.id)}.")
    return status
