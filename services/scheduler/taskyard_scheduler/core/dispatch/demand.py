"""How much work there is for a pool of nodes, which may have no node yet."""

from collections import Counter, defaultdict

from taskyard.v1.demand_service_pb2 import GetDemandRequest, GetDemandResponse
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.dispatch.status import runnable
from taskyard_scheduler.core.model.nodes import Abilities
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.scheduling_spec import Requirement
from taskyard_scheduler.core.model.state import State


def get_demand(state: State, request: GetDemandRequest, caller: Caller) -> GetDemandResponse:
    executors = frozenset(request.executors)
    pool = Abilities(
        accounts=frozenset(),
        capabilities=frozenset(request.capabilities),
        repos=tuple(request.repos) or ("*",),
        checks=None,
        projects=frozenset(caller.projects),
    )

    def suits(project: Project, executor: str, requirement: Requirement) -> bool:
        return (not executors or executor in executors) and pool.meet(project.name, requirement)

    queued = defaultdict[Project, Counter[str]](Counter)
    for (project, requirement), lane in state.queue.lanes.items():
        if lane.size and not requirement.node and suits(project, requirement.executors[0], requirement):
            queued[project][requirement.executors[0]] += lane.size
    # No more than could start: caps, budgets and parked accounts hold the rest back.
    waiting = sum((counts & runnable(state, project)).total() for project, counts in queued.items())
    running = sum(
        suits(task.project, task.executor, task.scheduling.requirement)
        for node in state.nodes.values()
        for task in node.running.values()
    )
    return GetDemandResponse(runnable=waiting, running=running, slots=waiting + running)
