import pytest

from taskyard.home import Home
from taskyard.transport import open_channel


@pytest.fixture
async def channel(shared_yard):
    """For calls through plain generated stubs."""
    async with open_channel(shared_yard.address, Home(shared_yard.home)) as channel:
        yield channel
