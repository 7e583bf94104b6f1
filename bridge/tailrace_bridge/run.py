"""One upstream stream, from its first envelope to its last, however many turns that takes."""

import logging
import math
import ssl
from collections.abc import Callable, Iterable, Mapping

import trio

from tailrace_bridge import connect, outgoing
from tailrace_bridge.dialogue import Dialogue, Tally
from tailrace_bridge.envelopes import EnvelopeReader
from tailrace_bridge.errors import failed_turn
from tailrace_bridge.holdings import Load, Output, OutputQueue
from tailrace_bridge.http2 import Http2Stream
from tailrace_bridge.limits import Limits
from tailrace_bridge.prompt import Prompt
from tailrace_bridge.target import Target, endpoint
from tailrace_bridge.wakeup import Wakeup
from tailrace_streams.faults import Fault, TailraceError

logger = logging.getLogger("tailrace.bridge")

_CLOSED = Fault(503, "canceled", "the Cursor run was closed", "api_error")
_BUG = Fault(500, "proxy", "the Cursor bridge failed", "api_error")


class Run:
    """All I/O happens in `serve`, in the owner's nursery. Other tasks only wait, so they can be cancelled anywhere.

    `on_change` is called when the run may have grown or died.
    """

    def __init__(self, target: Target, prompt: Prompt, limits: Limits, on_change: Callable[["Run"], None]) -> None:
        self.accepted = False
        self.ended = False
        self.fault: Fault | None = None
        self._target = target
        self._on_change = on_change
        self._changed = Wakeup()
        self._lifetime = trio.CancelScope()
        self._dialogue = Dialogue(limits)
        self._envelopes = EnvelopeReader(limits.envelope_bytes)
        self._outputs = OutputQueue(limits)
        headers = connect.request_headers(target, connect.STREAMING)
        self._stream = Http2Stream(endpoint(target.base_url, target.path), headers)
        self._stream.write(self._dialogue.open(prompt))

    @property
    def alive(self) -> bool:
        """Whether a result could still reach the server."""
        return not (self.ended or self._stream.ended or self._lifetime.cancel_called)

    @property
    def load(self) -> Load:
        return self._dialogue.load + Load(backlog_bytes=self._outputs.size + self._envelopes.buffered)

    @property
    def tally(self) -> Tally:
        return self._dialogue.tally

    async def wait_accepted(self) -> None:
        await self._changed.until(lambda: self.accepted or self.ended)
        if self.fault and not self.accepted:
            raise TailraceError(self.fault)

    async def wait_output(self) -> None:
        """Wait until there is something to take, or never will be."""
        await self._changed.until(lambda: self._outputs or self.ended)

    def take(self) -> list[Output]:
        self._changed.notify()
        return self._outputs.take()

    def expire_after(self, seconds: float) -> None:
        self._lifetime.deadline = trio.current_time() + seconds

    def resume(self, prompt: Prompt, delivered: Iterable[str], results: Mapping[str, str]) -> None:
        self.expire_after(math.inf)
        self._stream.write(self._dialogue.resume(prompt, delivered, results))

    def close(self) -> None:
        self._lifetime.cancel()
        self._end(_CLOSED)

    async def serve(self, tls: ssl.SSLContext | None) -> None:
        try:
            with self._lifetime:
                async with self._stream.connected(self._target.header_timeout, tls) as nursery:
                    nursery.start_soon(self._beat)
                    nursery.start_soon(self._watch)
                    await connect.expect_ok(self._stream, self._target.token)
                    self.accepted = True
                    self._changed.notify()
                    await self._listen()
                    self._end(None)
        except TailraceError as error:
            self._end(error.fault)
        except Exception:
            # The nursery is shared with every other run, and with whatever else the owner does.
            logger.exception("a Cursor run failed")
            self._end(_BUG)
        finally:
            self._end(_CLOSED)

    async def _beat(self) -> None:
        while True:
            await trio.sleep(self._target.heartbeat_interval)
            await self._stream.writable()
            self._stream.write(outgoing.HEARTBEAT)

    async def _watch(self) -> None:
        # The listener would not notice the end while it waits for room in a parked run's queue.
        await self._stream.wait_ended()
        self._on_change(self)

    async def _listen(self) -> None:
        """Return if the run succeeds. `turn_ended` alone does not settle that: an error may follow it."""
        while data := await self._stream.read():
            for payload, last in self._envelopes.feed(data):
                if last:
                    connect.check_ending(payload, self._target.token)
                    return
                await self._dispatch(self._dialogue.hear(payload))
                del payload  # it may be large, and the next one may be hours away
            self._on_change(self)
        if self._envelopes.buffered:
            raise failed_turn("Cursor's reply broke off inside an envelope", kind="truncated")
        if not self.tally.turn_ended:
            raise failed_turn("Cursor's reply ended before the turn did", kind="truncated")

    async def _dispatch(self, heard: bytes | Output | None) -> None:
        if isinstance(heard, bytes):
            self._stream.write(heard)
            self._on_change(self)
            await self._stream.writable()
        elif heard is not None:
            self._outputs.put(heard)
            self._changed.notify()
            if self._outputs.full:
                self._on_change(self)
                await self._changed.until(lambda: not self._outputs.full)

    def _end(self, fault: Fault | None) -> None:
        if not self.ended:
            self.ended, self.fault = True, fault
            self._dialogue.forget()
            self._changed.notify()
            self._on_change(self)
