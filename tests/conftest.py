import pytest

from tests.support.tenant import Tenant
from tests.support.yard import Yard


@pytest.fixture(scope="session")
def shared_yard(tmp_path_factory):
    with Yard(tmp_path_factory.mktemp("yard")) as yard:
        yield yard.start()


@pytest.fixture
async def tenant(shared_yard):
    """A fresh project on a running scheduler and gateway, with no nodes yet."""
    async with Tenant(shared_yard) as tenant:
        yield tenant
    print("".join(node.output()[-3000:] for node in tenant.nodes))


@pytest.fixture
async def client(tenant):
    async with tenant.client() as client:
        yield client


@pytest.fixture
def new_yard(tmp_path_factory):
    """Makes installations of the test's own, not yet started, for tests that kill or configure services."""
    yards = []

    def make(**settings):
        yards.append(Yard(tmp_path_factory.mktemp("yard"), **settings))
        return yards[-1]

    yield make
    for yard in yards:
        yard.__exit__()
        print(yard.log_tails())
