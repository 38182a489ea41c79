"""The node's end of a supervisor: a process's streams, its exit, and the orders for its tree."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import cache_from_source
from pathlib import Path

from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED
from taskyard_node.contract import Access, AttemptFailed
from taskyard_node.sandbox import root_seal, supervisor

PYTHON = Path(sys.executable).resolve()
_SOURCE = Path(supervisor.__file__).resolve()
SUPERVISOR_FILES = tuple(
    Path(path)
    for source in (_SOURCE, Path(root_seal.__file__).resolve())
    for path in (source, cache_from_source(source, optimization=""))
)
# An import uses the cached bytecode, where a script is compiled at each start, for a third of its time.
_IMPORT = "import sys; sys.path.append(sys.argv[1]); import supervisor; supervisor.main(sys.argv[2])"
SUPERVISOR_COMMAND = (str(PYTHON), "-I", "-S", "-B", "-c", _IMPORT, str(_SOURCE.parent))
# A stream that nobody reads buffers twice this, then blocks its writer.
_BUFFER_BYTES = 2**18
_PIPE_CAPACITY = 2**20
_TIMEOUT_SECONDS = 30


class SupervisorLost(Exception):
    """The supervisor could not be started or reached. The message has the cause and the remedy."""


@dataclass
class Launch:
    """A supervisor that waits for its request, and what the mode adds to that request."""

    control: socket.socket
    #: The supervisor, or the process that it is under.
    pid: int
    env: Mapping[str, str] = field(default_factory=dict)
    shared: Sequence[str] = ()
    #: Sent before the request.
    orders: bytes = b""
    ended_cleanly: bool = False


Launcher = Callable[[Sequence[str], Access], AbstractAsyncContextManager[Launch]]


@asynccontextmanager
async def local_supervisor(
    command: Sequence[str], env: Mapping[str, str]
) -> AsyncIterator[tuple[socket.socket, int]]:
    """Run a command that leads to a supervisor. Gives the socket to it, and the command's pid."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            starting = asyncio.create_task(
                asyncio.create_subprocess_exec(
                    *command,
                    stdin=theirs.fileno(),
                    stdout=asyncio.subprocess.DEVNULL,
                    stderr=asyncio.subprocess.PIPE,
                    env=env,
                    cwd="/",
                    start_new_session=True,
                )
            )
            try:
                child = await asyncio.shield(starting)
            except asyncio.CancelledError:
                # asyncio would kill bubblewrap alone, whose child then waits for it for ever.
                supervisor.send_signal(-(await starting).pid, signal.SIGKILL)
                raise
        ours.setblocking(False)
        try:
            yield ours, child.pid
        except (ConnectionError, EOFError):
            assert child.stderr
            ours.close()
            complaint = (await child.stderr.read(2000)).decode(errors="replace")
            raise SupervisorLost(" ".join(complaint.split()) or "its supervising process ended") from None
        finally:
            ours.close()
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(child.wait(), 2)
            finally:
                if child.returncode is None:
                    supervisor.send_signal(-child.pid, signal.SIGKILL)


async def new_socket(control: socket.socket, family: socket.AddressFamily) -> socket.socket | None:
    """A TCP socket in the supervisor's network namespace. None if the kernel lacks the family."""
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(control, supervisor.NEW_SOCKET[family])
    answered = asyncio.Event()
    loop.add_reader(control, answered.set)
    try:
        await answered.wait()
    finally:
        loop.remove_reader(control)
    answer, descriptors, _, _ = socket.recv_fds(control, 1, 1)
    if not answer:
        raise EOFError
    return socket.socket(fileno=descriptors[0]) if descriptors else None


