"""A loopback TCP proxy that can cut, stall or delay a link, in both directions or one.

It runs in a thread of its own, so blocking and async code can both use it:

    with Proxy(yard.address) as proxy:
        client = yard.client(address=proxy.address)
        proxy.stall(up=False)  # Requests arrive and answers do not.

`python -m tests.support.proxy TARGET DELAY` runs one as a process, and prints its address.
"""

import asyncio
import signal
import sys
import threading
from collections import deque

from tests.support.yard import free_address

HIGH_WATER_BYTES = 1024 * 1024


class Proxy:
    """Up is toward `target`. `delay` is the seconds added to each round trip, and may be changed."""

    def __init__(self, target, delay=0.0):
        self.target, self.delay, self.address = target, delay, free_address()
        self.connections = 0
        self._stalled = set()
        self._ends = set()
        self._server = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.heal()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def drop(self):
        """End the open connections, losing whatever they hold. New ones are accepted."""
        self._run(self._drop())

    def cut(self):
        """Like drop, and refuse new connections until healed."""
        self._run(self._drop(stop_listening=True))

    def stall(self, up=True, down=True):
        """Silently hold the traffic, and any close, in these directions until healed."""
        self._run(self._stall({way for way, chosen in (("up", up), ("down", down)) if chosen}))

    def heal(self):
        """Accept connections and deliver what was held."""
        self._run(self._heal())

    def held(self, way):
        """How many bytes wait to go "up" or "down"."""
        return sum(end.waiting_bytes for end in list(self._ends) if end.way == way)

    def holds(self, text):
        return any(text in data for end in list(self._ends) for _, data in list(end.waiting))

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _drop(self, stop_listening=False):
        if stop_listening and self._server:
            self._server.close()
            self._server = None
        for end in list(self._ends):
            end.abort()
        await asyncio.sleep(0)  # Transports close their sockets on the next turn.

    async def _stall(self, ways):
        self._stalled = ways
        for end in list(self._ends):
            end.forward()

    async def _heal(self):
        if not self._server:
            self._server = await self._loop.create_server(lambda: _End(self), *self.address.split(":"))
        await self._stall(set())


class _End(asyncio.Protocol):
    """One socket, and what it has received that the other has yet to send."""

    def __init__(self, proxy, other=None):
        self.proxy, self.other, self.way = proxy, other, "down" if other else "up"
        self.waiting, self.waiting_bytes = deque(), 0
        self.timer = None
        self.writable = True
        self.aborted = False

    def connection_made(self, transport):
        self.transport = transport
        self.proxy._ends.add(self)
        if self.other:
            self.other.other = self
            if self.other.aborted:
                self.abort()
            self.other.forward()
        elif not self.proxy._server:
            self.abort()
        else:
            self.proxy.connections += 1
            self.dialling = asyncio.ensure_future(self._dial())

    async def _dial(self):
        try:
            host, port = self.proxy.target.split(":")
            await self.proxy._loop.create_connection(lambda: _End(self.proxy, self), host, port)
        except OSError:
            self.abort()

    def data_received(self, data):
        # The whole delay goes one way, because timers round each wait up to a millisecond.
        due = self.proxy._loop.time() + (self.proxy.delay if self.way == "down" else 0)
        self.waiting.append((due, data))
        self.waiting_bytes += len(data)
        if self.waiting_bytes > HIGH_WATER_BYTES:
            self.transport.pause_reading()
        self.forward()

    def connection_lost(self, error):
        self.waiting.append((0, b""))
        self.forward()
        self.resume_writing()

    def pause_writing(self):
        self.writable = False

    def resume_writing(self):
        self.writable = True
        if self.other:
            self.other.forward()

    def abort(self):
        self.aborted = True
        self.proxy._ends.discard(self)
        self.transport.abort()

    def forward(self):
        if self.timer:
            self.timer.cancel()
        if self.aborted or not self.other or self.way in self.proxy._stalled:
            return
        while self.waiting and self.other.writable:
            due, data = self.waiting[0]
            if due > self.proxy._loop.time():
                self.timer = self.proxy._loop.call_at(due, self.forward)
                break
            self.waiting.popleft()
            self.waiting_bytes -= len(data)
            if not data:
                self.proxy._ends.discard(self)
                self.other.transport.close()
            elif not self.other.transport.is_closing():
                self.other.transport.write(data)
        if self.waiting_bytes <= HIGH_WATER_BYTES:
            self.transport.resume_reading()


if __name__ == "__main__":
    print(Proxy(sys.argv[1], float(sys.argv[2])).address, flush=True)
    signal.pause()
