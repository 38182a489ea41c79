"""The flags that choose tasks."""

from collections.abc import Sequence
from functools import partial

from taskyard.v1.task_pb2 import TaskPhase, TaskStatus
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_cli.parsing import values
from taskyard_cli.parsing.flags import NON_EMPTY, flag_group, option, parsed, switch

parse_phases = partial(values.parse_enums, TaskPhase.DESCRIPTOR)
phase_option = option(
    "--phase",
    "PHASE",
    "awaiting_approval, needs_input, awaiting_pick, blocked, scheduled, retrying, queued, running, "
    "completed, failed or cancelled. Repeatable.",
    multiple=True,
)


def _filter(
    phase: Sequence[str],
    status: Sequence[str],
    label: Sequence[str],
    executor: str | None,
    node: str | None,
    participant: str | None,
    since: str | None,
    until: str | None,
    search: str | None,
    awaiting_approval: bool,
    dead_letter: bool,
    mine: bool,
    by: str | None,
) -> TaskFilter:
    return TaskFilter(
        phases=parsed("--phase", parse_phases, phase),
        statuses=parsed("--status", partial(values.parse_enums, TaskStatus.DESCRIPTOR), status),
        labels=parsed("--label", values.parse_labels, label),
        executor=executor or "",
        node=node or "",
        participant=participant or "",
        created_after=parsed("--since", values.parse_past, since),
        created_before=parsed("--until", values.parse_past, until),
        search=search or "",
        awaiting_approval=awaiting_approval,
        dead_letter=dead_letter,
        mine=mine,
        created_by=by or "",
    )


with_filter_flags = flag_group(
    "where",
    _filter,
    phase_option,
    option(
        "--status",
        "STATUS",
        "pending, processing, completed, failed or cancelled. Repeatable.",
        multiple=True,
    ),
    option("--label", "KEY=VALUE", "With this label. Repeatable.", multiple=True),
    option("--executor", "NAME", "With this executor.", type=NON_EMPTY),
    option("--node", "NODE", "Last run on this node.", type=NON_EMPTY),
    option("--participant", "ID", "Assigned to this AI participant.", type=NON_EMPTY),
    option("--since", "TIME", "Submitted since '2030-01-31 09:00', or 2h ago."),
    option("--until", "TIME", "Submitted before this time, written as for --since."),
    option("--search", "TEXT", "With this in the start of the prompt or of the id.", type=NON_EMPTY),
    switch("--mine", "Submitted by you."),
    option("--by", "NAME", "Submitted by this person, bot or token.", type=NON_EMPTY),
    switch("--awaiting-approval", "Held for approval."),
    switch("--dead-letter", "Failed by themselves, not through a dependency."),
)
