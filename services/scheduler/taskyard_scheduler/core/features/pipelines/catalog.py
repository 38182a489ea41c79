"""What the fleet can do for a pipeline."""

from collections.abc import Iterable, Iterator

from taskyard._git.repos import repo_allowed
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.pipeline_service_pb2 import Pool
from taskyard_scheduler.core.features.pipelines.running import RunningPipeline
from taskyard_scheduler.core.model.scheduling_spec import Requirement
from taskyard_scheduler.core.model.state import Kind

POOLS = Kind("pool", Pool)

# By executor, the capabilities of each sort of node that has it.
Catalog = dict[str, set[frozenset[str]]]

_TOOLLESS_KIND = "openai"
_MOST_FALLBACKS = 7


def workers(pipeline: RunningPipeline) -> Catalog:
    """A model chooses among these, so a command or a webhook is one only if the submitter named it."""
    spec = pipeline.spec
    catalog: Catalog = {name: set() for name in (spec.executor, *spec.workers)}
    for offer, capabilities in _online(pipeline, spec.verify):
        able = offer.amend and not (spec.repo and offer.kind == _TOOLLESS_KIND)
        if offer.name in catalog or (able and not spec.workers):
            catalog.setdefault(offer.name, set()).add(capabilities)
    for pool in _declared(pipeline):
        for name in pool.executors:
            if name in catalog or not spec.workers:
                catalog.setdefault(name, set()).add(frozenset(pool.capabilities))
    return catalog


def reviewers(pipeline: RunningPipeline, worker: str) -> list[str]:
    """The reviewer and its fallbacks. The worker's own executor comes last."""
    if pipeline.spec.reviewer:
        return [pipeline.spec.reviewer]
    if "reviewer" in pipeline.spec.role_models:  # Another agent would not know the model.
        return [pipeline.spec.executor]
    agents = {offer.name: offer for offer, _ in _online(pipeline, ()) if offer.amend and offer.name != worker}
    ranked = sorted(
        agents, key=lambda name: (name != pipeline.spec.executor, agents[name].kind == _TOOLLESS_KIND, name)
    )
    return [*ranked[:_MOST_FALLBACKS], worker]


def _locations(pipeline: RunningPipeline) -> tuple[str, ...]:
    return pipeline.parent.scheduling.requirement.repos


def _online(
    pipeline: RunningPipeline, checks: Iterable[str]
) -> Iterator[tuple[ExecutorOffer, frozenset[str]]]:
    wanted = Requirement((), frozenset(pipeline.spec.needs), _locations(pipeline), frozenset(checks), "")
    for pool in pipeline.state.pools.values():
        if pool.nodes and pool.abilities.meet(pipeline.parent.project.name, wanted):
            for offer in next(iter(pool.nodes.values())).stored.node.offer.executors:
                if offer.name in pool.accounts:
                    yield offer, pool.abilities.capabilities


def _declared(pipeline: RunningPipeline) -> Iterator[Pool]:
    repos = _locations(pipeline)
    for pool in pipeline.state.documents(POOLS).values():
        has_repo = not (repos and pool.repos) or any(repo_allowed(pool.repos, repo) for repo in repos)
        has_needs = set(pipeline.spec.needs) <= set(pool.capabilities)
        if has_repo and has_needs and serves(pool, pipeline.parent.project.name):
            yield pool


def serves(pool: Pool, project: str) -> bool:
    return not pool.projects or project in pool.projects
