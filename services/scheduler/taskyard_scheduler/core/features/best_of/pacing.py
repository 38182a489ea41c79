"""Making candidates a commit's worth at a time, however many tasks with best_of are released at once."""

from collections import OrderedDict
from collections.abc import Iterator

from taskyard._support.limits import MIB
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.tasks import backlog

# The kind of deadline at which those that were put off go on.
RESUME = "more candidates"
BATCH_BYTES = 8 * MIB
# A task and a row of an index, as the bytes of a spec that take as long to store.
_TASK_BYTES, _ROW_BYTES = 4000, 400
_PAUSE_SECONDS, _FULL_BACKLOG_SECONDS = 0.01, 1


class _Pace:
    def __init__(self) -> None:
        self.batch = 0, 0.0  # The last event before it, and its time.
        self.spent = 0
        self.put_off: dict[Project, OrderedDict[int, None]] = {}


def may_launch(state: State, task: TaskRecord, spec: TaskSpec, count: int) -> bool:
    """If not, `turns` gives the task again later."""
    pace = _pace(state)
    if pace.spent >= BATCH_BYTES or not _has_room(state, task.project):
        pace.put_off.setdefault(task.project, OrderedDict())[task.seq] = None
        state.deadlines.set(RESUME, "", state.now + _PAUSE_SECONDS)
        return False
    pace.spent += count * (spec.ByteSize() + _TASK_BYTES + _ROW_BYTES * (len(spec.after) + len(spec.labels)))
    return True


def turns(state: State) -> Iterator[int]:
    """Those that were put off, from each project in turn, while this batch has room."""
    pace = _pace(state)
    while pace.spent < BATCH_BYTES and (ready := [each for each in pace.put_off if _has_room(state, each)]):
        for project in ready:
            if pace.spent >= BATCH_BYTES:
                break
            waiting = pace.put_off.pop(project)
            seq, _ = waiting.popitem(last=False)
            if waiting:
                pace.put_off[project] = waiting
            yield seq
            pace.spent += _ROW_BYTES  # Even for one that has ended meanwhile.
    if pace.put_off:
        pause = _PAUSE_SECONDS if pace.spent >= BATCH_BYTES else _FULL_BACKLOG_SECONDS
        state.deadlines.set(RESUME, "", state.now + pause)


def _pace(state: State) -> _Pace:
    pace, batch = state.extension(_Pace), (state.last_event - len(state.changes.events), state.now)
    if pace.batch != batch:
        pace.batch, pace.spent = batch, 0
    return pace


def _has_room(state: State, project: Project) -> bool:
    """A project with nothing to run goes past a full backlog, which could otherwise never drain."""
    routes = state.queue.routes.get(project, {}).values()
    return backlog.has_room(state, project) or not any(route.size for route in routes)
