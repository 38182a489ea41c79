"""The blocking client: AsyncClient's methods, run on an event loop in a thread of its own."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from functools import cache, wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from taskyard.client import AsyncClient
from taskyard.errors import failed_precondition
from taskyard.home import Home

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_starting = threading.Lock()


@cache
def _loop() -> tuple[asyncio.AbstractEventLoop, int]:
    """One loop for all clients, because gRPC supports only one in a process, and that process's id."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="taskyard", daemon=True).start()
    return loop, os.getpid()


def _run(awaitable: Awaitable[Value]) -> Value:
    async def result() -> Value:
        return await awaitable

    with _starting:
        loop, owner = _loop()
    if owner != os.getpid():
        raise failed_precondition(
            "gRPC cannot work in a fork of a process that has used it: start workers with spawn"
        )
    future = asyncio.run_coroutine_threadsafe(result(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C the call must not go on behind the caller's back.


def _blocking(
    method: Callable[Concatenate[AsyncClient, Arguments], Awaitable[Value]],
) -> Callable[Concatenate["Client", Arguments], Value]:
    @wraps(method)
    def call(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        return _run(method(client._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, Arguments], AsyncGenerator[Value, None]],
) -> Callable[Concatenate["Client", Arguments], Generator[Value, None, None]]:
    @wraps(method)
    def iterate(
        client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Generator[Value, None, None]:
        # If this is abandoned, asyncio closes `items` on its loop, which ends the call.
        items = method(client._client, *args, **kwargs)
        while (item := _run(anext(items, None))) is not None:
            yield item

    return iterate


class Client:
    """AsyncClient for code that blocks. Any number of threads may share one."""

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        token: str | None = None,
        project: str | None = None,
        home: Home | None = None,
        *,
        retry_for: float | None = None,
    ) -> None:
        self._client = AsyncClient(address, token, project, home, retry_for=retry_for)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def project(self) -> str:
        return self._client.project

    close = _blocking(AsyncClient.close)
    call = _blocking(AsyncClient.call)
    submit = _blocking(AsyncClient.submit)
    submit_many = _blocking(AsyncClient.submit_many)
    get = _blocking(AsyncClient.get)
    wait = _blocking(AsyncClient.wait)
    explain = _blocking(AsyncClient.explain)
    cancel = _blocking(AsyncClient.cancel)
    approve = _blocking(AsyncClient.approve)
    reject = _blocking(AsyncClient.reject)
    retry = _blocking(AsyncClient.retry)
    cancel_many = _blocking(AsyncClient.cancel_many)
    approve_many = _blocking(AsyncClient.approve_many)
    reject_many = _blocking(AsyncClient.reject_many)
    retry_many = _blocking(AsyncClient.retry_many)
    amend = _blocking(AsyncClient.amend)
    compare = _blocking(AsyncClient.compare)
    pick = _blocking(AsyncClient.pick)
    attach = _blocking(AsyncClient.attach)
    answer = _blocking(AsyncClient.answer)
    merge = _blocking(AsyncClient.merge)
    rebase = _blocking(AsyncClient.rebase)
    open_pull_request = _blocking(AsyncClient.open_pull_request)
    assign = _blocking(AsyncClient.assign)
    status = _blocking(AsyncClient.status)
    set_node_mode = _blocking(AsyncClient.set_node_mode)
    remove_node = _blocking(AsyncClient.remove_node)
    update_account = _blocking(AsyncClient.update_account)
    download = _blocking(AsyncClient.download)
    upload = _blocking(AsyncClient.upload)
    create_schedule = _blocking(AsyncClient.create_schedule)
    schedule = _blocking(AsyncClient.schedule)
    update_schedule = _blocking(AsyncClient.update_schedule)
    run_schedule = _blocking(AsyncClient.run_schedule)
    pause_schedule = _blocking(AsyncClient.pause_schedule)
    delete_schedule = _blocking(AsyncClient.delete_schedule)
    set_secret = _blocking(AsyncClient.set_secret)
    secrets = _iterating(AsyncClient.secrets)
    delete_secret = _blocking(AsyncClient.delete_secret)
    guidance = _blocking(AsyncClient.guidance)
    set_instructions = _blocking(AsyncClient.set_instructions)
    set_skill = _blocking(AsyncClient.set_skill)
    delete_skill = _blocking(AsyncClient.delete_skill)

    stream = _iterating(AsyncClient.stream)
    pages = _iterating(AsyncClient.pages)
    answers = _iterating(AsyncClient.answers)
    watch = _iterating(AsyncClient.watch)
    logs = _iterating(AsyncClient.logs)
    list_tasks = _iterating(AsyncClient.list_tasks)
    export = _iterating(AsyncClient.export)
    events = _iterating(AsyncClient.events)
    watch_events = _iterating(AsyncClient.watch_events)
    nodes = _iterating(AsyncClient.nodes)
    repositories = _iterating(AsyncClient.repositories)
    artifacts = _iterating(AsyncClient.artifacts)
    schedules = _iterating(AsyncClient.schedules)
