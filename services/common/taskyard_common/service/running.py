"""How each long-running process starts, logs and stops."""

import asyncio
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

import structlog

from taskyard.errors import TaskyardError
from taskyard.home import Home
from taskyard_common.settings import Process, ServiceHome, load_settings

# Exit status for a fault that a restart would not cure (EX_CONFIG), so that a supervisor gives up.
EXIT_MISCONFIGURED = 78
_LEAST_COLLECTION_PAUSE = 20.0


class _Logger(structlog.WriteLogger):
    """A log on a full disk loses lines, and stops nothing."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = exception = critical = msg


def configure_logging(service: Process, home: Home) -> None:
    """Log to stderr: readable on a terminal, JSON lines otherwise."""
    settings = home.settings if isinstance(home, ServiceHome) else load_settings(home, service)
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    rendering: list[structlog.typing.Processor]
    if sys.stderr.isatty():
        console = structlog.dev.ConsoleRenderer(
            colors=not os.environ.get("NO_COLOR"),
            exception_formatter=structlog.dev.plain_traceback,
            repr_native_str=True,
        )
        rendering = [structlog.processors.TimeStamper("%H:%M:%S", utc=False), console]
    else:
        stamp = structlog.processors.TimeStamper("iso")
        rendering = [stamp, structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Logger(sys.stderr),
        cache_logger_on_first_use=True,
    )
    structlog.contextvars.bind_contextvars(service=service)


def _collect_cycles_after(pause: float) -> None:
    """Ended streams leave cycles that hold gRPC's memory, yet too few objects to start a collection.
    The next pause keeps this to a thousandth of the time, however large the heap."""

    def collect() -> None:
        began = time.thread_time()
        gc.collect()
        _collect_cycles_after(max(_LEAST_COLLECTION_PAUSE, 1000 * (time.thread_time() - began)))

    asyncio.get_running_loop().call_later(pause, collect)


def run_service(
    service: Process,
    serve: Callable[[ServiceHome, asyncio.Event], Coroutine[Any, Any, None]],
    loop_factory: Callable[[], asyncio.AbstractEventLoop] | None = None,
    flags: Mapping[str, object] | None = None,
) -> int:
    """Run `serve` until it returns, and give the exit status. SIGTERM and SIGINT set its event.
    `flags` are settings from the command line."""

    async def main() -> None:
        home, stopping = ServiceHome(service, flags), asyncio.Event()
        configure_logging(service, home)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        _collect_cycles_after(_LEAST_COLLECTION_PAUSE)
        await serve(home, stopping)

    # Batches allocate thousands of short-lived objects, and the default would scan after every 700.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    try:
        with asyncio.Runner(loop_factory=loop_factory) as runner:
            runner.run(main())
    except TaskyardError as error:
        print(f"taskyard {service}: {error.message}", file=sys.stderr)
        return EXIT_MISCONFIGURED
    return 0
