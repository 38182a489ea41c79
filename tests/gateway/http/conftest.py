import pytest

from tests.gateway.http.support import PollingNode, connect, new_token


@pytest.fixture
async def api(tenant):
    """A client that manages the tenant's project."""
    async with connect(tenant.yard.http_address, (await new_token(tenant, "admin"))["secret"]) as api:
        yield api


@pytest.fixture
async def stranger(tenant):
    """A client with no token."""
    async with connect(tenant.yard.http_address) as stranger:
        yield stranger


@pytest.fixture
def node(tenant, stranger):
    return PollingNode(stranger, tenant.node_token, tenant.project)
