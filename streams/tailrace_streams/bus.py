"""The channel from a request's source task to its target task."""

from collections import deque
from typing import Generic, TypeVar

import trio

from tailrace_streams.doorbell import Doorbell

T = TypeVar("T")

MAX_BATCHES = 16
MAX_BYTES = 128 << 10
_LEAST_CHARGE = MAX_BYTES // MAX_BATCHES


class Bus(Generic[T]):
    """A memory channel for one receiver, bounded in bytes as well as in batches. One batch always fits.

    Trio's own counts only items, and on a paced stream it costs more than translating the event does.
    """

    __slots__ = ("_arrival", "_batches", "_bytes", "_room")

    def __init__(self) -> None:
        self._batches: deque[tuple[T, int]] = deque()
        self._bytes = 0
        self._arrival = Doorbell()
        self._room: trio.Event | None = None

    def offer(self, batch: T, size: int) -> bool:
        """Send without a trip through the scheduler, if there is room."""
        if size < _LEAST_CHARGE:
            size = _LEAST_CHARGE
        if self._bytes and self._bytes + size > MAX_BYTES:
            return False
        self._batches.append((batch, size))
        self._bytes += size
        self._arrival.ring()
        return True

    async def send(self, batch: T, size: int) -> None:
        while not self.offer(batch, size):
            self._room = trio.Event()
            await self._room.wait()

    def end_with(self, batch: T) -> None:
        """Send the last batch, however full the bus is."""
        self._batches.append((batch, 0))
        self._bytes += 2 * MAX_BYTES  # it stays full from now on, so that nothing can follow
        self._arrival.ring()

    async def receive(self) -> T:
        """A checkpoint only if it must wait. The bus cannot fill again until the receiver does."""
        if not self._batches:
            await self._arrival.wait()
        batch, size = self._batches.popleft()
        self._bytes -= size
        if self._room is not None:
            self._room.set()
            self._room = None
        return batch
