"""The scheduler's metrics and traces. They watch what is committed, and decide nothing."""

from typing import TYPE_CHECKING, Protocol

from taskyard.home import Home
from taskyard_common.service.telemetry import metrics_address, start_tracer
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.core.model.state import State

if TYPE_CHECKING:
    from taskyard_scheduler.replica import Replica


class Observer(Protocol):
    def begin(self, state: State) -> None:
        """A spell of leadership starts, and the state is about to be loaded."""

    def loaded(self, state: State) -> None:
        """It has been loaded, and no batch has changed it yet."""

    def closed(self, changes: Changes) -> None:
        """A batch is about to be committed. Only now are its tasks as it left them."""

    def committed(self, changes: Changes, seconds: float) -> None:
        """It is durable, and its commit took so long."""


def observe(home: Home, replica: "Replica") -> None:
    if address := metrics_address(home, "scheduler"):
        from taskyard_common.service.metrics import serve_metrics
        from taskyard_scheduler.telemetry.metrics import Metrics

        replica.observers.append(metrics := Metrics(replica))
        serve_metrics(address, "scheduler", home, metrics.measure)
    if tracer := start_tracer("scheduler"):
        from taskyard_scheduler.telemetry.traces import Traces

        replica.observers.append(Traces(tracer, replica.store))
