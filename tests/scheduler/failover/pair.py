"""Two schedulers on PostgreSQL, their gateways, and tasks that run until they are let go."""

import asyncio
from pathlib import Path

from tests.support.waiting import until
from tests.support.yard import free_address

NODE_CONFIG = """
slots = 20
drain_seconds = 0
[executors.echo]
kind = "echo"
[executors.hold]
kind = "python"
function = "tests.scheduler.failover.pair:hold"
"""


async def hold(spec):
    """Runs until the file that the prompt names exists."""
    while not Path(spec.prompt).exists():
        await asyncio.sleep(0.05)


class Pair:
    """The first scheduler leads at the start. `databases` gives each its own way to the database."""

    def __init__(self, yard, gateways=1, databases=(None, None)):
        self.yard = yard
        listeners, self.addresses = (
            [free_address(), free_address()],
            [free_address() for _ in range(gateways)],
        )
        self.gateways = [
            yard.start_gateway(
                False, gateway_listen=each, http_listen=free_address(), schedulers=",".join(listeners)
            )
            for each in self.addresses
        ]
        self.schedulers = []
        for listener, database, event in zip(listeners, databases, ("leading", "standing by"), strict=True):
            own = {"database": database} if database else {}
            self.schedulers.append(yard.start_scheduler(False, scheduler_listen=listener, **own))
            self.schedulers[-1].wait_for(event)
        for gateway in self.gateways:
            gateway.wait_ready()

    def start_node(self, **options):
        return self.yard.start_node(NODE_CONFIG, address=",".join(self.addresses), **options)

    def client(self, **options):
        return self.yard.client(address=self.addresses, **options)

    def leader_and_standby(self):
        def settled():
            leads = [each for each in self.schedulers if _role(each) == "leading"]
            waits = [each for each in self.schedulers if _role(each) == "standing by"]
            return leads and waits and (leads[0], waits[0])

        return until(settled, "a leader and a standby")

    def restart_in_turn(self):
        """As a rolling upgrade does: each is ready again before the next stops."""
        for service in (*self.leader_and_standby(), *self.gateways):
            assert service.stop() == 0, service.output()
            service.start()
            self.leader_and_standby()


def _role(scheduler):
    output = scheduler.output()
    return max(("", "leading", "standing by", "not leading"), key=lambda event: output.rfind(f'"{event}"'))
