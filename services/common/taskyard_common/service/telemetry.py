"""Whether metrics and traces are wanted. A service imports their libraries only if they are."""

import os
from typing import TYPE_CHECKING

import structlog

from taskyard_common.settings import ServiceHome

if TYPE_CHECKING:
    from taskyard_common.service.tracing import Tracer

log = structlog.get_logger()


def metrics_address(home: ServiceHome, service: str) -> str:
    """Where the service serves metrics, or "" for nowhere."""
    address = getattr(home.settings, f"{service}_metrics_listen") or home.settings.metrics_listen
    return "" if address == "off" else address


def _otlp_variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
        f"OTEL_EXPORTER_OTLP_{name}", ""
    )


def start_tracer(service: str) -> "Tracer | None":
    """The variables may be meant for other programs, so no fault in them stops a service."""
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").lower()
    wanted = "otlp" in exporters if exporters else _otlp_variable("ENDPOINT")
    if not wanted or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        from taskyard_common.service.tracing import Tracer

        return Tracer(service, (_otlp_variable("PROTOCOL") or "grpc").partition("/")[0])
    except ImportError as error:
        remedy = "install taskyard[otel], and use the protocol grpc or install the exporter for yours"
        log.warning("traces are off", cause=str(error), remedy=remedy)
    except (OSError, ValueError) as error:
        log.warning("traces are off", cause=str(error), remedy="correct the OTEL_ variables")
    return None
