"""Runs a check or a setup, and keeps the end of what it printed."""

import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from taskyard._support.limits import KIB
from taskyard._support.times import duration
from taskyard.redaction import guesser
from taskyard.v1.log_pb2 import LOG_KIND_STDERR, LogEntry
from taskyard.v1.secret_service_pb2 import FetchSecretsResponse
from taskyard.v1.task_pb2 import CheckRun
from taskyard_common.colours import uncoloured
from taskyard_node.contract import Access, Confinement
from taskyard_node.sandbox.network.gates import Narrow
from taskyard_node.task_io.pipes import Tail, communicate
from taskyard_node.task_io.prompts import describe_check
from taskyard_node.task_io.secrets import Secrets

TAIL_LENGTH = 4 * KIB


class AttemptContext(Protocol):
    """What setups, services and checks need of the attempt that they run for."""

    @property
    def secrets(self) -> Secrets: ...

    @property
    def network(self) -> Narrow | None:
        """None if its processes have the internet."""

    @property
    def is_automatic(self) -> bool:
        """Whether someone else chose the task's text, and perhaps its commit."""

    async def fetch_secrets(self, names: Sequence[str]) -> FetchSecretsResponse: ...

    async def ask_for_hosts(self, refusals: int, output: str) -> bool:
        """For checks that failed with this output: whether the user allows a host that they were refused."""

    def confine(self, access: Access) -> AbstractAsyncContextManager[Confinement]:
        """Behind the attempt's own gate, unless the access has one."""

    async def log(self, entry: LogEntry) -> None: ...

    def notice(self, text: str) -> None: ...

    def note(self, text: str) -> None:
        """A notice that the result keeps too."""

    def elapsed(self) -> float: ...

    def waiting(self) -> AbstractAsyncContextManager[None]:
        """Time in this block is another task's, and counts toward no timeout."""


def shell(command: str) -> list[str]:
    return ["/bin/sh", "-c", command]


async def run_command(
    attempt: AttemptContext, confinement: Confinement, name: str, argv: Sequence[str]
) -> CheckRun:
    """It gets none of the executor's variables or files."""
    tail, started = Tail(TAIL_LENGTH), attempt.elapsed()
    # Redacted before it is cut, or the cut could leave half of a secret.
    stdout, stderr = attempt.secrets.exact.stream(), attempt.secrets.exact.stream()

    async def keep(text: str) -> None:
        tail.add(text)
        await attempt.log(LogEntry(kind=LOG_KIND_STDERR, text=text))

    attempt.notice(f"Running: {name}")
    async with confinement.spawn(argv) as process:
        status = await communicate(
            process, "", lambda text: keep(stdout.feed(text)), lambda text: keep(stderr.feed(text))
        )
    await keep(stdout.flush() + stderr.flush())
    took = duration(attempt.elapsed() - started)
    # Colours may have split a secret.
    output = attempt.secrets.exact.text(uncoloured(whole_lines(tail.text)))
    return CheckRun(command=name, exit_code=status, output_tail=output, duration=took)


def whole_lines(tail: str) -> str:
    """Less a first line that was cut, in which a secret might no longer look like one."""
    return tail if len(tail) < TAIL_LENGTH else re.sub(r"\A(.*\n(?=.)|\S*)", "", tail[-TAIL_LENGTH:], count=1)


def for_people(ran: CheckRun, length: int) -> str:
    """An agent gets the output exactly. People get it with what looks like a secret hidden."""
    shown = CheckRun(command=ran.command, exit_code=ran.exit_code, output_tail=guesser.text(ran.output_tail))
    return describe_check(shown, length)
