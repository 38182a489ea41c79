"""Which bridge holds which name. A lease is written when it changes hands, and a renewal costs no write."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError, invalid
from taskyard.v1 import pull_request_service_pb2 as api
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_common import pull_requests
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pull_requests_pb2 import StoredLease
from taskyard_common.internal.v1.stored_pb2 import SchedulingFields
from taskyard_scheduler.core.model.state import Kind, State

# By project and name.
LEASES = Kind("bridge-lease", StoredLease)
_MOST_IN_PROJECT = 1000


class _Ends(dict[str, float]):
    """When each lease ends."""


class _Index:
    """By project, the keys of its leases, and once asked for, the lease that each repository falls to."""

    def __init__(self) -> None:
        self.keys = defaultdict[str, set[str]](set)
        self.servers: dict[str, dict[str, StoredLease]] = {}


class _Revisions(dict[str, int]):
    """By project. Each starts at random, so that a new leader's differs from the old one's."""


def note_change(state: State, project: str) -> None:
    """Have the project's bridges list their pull requests again."""
    state.extension(_Revisions)[project] = _revision(state, project) + 1


def _revision(state: State, project: str) -> int:
    revisions = state.extension(_Revisions)
    if project not in revisions:
        revisions[project] = int.from_bytes(state.entropy(6))
    return revisions[project]


def lease(state: State, request: api.LeaseBridgeRequest, caller: Caller) -> api.LeaseBridgeResponse:
    project = state.project(request.project).name
    key, asked = f"{project}/{request.lease.name}", request.lease.holder
    current = state.documents(LEASES).get(key)
    if current is not None and current.holder != asked:
        return api.LeaseBridgeResponse()
    if not request.HasField("duration"):
        if current is not None:
            _drop(state, key)
        return api.LeaseBridgeResponse()
    if current is None and len(state.extension(_Index).keys[project]) >= _MOST_IN_PROJECT:
        raise invalid(f"A project has at most {_MOST_IN_PROJECT:,} leases of bridges: stop a bridge")
    repos = pull_requests.addresses(request.repos)
    if (wanted := StoredLease(holder=asked, seconds=seconds(request.duration), repos=repos)) != current:
        state.save(LEASES, key, wanted)
        _changed(state, key).add(key)
    _extend(state, key, wanted)
    return api.LeaseBridgeResponse(held=True, revision=_revision(state, project))


def _extend(state: State, key: str, held: StoredLease) -> None:
    state.extension(_Ends)[key] = end = state.now + held.seconds
    state.deadlines.set("bridge-lease", key, end)


def expire(state: State, key: str) -> None:
    ends = state.extension(_Ends)
    if (held := state.documents(LEASES).get(key)) and ends[key] > state.now:
        ends[key] = min(ends[key], state.now + held.seconds)  # The clock may have been set back.
        state.deadlines.set("bridge-lease", key, ends[key])
        return
    del ends[key]
    if held:
        _drop(state, key)


def _drop(state: State, key: str) -> None:
    state.delete(LEASES, key)
    _changed(state, key).remove(key)


def _changed(state: State, key: str) -> set[str]:
    """Gives the keys of that lease's project."""
    index, project = state.extension(_Index), key.partition("/")[0]
    index.servers.pop(project, None)
    return index.keys[project]


def restore(state: State) -> None:
    for key, held in state.documents(LEASES).items():
        _changed(state, key).add(key)
        _extend(state, key, held)


def require(state: State, project: str, claimed: api.BridgeLease) -> StoredLease:
    held = state.documents(LEASES).get(f"{project}/{claimed.name}")
    if held is None or held.holder != claimed.holder:
        message = "This bridge does not hold the lease: take it with LeaseBridge"
        raise TaskyardError(Code.FAILED_PRECONDITION, message, reason=pull_requests.LEASE_LOST)
    return held


def server_of(state: State, project: str, repos: Collection[str]) -> StoredLease | None:
    """The one lease that a task's pull request falls to. Its repository counts before that one's remote."""
    index = state.extension(_Index)
    if (servers := index.servers.get(project)) is None:
        held = (state.documents(LEASES)[key] for key in sorted(index.keys[project], reverse=True))
        servers = index.servers[project] = {repo: each for each in held for repo in each.repos}
    return next((servers[repo] for repo in repos if repo in servers), None)


def repos_of(
    state: State, project: str, spec: TaskSpec | SchedulingFields, known: Iterable[str] = ()
) -> list[str]:
    """The addresses that a bridge may serve it by. A browser cannot see a path's remote, but a node can."""
    repos = list(dict.fromkeys([*pull_requests.addresses_of(spec), *known]))
    if len(repos) == 1 and repos[0].startswith("/"):
        nodes = (each for each in state.connections.values() if each.abilities.serves(project))
        path = spec.repo.rstrip("/")
        remotes = (each.remote for node in nodes for each in node.repositories if each.path == path)
        repos += pull_requests.addresses(islice(filter(None, remotes), 1))
    return repos
