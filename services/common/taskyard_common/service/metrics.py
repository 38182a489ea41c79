"""Serving Prometheus metrics. Services count in plain numbers, and only a scrape builds metrics from them."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import structlog
from cryptography import x509
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from taskyard import __version__
from taskyard._transport.channels import split_address
from taskyard.errors import failed_precondition
from taskyard.home import Home

log = structlog.get_logger()

Measure = Callable[[], Coroutine[Any, Any, list[Metric]]]
# One number, or numbers by the value of one label or by the values of several.
Values = float | Mapping[str, float] | Mapping[tuple[str, str], float] | Mapping[tuple[str, str, str], float]

OTHER = "(other)"
CALL_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_SCRAPE_SECONDS = 10


class Capped(dict[str, str]):
    """Label values for names that users choose: the first so many keep theirs, and the rest share one."""

    def __init__(self, most: int) -> None:
        self._most = most

    def __missing__(self, name: str) -> str:
        return OTHER if len(self) >= self._most else self.setdefault(name, name)


class Histogram:
    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, value: float, times: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += times
        self.sum += value * times


def gauge(name: str, help: str, values: Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"taskyard_{name}", help, labels=labels), values)


def counter(name: str, help: str, values: Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"taskyard_{name}", help, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Values) -> Metric:
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric((key,) if isinstance(key, str) else key, value)
    return family


def histogram(name: str, help: str, values: Histogram | Mapping[str, Histogram], *label: str) -> Metric:
    family = HistogramMetricFamily(f"taskyard_{name}", help, labels=label)
    for key, each in values.items() if isinstance(values, Mapping) else [("", values)]:
        bounds = [*(str(float(bound)) for bound in each.bounds), "+Inf"]
        buckets = list(zip(bounds, accumulate(each.counts), strict=True))
        family.add_metric([key] if label else [], buckets, each.sum)
    return family


def serve_metrics(address: str, service: str, home: Home, measure: Measure) -> None:
    """For the life of the process. `measure` runs on the event loop; text and sockets are left to threads."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Service(service, home, measure))
    host, port = split_address(address)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise failed_precondition(
            f"Cannot serve metrics on {address} ({error}): give this process an address of its own "
            f"with the setting {service}_metrics_listen"
        ) from None
    # A caller that stays silent must not keep its thread.
    server.RequestHandlerClass.timeout = _SCRAPE_SECONDS  # type: ignore[attr-defined]
    server.handle_error = lambda *_: None  # type: ignore[method-assign]
    log.info("serving metrics", address=address)


class _Service(Collector):
    def __init__(self, service: str, home: Home, measure: Measure) -> None:
        self._service, self._home, self._measure = service, home, measure
        self._loop = asyncio.get_running_loop()

    def collect(self) -> Iterable[Metric]:
        measuring = asyncio.run_coroutine_threadsafe(self._measure(), self._loop)
        try:
            yield from measuring.result(_SCRAPE_SECONDS)
        finally:
            measuring.cancel()
        build = {(self._service, __version__): 1}
        yield gauge("build_info", "The process's role and release.", build, "role", "version")
        expiries = dict(self._expiries())
        yield gauge(
            "certificate_expiry_timestamp_seconds", "When a TLS certificate expires.", expiries, "setting"
        )

    def _expiries(self) -> Iterator[tuple[str, float]]:
        for setting in ("tls_cert", "tls_ca"):
            if path := self._home.get(setting):
                with suppress(OSError, ValueError):  # It is being replaced.
                    chain = x509.load_pem_x509_certificates(Path(path).expanduser().read_bytes())
                    # A chain needs all of its certificates, and a bundle of authorities only one.
                    decisive = min if setting == "tls_cert" else max
                    yield setting, decisive(each.not_valid_after_utc for each in chain).timestamp()
