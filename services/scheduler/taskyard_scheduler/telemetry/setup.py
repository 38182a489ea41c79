"""Starts the observers that the settings ask for. Their libraries are imported only then."""

from taskyard_common.service.telemetry import metrics_address, start_tracer
from taskyard_common.settings import ServiceHome
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.telemetry.logs import EventLogger


def add_observers(home: ServiceHome, replica: Replica) -> None:
    replica.observers.append(EventLogger())
    if address := metrics_address(home, "scheduler"):
        from taskyard_common.service.metrics import serve_metrics
        from taskyard_scheduler.telemetry.metrics import Metrics

        replica.observers.append(metrics := Metrics(replica))
        serve_metrics(address, "scheduler", home, metrics.measure)
    if tracer := start_tracer("scheduler"):
        from taskyard_scheduler.telemetry.traces import Traces

        replica.observers.append(Traces(tracer, replica.store))
