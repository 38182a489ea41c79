import shutil

import pytest

from tests.core.simulation import Simulation
from tests.support.stores import open_store


@pytest.fixture(scope="session")
async def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("core") / "empty.db"
    await (await open_store(str(path))).close()
    return path


@pytest.fixture
async def store(empty_database, store_name, new_database, tmp_path):
    database = (
        new_database() if store_name == "postgres" else shutil.copy(empty_database, tmp_path / "core.db")
    )
    store = await open_store(str(database))
    async with store.leadership():
        yield store
    await store.close()


@pytest.fixture
async def sim(store):
    simulation = Simulation(store)
    await simulation.restart()
    return simulation
