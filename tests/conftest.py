"""Fixtures for tests that need running services or a store.

Yards use SQLite, or PostgreSQL with `--store postgres`. A test marked `@pytest.mark.both_stores` runs
once on each, whether it asks for `tenant`, `client`, `new_yard` or `new_database`.
"""

import shutil
import signal
from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.model_server import ModelServer
from tests.support.postgres import Postgres
from tests.support.simulation import Simulation
from tests.support.stores import open_store
from tests.support.tenant import Tenant
from tests.support.yard import Yard

STORES = ("sqlite", "postgres")


def pytest_addoption(parser):
    parser.addoption("--store", choices=STORES, default="sqlite", help="the store of the tests' yards")


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and the processes that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "both_stores: run once on SQLite and once on PostgreSQL")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_stores"):
        metafunc.parametrize("store_name", STORES)


@pytest.fixture
def store_name(pytestconfig):
    return pytestconfig.getoption("store")


@pytest.fixture(scope="session")
def postgres():
    """A server that tests share. One that stops the server starts its own."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def yard_on(request, tmp_path_factory):
    """Gives the shared, running yard of a store."""

    @cache
    def start(store_name):
        # A played node sends no heartbeats, and must outlast its test on a busy machine.
        yard = Yard(
            tmp_path_factory.mktemp("yard"), lease_seconds=60, **_database_setting(request, store_name)
        )
        return yards.enter_context(yard).start()

    with ExitStack() as yards:
        yield start


@pytest.fixture(scope="session")
def shared_yard(yard_on, pytestconfig):
    return yard_on(pytestconfig.getoption("store"))


@pytest.fixture
async def tenant(yard_on, store_name):
    """A fresh project on a running scheduler and gateway, with no nodes yet."""
    async with Tenant(yard_on(store_name)) as tenant:
        yield tenant
    print("".join(node.output()[-3000:] for node in tenant.nodes))


@pytest.fixture
async def client(tenant):
    async with tenant.client() as client:
        yield client


@pytest.fixture
def new_database(request, store_name, tmp_path_factory):
    """Makes values for the setting `database`, each naming an empty one."""
    if store_name == "postgres":
        return request.getfixturevalue("postgres").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/taskyard.db"


@pytest.fixture
def new_yard(request, store_name, tmp_path_factory):
    """Makes installations of the test's own, not yet started, for tests that kill or configure services."""
    yards = []

    def make(**settings):
        if "database" not in settings:
            settings |= _database_setting(request, store_name)
        yards.append(Yard(tmp_path_factory.mktemp("yard"), **settings))
        return yards[-1]

    yield make
    for yard in yards:
        yard.__exit__()
        print(yard.log_tails())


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


@pytest.fixture
def model():
    with ModelServer() as model:
        yield model


def _database_setting(request, store_name):
    return (
        {"database": request.getfixturevalue("postgres").new_database()} if store_name == "postgres" else {}
    )
