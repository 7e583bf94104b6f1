"""The server's end of an HTTP/2 connection that carries one request."""

from contextlib import suppress

import trio
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection


class ClientGone(Exception):
    pass


class Peer:
    def __init__(self, socket):
        self.headers = None
        self.body = bytearray()
        self.body_ended = False
        self.gone = False
        self.h2 = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        self.h2.initiate_connection()
        self._socket = socket
        self._stream_id = None
        self._writing = trio.StrictFIFOLock()
        self._changed = trio.Event()

    async def pump(self, on_data):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in self._socket:
                for event in self.h2.receive_data(data):
                    self._handle(event)
                on_data()
                self._notify()
                with suppress(ClientGone):
                    await self.flush()
        self.gone = True
        self._notify()

    async def until(self, condition):
        while not condition():
            if self.gone:
                raise ClientGone
            await self._changed.wait()

    async def respond(self, status, headers):
        self.h2.send_headers(self._stream_id, [(":status", str(status)), *headers.items()])
        await self.flush()

    @property
    def window(self):
        return self.h2.local_flow_control_window(self._stream_id)

    async def write(self, data, padding=None):
        overhead = 0 if padding is None else padding + 1
        while data:
            await self.until(lambda: self.window > overhead)
            size = min(self.window, self.h2.max_outbound_frame_size) - overhead
            self.h2.send_data(self._stream_id, data[:size], pad_length=padding)
            data = data[size:]
            await self.flush()

    async def end_stream(self):
        self.h2.end_stream(self._stream_id)
        await self.flush()

    async def reset(self, code=2):
        self.h2.reset_stream(self._stream_id, code)
        await self.flush()

    async def go_away(self, last_stream_id=1, code=0):
        """Written by hand, because h2 would send nothing after it."""
        await self.flush(bytes.fromhex(f"000008 07 00 00000000 {last_stream_id:08x} {code:08x}"))

    async def hang_up(self):
        async with self._writing:
            await self._socket.send_eof()

    async def flush(self, extra=b""):
        if data := self.h2.data_to_send() + extra:
            async with self._writing:
                try:
                    await self._socket.send_all(data)
                except (trio.BrokenResourceError, trio.ClosedResourceError):
                    raise ClientGone from None

    def _handle(self, event):
        match event:
            case events.RequestReceived():
                self._stream_id, self.headers = event.stream_id, dict(event.headers)
            case events.DataReceived():
                self.body += event.data
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case events.StreamEnded():
                self.body_ended = True

    def _notify(self):
        self._changed.set()
        self._changed = trio.Event()
