"""The channel from a request's source task to its target task."""

from typing import Generic, TypeVar

import trio

T = TypeVar("T")

MAX_BATCHES = 16
MAX_BYTES = 128 << 10


class Bus(Generic[T]):
    """A memory channel bounded in bytes as well as in batches. One batch always fits, whatever its size."""

    __slots__ = ("_bytes", "_receiver", "_room", "_sender")

    def __init__(self) -> None:
        self._sender, self._receiver = trio.open_memory_channel[tuple[T, int]](MAX_BATCHES)
        self._bytes = 0
        self._room: trio.Event | None = None

    def offer(self, batch: T, size: int) -> bool:
        """Send without a trip through the scheduler, if there is room."""
        if self._bytes and self._bytes + size > MAX_BYTES:
            return False
        try:
            self._sender.send_nowait((batch, size))
        except trio.WouldBlock:
            return False
        self._bytes += size
        return True

    async def send(self, batch: T, size: int) -> None:
        while not self.offer(batch, size):
            self._room = trio.Event()
            await self._room.wait()

    async def receive(self) -> T:
        batch, size = await self._receiver.receive()
        self._bytes -= size
        if self._room is not None:
            self._room.set()
            self._room = None
        return batch
