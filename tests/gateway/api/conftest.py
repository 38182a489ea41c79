import pytest

from taskyard._transport.channels import open_channel
from taskyard.home import Home


@pytest.fixture
async def channel(shared_yard):
    """For calls through plain generated stubs."""
    async with open_channel(shared_yard.address, Home(shared_yard.home)) as channel:
        yield channel
