"""Two gateways, three nodes and, on PostgreSQL, two schedulers, with a proxy on every link."""

from contextlib import ExitStack

from taskyard._support.limits import MIB
from tests.chaos import memory
from tests.chaos.job import NODE_CONFIG
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.yard import Yard, free_address


class Cluster(ExitStack):
    """`scheduler_module` is what runs a scheduler."""

    lease_seconds = 2
    process_faults = ("kill", "freeze", "terminate")
    # How often a fault is short, middling and long.
    span_weights = (5, 3, 2)
    most_bytes = 1024 * MIB

    def __init__(self, folder, store, scheduler_module="taskyard_scheduler", nodes=3):
        super().__init__()
        self.folder, self.store, self.module, self.node_count = folder, store, scheduler_module, nodes
        self.journal = folder / "journal"
        self.services, self.links, self.postgres = {}, {}, None
        # By its owner's name, each disk that may be filled and each file that sets a clock.
        self.disks, self.clocks = {}, {}
        self.exits = []

    def start(self):
        if self.store == "postgres":
            self.postgres = self.enter_context(self._new_postgres())
        self.yard = yard = self.enter_context(Yard(self.folder, lease_seconds=self.lease_seconds))
        yard.env |= memory.ENVIRONMENT
        self.enter_context(memory.bounding_memory(self.services, self.exits.append, self.most_bytes))
        schedulers = {f"scheduler{n}": free_address() for n in range(2 if self.postgres else 1)}
        gateways = {f"gateway{n}": free_address() for n in range(2)}
        for name, address in schedulers.items():
            settings = {"scheduler_listen": address, **self._own_settings(name)}
            if self.postgres:
                settings["database"] = self.postgres.url(
                    address=self._through(name, {"database": self.postgres.address})
                )
            service = self.services[name] = yard.start_scheduler(wait=False, **settings)
            if self.module != service.argv[-1]:
                service.kill()
                service.argv[-1] = self.module
                service.start(wait=False)
        for name, address in gateways.items():
            settings = self._own_settings(name)
            self.services[name] = yard.start_gateway(
                wait=False,
                gateway_listen=address,
                http_listen=free_address(),
                schedulers=self._through(name, schedulers),
                **settings,
            )
        for name in (f"node{n}" for n in range(self.node_count)):
            journal = {"CHAOS_JOURNAL": str(self.journal)}
            settings = {"address": self._through(name, gateways), **self._own_settings(name)}
            self.services[name] = yard.start_node(self._node_config(), wait=False, env=journal, **settings)
        self._addresses = self._through("clients", gateways).split(",")
        for service in self.services.values():
            service.wait_ready()
        return self

    def _new_postgres(self):
        return Postgres()

    def _own_settings(self, name):
        return {}

    def _node_config(self):
        return NODE_CONFIG

    def _through(self, source, targets):
        for name, address in targets.items():
            self.links[f"{source}>{name}"] = self.enter_context(Proxy(address))
        return ",".join(self.links[f"{source}>{name}"].address for name in targets)

    def client(self, number):
        """Even and odd clients prefer different gateways."""
        return self.yard.client(address=self._addresses[:: -1 if number % 2 else 1], retry_for=600)

    def leader(self):
        """The name of the scheduler that has taken over most recently."""

        def last_takeover(name):
            lines = self.services[name].log.read_text().splitlines()
            return max(
                (line.partition('"timestamp"')[2] for line in lines if '"leading"' in line), default=""
            )

        return max((name for name in self.services if name.startswith("scheduler")), key=last_takeover)

    def revive(self, name):
        """Note an exit that no fault caused, and go on, so that one run can find more than one fault."""
        service = self.services[name]
        if service.process.poll() is not None:
            self.exits.append(f"{name} exited by itself: {service.output()[-500:]}")
            service.start(wait=False)

    def complaints(self):
        """Exits that no fault caused, memory that ran away, and tracebacks."""
        yield from self.exits
        for name, service in self.services.items():
            if service.process.poll() is not None:
                yield f"{name} exited by itself: see {service.log}"
            if count := service.log.read_text().count("Traceback (most recent call last)"):
                yield f"{name} logged {count} tracebacks: see {service.log}"
