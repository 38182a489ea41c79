"""Chooses handlers that also count or trace, if that is wanted."""

from taskyard_common.service.telemetry import metrics_address, start_tracer
from taskyard_common.settings import ServiceHome
from taskyard_gateway.access.control import Access
from taskyard_gateway.handlers.base import Handlers
from taskyard_gateway.upstream.schedulers import Schedulers


def new_handlers(home: ServiceHome, access: Access, schedulers: Schedulers) -> Handlers:
    layers: list[type[Handlers]] = []
    if address := metrics_address(home, "gateway"):
        from taskyard_gateway.handlers.metrics import CountingHandlers

        layers.append(CountingHandlers)
    if tracer := start_tracer("gateway"):
        from taskyard_gateway.handlers.tracing import TracingHandlers

        layers.append(TracingHandlers)
    handlers: Handlers = type("Handlers", (*layers, Handlers), {"tracer": tracer})(
        home.settings, access, schedulers
    )
    if address and isinstance(handlers, CountingHandlers):
        handlers.serve_metrics(address, home)
    return handlers
