"""Passing accepted connections from the supervisor to a worker.

SO_REUSEPORT would spare this step, but it spreads a handful of connections unevenly on Linux and not at all on macOS,
and resets those that were waiting for a worker that dies. A worker acknowledges each connection with a byte. Until then
the supervisor keeps it open, and can deal it to another.
"""

import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from trio.lowlevel import wait_readable


class Dealer:
    """The supervisor's end."""

    def __init__(self, channel: socket.socket) -> None:
        channel.setblocking(False)
        self._channel = channel
        self.unacknowledged: deque[socket.socket] = deque()

    def deal(self, connection: socket.socket) -> bool:
        try:
            socket.send_fds(self._channel, [b"."], [connection.fileno()])
        except OSError:
            return False
        self.unacknowledged.append(connection)
        return True

    async def run(self) -> None:
        while True:
            await wait_readable(self._channel)
            if not self.read_acknowledgements():
                return

    def read_acknowledgements(self) -> bool:
        """False once the worker has gone."""
        try:
            received = self._channel.recv(1 << 16)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        for _ in received:
            self.unacknowledged.popleft().close()
        return bool(received)


async def receive_connections(channel: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    """The worker's end. Returns when the supervisor closes the channel."""
    channel.setblocking(False)
    while True:
        await wait_readable(channel)
        try:
            byte, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
        except BlockingIOError:
            continue
        except OSError:
            return
        if not byte:
            return
        with suppress(OSError):
            channel.send(byte)
        for descriptor in descriptors:  # none, if this process has run out of them
            serve(socket.socket(fileno=descriptor))
