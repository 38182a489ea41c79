"""The checks that earlier tasks in a line of work did not pass, which its delivery must run."""

from taskyard.redaction import REDACTED
from taskyard.v1.task_pb2 import CHECK_VERDICT_CHECKS_CHANGED, Receipt, Result, TaskSpec
from taskyard_scheduler.core.features.landing.deliveries import plain_address
from taskyard_scheduler.core.model.record import FAILED
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading, StoreRead


def commands(spec: TaskSpec, receipt: Receipt) -> list[str]:
    """A task's checks. Those that came from taskyard.toml are only in its receipt."""
    return list(spec.verify) or [ran.command for ran in receipt.checks if REDACTED not in ran.command]


def inherited(state: State, spec: TaskSpec, receipt: Receipt) -> Reading[TaskSpec]:
    """The `verify` and `needs` to add, so that a later task cannot hide an earlier one's verdict.

    Checks that failed count only if no later task has any, for those may be their correction.
    """
    found, own = TaskSpec(), commands(spec, receipt)
    seen: set[tuple[str, bool]] = set()
    # Each id comes with whether a later task has checks.
    links = _links(spec, bool(own))
    while links := links - seen:
        seen |= links
        yield from reads.load_prefixes(state, (id for id, _ in links))
        tasks = [(task, later) for id, later in sorted(links) if (task := reads.match(state, id, None))]
        seqs = {task.seq for task, _ in tasks}
        stored, links = (yield StoreRead(specs=seqs, results=seqs)), set()
        for task, is_checked_later in tasks:
            earlier = TaskSpec.FromString(stored.specs.get(task.seq, b""))
            if not _addresses(earlier) & _addresses(spec):
                continue
            its_receipt = Result.FromString(stored.results.get(task.seq) or b"").receipt
            checks = commands(earlier, its_receipt)
            is_changed = its_receipt.verdict == CHECK_VERDICT_CHECKS_CHANGED
            if is_changed or (task.status == FAILED and not is_checked_later):
                lacking = [each for each in checks if each not in (*own, *found.verify)]
                found.verify.extend(lacking)
                found.needs.extend(earlier.needs if lacking else ())
            links |= _links(earlier, is_checked_later or bool(checks))
    return found


def _links(spec: TaskSpec, is_checked: bool) -> set[tuple[str, bool]]:
    return {(id, is_checked) for id in (spec.follows, *spec.after) if id}


def _addresses(spec: TaskSpec) -> set[str]:
    return {plain_address(each) for each in (spec.repo, spec.source.origin) if each}
