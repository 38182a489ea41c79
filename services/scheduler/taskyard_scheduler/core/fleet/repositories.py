"""The repositories on the nodes' disks. Nodes tell of them again on each stream, so they are not stored."""

from taskyard.v1 import fleet_service_pb2 as api
from taskyard.v1.node_service_pb2 import LocalRepository
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.paging import page


def list_repositories(
    state: State, request: api.ListRepositoriesRequest, caller: Caller
) -> api.ListRepositoriesResponse:
    found = dict[str, LocalRepository]()
    for node in state.nodes.values():
        if node.connection is not None and node.abilities.serves(request.project):
            found |= {each.path: each for each in node.repositories}
    repositories, token = page(found, request, LocalRepository.ByteSize)
    return api.ListRepositoriesResponse(repositories=repositories, next_page_token=token)
