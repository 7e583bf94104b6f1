"""The channel from a request's source task to its target task."""

from collections import deque
from typing import Any, Generic, TypeVar

import trio

T = TypeVar("T")

MAX_BATCHES = 16
MAX_BYTES = 128 << 10
_LEAST_CHARGE = MAX_BYTES // MAX_BATCHES
_SPARE: deque[tuple[trio.MemorySendChannel[Any], trio.MemoryReceiveChannel[Any]]] = deque(maxlen=64)
"""Channels that were left empty. Opening one costs as much as sending ten batches."""


class Bus(Generic[T]):
    """A memory channel bounded in bytes as well as in batches. One batch always fits, whatever its size."""

    __slots__ = ("_bytes", "_receiver", "_room", "_sender")

    _sender: trio.MemorySendChannel[tuple[T, int]]
    _receiver: trio.MemoryReceiveChannel[tuple[T, int]]

    def __init__(self) -> None:
        try:
            self._sender, self._receiver = _SPARE.pop()
        except IndexError:
            self._sender, self._receiver = trio.open_memory_channel(MAX_BATCHES + 1)
        self._bytes = 0
        self._room: trio.Event | None = None

    def offer(self, batch: T, size: int) -> bool:
        """Send without a trip through the scheduler, if there is room."""
        if size < _LEAST_CHARGE:
            size = _LEAST_CHARGE
        if self._bytes and self._bytes + size > MAX_BYTES:
            return False
        self._sender.send_nowait((batch, size))
        self._bytes += size
        return True

    async def send(self, batch: T, size: int) -> None:
        while not self.offer(batch, size):
            self._room = trio.Event()
            await self._room.wait()

    def end_with(self, batch: T) -> None:
        """Send the last batch, for which a place is kept."""
        self._sender.send_nowait((batch, 0))
        self._bytes += 2 * MAX_BYTES

    async def receive(self) -> T:
        batch, size = await self._receiver.receive()
        self._bytes -= size
        if self._room is not None:
            self._room.set()
            self._room = None
        return batch

    def close(self) -> None:
        """For when both tasks have ended."""
        if not self._bytes:
            _SPARE.append((self._sender, self._receiver))
        del self._sender, self._receiver
