"""An account with a model's service, which executors on any number of nodes may spend."""

from taskyard.v1 import fleet_service_pb2


class Account:
    def __init__(self, stored: fleet_service_pb2.Account) -> None:
        self.name = stored.name
        self.stored = stored
        self.running = 0
        # Once a limit should have lifted, one task tries first. This is its sequence number.
        self.probe: int | None = None
        # The tasks that have tried in vain, the latest last. A new leader starts the rotation again.
        self.failed_probes: list[int] = []
        self.read_settings()

    def read_settings(self) -> None:
        self.max_running = self.stored.max_running
        self.probing = self.stored.probing
        self.parked = self.stored.HasField("parked_until") and not self.probing

    @property
    def closed(self) -> bool:
        return self.parked or self.probe is not None

    @property
    def at_cap(self) -> bool:
        return 0 < self.max_running <= self.running
