from contextlib import ExitStack

import pytest

from tests.webhooks.receiver import Receiver


@pytest.fixture
def new_receiver():
    with ExitStack() as receivers:
        yield lambda **options: receivers.enter_context(Receiver(**options))


@pytest.fixture
def receiver(new_receiver):
    return new_receiver()
