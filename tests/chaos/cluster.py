"""Two gateways, three nodes and, on PostgreSQL, two schedulers, with a proxy on every link."""

from contextlib import ExitStack

from tests.chaos.job import NODE_CONFIG
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.yard import Yard, free_address

LEASE_SECONDS = 2


class Cluster(ExitStack):
    """`scheduler_module` is what runs a scheduler."""

    def __init__(self, folder, store, scheduler_module="taskyard_scheduler", nodes=3):
        super().__init__()
        self.folder, self.store, self.module, self.node_count = folder, store, scheduler_module, nodes
        self.journal = folder / "journal"
        self.services, self.links, self.postgres = {}, {}, None

    def start(self):
        if self.store == "postgres":
            self.postgres = self.enter_context(Postgres())
        self.yard = yard = self.enter_context(Yard(self.folder, lease_seconds=LEASE_SECONDS))
        schedulers = {f"scheduler{n}": free_address() for n in range(2 if self.postgres else 1)}
        gateways = {f"gateway{n}": free_address() for n in range(2)}
        for name, address in schedulers.items():
            settings = {"scheduler_listen": address}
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
            self.services[name] = yard.start_gateway(
                wait=False,
                gateway_listen=address,
                http_listen=free_address(),
                schedulers=self._through(name, schedulers),
            )
        for name in (f"node{n}" for n in range(self.node_count)):
            journal = {"CHAOS_JOURNAL": str(self.journal)}
            self.services[name] = yard.start_node(
                NODE_CONFIG, wait=False, env=journal, address=self._through(name, gateways)
            )
        self._addresses = self._through("clients", gateways).split(",")
        for service in self.services.values():
            service.wait_ready()
        return self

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

    def complaints(self):
        """Exits that no fault caused, and tracebacks."""
        for name, service in self.services.items():
            if service.process.poll() is not None:
                yield f"{name} exited by itself: see {service.log}"
            if count := service.log.read_text().count("Traceback (most recent call last)"):
                yield f"{name} logged {count} tracebacks: see {service.log}"
