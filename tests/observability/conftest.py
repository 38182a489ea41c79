from tests.core.conftest import empty_database, store  # noqa: F401
