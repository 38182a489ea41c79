"""Where a whole project stands."""

from taskyard import __version__
from taskyard.v1 import fleet_service_pb2 as fleet_api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.dispatch.runnable import Runnable
from taskyard_scheduler.core.fleet.commands import account_view
from taskyard_scheduler.core.model.record import CANCELLED, COMPLETED, FAILED, PENDING, PROCESSING
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.tasks.questions import Asking

_LARGEST_COUNT = 2**32 - 1


def status(state: State, request: fleet_api.GetStatusRequest, caller: Caller) -> fleet_api.GetStatusResponse:
    project = state.project(request.project)
    counts = [min(count, _LARGEST_COUNT) for count in project.counts]
    online = [node for node in state.connections.values() if node.abilities.serves(project.name)]
    return fleet_api.GetStatusResponse(
        project=project.name,
        tasks=fleet_api.TaskCounts(
            pending=counts[PENDING],
            processing=counts[PROCESSING],
            completed=counts[COMPLETED],
            failed=counts[FAILED],
            cancelled=counts[CANCELLED],
        ),
        awaiting_approval=project.awaiting_approval,
        needs_input=sum(task.project is project for task in state.extension(Asking).values()),
        dead_letter=min(project.counts[FAILED] - project.totals.dependency_failures, _LARGEST_COUNT),
        nodes_online=len(online),
        slots=sum(node.slots for node in online),
        usage_today=project.usage_today(state.now),
        accounts=_limited_accounts(state, project.name),
        runnable=Runnable(state, project).counts(),
        sequence=state.last_event,
        version=__version__,
    )


def _limited_accounts(state: State, project: str) -> list[fleet_api.Account]:
    """Those of all its nodes: an account stays parked while they are cordoned or offline."""
    limited = {
        name for name, each in state.accounts.items() if each.parked or each.probing or each.max_running
    }
    serving = (node for node in state.nodes.values() if node.abilities.serves(project))
    own = limited and limited.intersection(name for node in serving for name in node.accounts.values())
    return [account_view(state.accounts[name]) for name in sorted(own)]
