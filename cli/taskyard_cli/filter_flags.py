"""The flags that choose tasks."""

from typing import Annotated

import typer

from taskyard.v1.task_pb2 import TaskStatus
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_cli import values
from taskyard_cli.flags import filled_option, flag_group, option, parsed


def _filter(
    status: Annotated[
        list[str] | None, option("STATUS", "pending, processing, completed, failed or cancelled. Repeatable.")
    ] = None,
    label: Annotated[list[str] | None, option("KEY=VALUE", "With this label. Repeatable.")] = None,
    executor: Annotated[str | None, filled_option("NAME", "With this executor.")] = None,
    node: Annotated[str | None, filled_option("NODE", "Last run on this node.")] = None,
    since: Annotated[str | None, option("TIME", "Submitted since '2030-01-31 09:00', or 2h ago.")] = None,
    until: Annotated[str | None, option("TIME", "Submitted before this.")] = None,
    search: Annotated[
        str | None, filled_option("TEXT", "With this in the start of the prompt or of the id.")
    ] = None,
    awaiting_approval: Annotated[
        bool, typer.Option("--awaiting-approval", help="Held for approval.")
    ] = False,
    dead_letter: Annotated[
        bool, typer.Option("--dead-letter", help="Failed by themselves, not through a dependency.")
    ] = False,
) -> TaskFilter:
    return TaskFilter(
        statuses=parsed("--status", _statuses, status),
        labels=parsed("--label", values.parse_labels, label),
        executor=executor or "",
        node=node or "",
        created_after=parsed("--since", values.parse_past, since),
        created_before=parsed("--until", values.parse_past, until),
        search=search or "",
        awaiting_approval=awaiting_approval,
        dead_letter=dead_letter,
    )


def _statuses(words: list[str]) -> list[int]:
    return [values.parse_enum(TaskStatus.DESCRIPTOR, word) for word in values.split_commas(words)]


with_filter_flags = flag_group("where", _filter)