class _Output(asyncio.ReadTransport):
    """A pipe whose stream can be ended from this side without losing what it holds."""

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self.reader = asyncio.StreamReader(_BUFFER_BYTES)
        self.reader.set_transport(self)
        self._ours, self.theirs = os.pipe()
        self._open = True
        os.set_blocking(self._ours, False)
        self.resume_reading()

    def pause_reading(self) -> None:
        if self._open:
            self._loop.remove_reader(self._ours)

    def resume_reading(self) -> None:
        if self._open:
            self._loop.add_reader(self._ours, self._on_readable)

    def close(self) -> None:
        """End the stream after what is in the pipe now, whoever may still hold its other end."""
        if self._open:
            self._read(_PIPE_CAPACITY)
            self.pause_reading()
            self._open = False
            os.close(self._ours)
            self.reader.feed_eof()

    def _on_readable(self) -> None:
        if not self._read(2**16):
            self.close()

    def _read(self, size: int) -> bool:
        """False at the end of the pipe."""
        try:
            self.reader.feed_data(data := os.read(self._ours, size))
        except BlockingIOError:
            return True
        return bool(data)


class SupervisedProcess:
    """A process under a supervisor. Death by signal N is the exit status -N."""

    stdin: asyncio.StreamWriter

    def __init__(self, launch: Launch) -> None:
        self.pid, self.cpu_seconds, self.largest_process = launch.pid, 0.0, 0
        self._launch = launch
        self._control = launch.control
        self._received = b""
        self._outputs = (_Output(), _Output())
        self.stdout, self.stderr = (output.reader for output in self._outputs)
        self._input: asyncio.WriteTransport | None = None
        self._exit: asyncio.Task[int] | None = None

    async def start(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        loop = asyncio.get_running_loop()
        their_input, our_input = os.pipe()
        theirs = [their_input, *(output.theirs for output in self._outputs)]
        try:
            self._input, protocol = await loop.connect_write_pipe(
                lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), os.fdopen(our_input, "wb", 0)
            )
            self.stdin = asyncio.StreamWriter(self._input, protocol, None, loop)
            for descriptor in theirs if self._launch.shared else ():
                os.fchmod(descriptor, 0o666)  # Otherwise the runner's user could not open /dev/stdout.
            await loop.sock_sendall(self._control, self._launch.orders)
            socket.send_fds(self._control, [supervisor.START], theirs)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        variables = [f"{name}={value}" for name, value in {**env, **self._launch.env}.items()]
        try:
            request = supervisor.pack_request(str(cwd), list(argv), variables, list(self._launch.shared))
        except ValueError as error:
            raise _cannot_run(argv, f"{error}; remove it") from None
        await loop.sock_sendall(self._control, request)
        verdict, _, reason = (await self._next_line()).partition(" ")
        if verdict != "started":
            self._launch.ended_cleanly = True
            raise _cannot_run(argv, f"{reason}; check that it is installed and on the node's PATH")
        self._exit = asyncio.create_task(self._await_exit())

    async def wait(self) -> int:
        assert self._exit
        return await asyncio.shield(self._exit)

    def order(self, order: bytes) -> None:
        with suppress(OSError):
            self._control.send(order)

    def kill(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    async def end(self) -> None:
        """Kill the tree, and wait until it is gone."""
        self.kill()
        try:
            if self._exit:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._exit, _TIMEOUT_SECONDS)
        finally:
            self._close_streams()

    async def _await_exit(self) -> int:
        try:
            status, cpu_seconds, largest = (await self._next_line()).removeprefix("exited ").split()
            self.cpu_seconds, self.largest_process = float(cpu_seconds), int(largest)
            self._launch.ended_cleanly = True
            return int(status)
        except (EOFError, OSError, ValueError):
            return -signal.SIGKILL
        finally:
            self._close_streams()

    def _close_streams(self) -> None:
        for output in self._outputs:
            output.close()
        if self._input and (not self._input.is_closing() or self._input.get_write_buffer_size()):
            self._input.abort()

    async def _next_line(self) -> str:
        while b"\n" not in self._received:
            more = await asyncio.get_running_loop().sock_recv(self._control, 1024)
            if not more or len(self._received) > 4096:
                raise EOFError
            self._received += more
        line, _, self._received = self._received.partition(b"\n")
        return line.decode(errors="replace")


def _cannot_run(argv: Sequence[str], why: str) -> AttemptFailed:
    return AttemptFailed(FAILURE_CODE_EXECUTOR_FAILED, f"Cannot run {quoted(argv[0], 200)}: {why}")
