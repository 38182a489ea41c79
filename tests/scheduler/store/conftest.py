from contextlib import AsyncExitStack

import pytest

from tests.support.stores import open_store


@pytest.fixture
async def opened():
    """Opens stores, and closes them after the test."""
    async with AsyncExitStack() as stack:

        async def open_one(database):
            store = await open_store(database)
            stack.push_async_callback(store.close)
            return store

        yield open_one


@pytest.fixture
async def store(opened, new_database):
    """An empty store, which leads."""
    store = await opened(new_database())
    async with store.leadership():
        yield store
