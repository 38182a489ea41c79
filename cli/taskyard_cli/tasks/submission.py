"""What `submit` and `run` do before and after a task is stored."""

from taskyard import AsyncClient
from taskyard.attachments import upload_all
from taskyard.v1.task_pb2 import BLOCKER_KIND_CREDENTIAL, BLOCKER_KIND_NO_NODE, Task, TaskSpec
from taskyard_cli.client.nodes import describe_executors, node_id
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import warn
from taskyard_cli.parsing.flags import WrongUsage

# Each costs a call, and a person reads no more warnings than this.
_MOST_EXPLAINED = 20


def lacks_executor(spec: TaskSpec) -> bool:
    return not spec.executor and not spec.participant_id


async def require_executor(client: AsyncClient, spec: TaskSpec) -> None:
    if lacks_executor(spec):
        raise WrongUsage(f"Choose an executor with --executor: {await describe_executors(client)}")


async def resolve_local_references(client: AsyncClient, specs: list[TaskSpec]) -> None:
    """Spell out what means something only here: a local repository's commit, files, and a short node id."""
    nodes = {name: await node_id(client, name) for name in {spec.node for spec in specs}}
    for spec in specs:
        spec.node = nodes[spec.node]
    if any(spec.repo or spec.uncommitted for spec in specs):
        from taskyard.checkout import pin_all

        for warning in await pin_all(client, specs):
            warn(warning)
    await upload_all(client, (each for spec in specs for each in spec.attachments))


async def submit_one(client: AsyncClient, spec: TaskSpec) -> Task:
    await require_executor(client, spec)
    await resolve_local_references(client, [spec])
    return await client.submit(spec)


async def warn_if_unschedulable(client: AsyncClient, tasks: list[Task]) -> None:
    """Warn of tasks that no node can run, once for each set of demands."""
    first_of_kind = {_demands(task.spec): task.id for task in reversed(tasks)}
    for task_id in list(first_of_kind.values())[:_MOST_EXPLAINED]:
        for blocker in (await client.explain(task_id)).blockers:
            if blocker.kind in (BLOCKER_KIND_NO_NODE, BLOCKER_KIND_CREDENTIAL):
                warn(f"{short(task_id)} is queued, but cannot start. {blocker.message}. {blocker.remedy}")


def _demands(spec: TaskSpec) -> tuple[object, ...]:
    return spec.executor, spec.model, spec.effort, spec.repo, spec.node, tuple(spec.needs), tuple(spec.verify)
