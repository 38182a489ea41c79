"""What `cancel`, `approve`, `reject`, `retry` and `deadletter requeue` share."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from taskyard import AsyncClient
from taskyard._support.concurrency import overlapped
from taskyard._support.limits import MAX_BULK_TASKS
from taskyard._transport.bulk import joined
from taskyard.errors import BUDGET_SPENT, TOO_MANY, TaskyardError
from taskyard.v1.task_pb2 import TaskStatus
from taskyard.v1.task_service_pb2 import RefusedTask, RetryTasksRequest, RetryTasksResponse, TaskFilter
from taskyard_cli.client.nodes import node_id
from taskyard_cli.output.formatting import count, short
from taskyard_cli.output.printing import note, one_line, print_json, say, show, warn
from taskyard_cli.parsing.filter_flags import with_filter_flags
from taskyard_cli.parsing.flags import WrongUsage, argument, flag_group, switch
from taskyard_cli.shared_flags import shared

Chosen = Sequence[str] | TaskFilter


def _chosen(task_ids: Sequence[str], every: bool, where: TaskFilter) -> Chosen:
    if bool(task_ids) == bool(every or where.ByteSize()):
        raise WrongUsage("Either name the tasks, or choose them with filters such as --label, or with --all")
    if every and not where.statuses:
        where.statuses.extend(TaskStatus.values()[1:])
    return task_ids or where


def with_chosen_tasks(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `chosen`."""
    return flag_group(
        "chosen",
        _chosen,
        argument("task_ids", "[ID]...", "Ids, or unique prefixes of them.", nargs=-1),
        switch("--all every", "Every task that the command applies to. Filters narrow that."),
        with_filter_flags,
    )(callback)


async def act_on(client: AsyncClient, request: Any, chosen: Chosen, verb: str) -> int:
    """Gives the exit status."""
    done = await _carry_out(client, request, chosen, verb)
    if isinstance(chosen, TaskFilter):
        show(done, _summary(done, verb))
    elif shared.json:
        async for task in overlapped(client.get, done.task_ids):
            print_json(task, indent=2 if len(chosen) == 1 else None)
    elif done.task_ids:
        say("\n".join(f"{verb} {short(id)}." for id in done.task_ids))
    return _tell_refusals(done.refused)


async def requeue(client: AsyncClient, request: RetryTasksRequest, chosen: Chosen) -> int:
    request.independent = True
    done = await _carry_out(client, request, chosen, "Requeued")
    if done.task_ids or not done.refused or shared.json:
        show(done, _summary(done, "Requeued"))
    refused = list(done.refused)
    if isinstance(chosen, TaskFilter) and not request.HasField("budget"):
        refused = [each for each in refused if each.refusal.reason != BUDGET_SPENT]
        if spent := len(done.refused) - len(refused):
            warn(f"Skipped {count(spent, 'task')} with no budget left: add --budget to include them")
    return _tell_refusals(refused)


async def _carry_out(client: AsyncClient, request: Any, chosen: Chosen, verb: str) -> Any:
    answers = []
    try:
        async for answer in _answers(client, request, chosen):
            answers.append(answer)  # Those before an error are told.
    except TaskyardError:
        if answers:
            note(_summary(joined(answers), verb))
        raise
    done = joined(answers)
    if not isinstance(chosen, TaskFilter) and len(chosen) == 1 and done.refused:
        raise TaskyardError.from_refusal(done.refused[0].refusal)
    return done


async def _answers(client: AsyncClient, request: Any, chosen: Chosen) -> AsyncIterator[Any]:
    if isinstance(chosen, TaskFilter):
        request.filter.CopyFrom(chosen)
        request.filter.node = await node_id(client, chosen.node)
        async for answer in client.answers(request):
            yield answer
        return
    size = min(len(chosen), MAX_BULK_TASKS)
    while chosen:
        request.ids[:] = chosen[:size]
        try:
            yield await client.call(request)
            chosen = chosen[size:]
        except TaskyardError as error:
            if error.reason != TOO_MANY or size == 1:
                raise
            size = max(size // 10, 1)


def _summary(done: Any, verb: str) -> str:
    tasks = short(done.task_ids[0]) if len(done.task_ids) == 1 else count(len(done.task_ids), "task")
    revived = done.revived if isinstance(done, RetryTasksResponse) else 0
    return f"{verb} {tasks}" + (f" and revived {count(revived, 'dependent')}." if revived else ".")


def _tell_refusals(refused: Sequence[RefusedTask]) -> int:
    for each in refused:
        text = each.refusal.message
        # The server stops explaining after some thousands.
        note(f"taskyard: {one_line(f'{each.id}: {text}' if text == each.refusal.reason else text)}")
    return int(bool(refused))
