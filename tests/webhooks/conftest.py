import pytest

from tests.webhooks.receiver import Receiver


@pytest.fixture
def new_receiver():
    made = []

    def make(**options):
        made.append(Receiver(**options))
        return made[-1]

    yield make
    for receiver in made:
        receiver.close()


@pytest.fixture
def receiver(new_receiver):
    return new_receiver()
