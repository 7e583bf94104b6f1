"""The engine, as the HTTP server sees it."""

from tailrace import dispatch
from tailrace.config.schema import Options
from tailrace.runtime import Runtime
from tailrace_streams.faults import Fault, bad_request
from tailrace_streams.http.link import Link
from tailrace_streams.http.messages import Inbound, Sink
from tailrace_streams.http.server import ServerLimits


class App:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def screen(self, request: Inbound) -> None:
        """A stranger's body is not even read."""
        if request.path != dispatch.HEALTH_PATH:
            self._runtime.setup.guards.admit(request)

    async def refuse(self, request: Inbound, fault: Fault, sink: Sink) -> None:
        await dispatch.respond(self._runtime, request, sink, refusal=fault)

    async def respond(self, request: Inbound, sink: Sink) -> None:
        await dispatch.respond(self._runtime, request, sink)

    async def upgrade(self, request: Inbound, link: Link, early: bytes) -> None:
        raise bad_request("there is no WebSocket at this path", status=426)


def server_limits(options: Options) -> ServerLimits:
    return ServerLimits(
        max_body_bytes=options.max_request_bytes,
        read_header_timeout=options.read_header_timeout,
        idle_timeout=options.idle_timeout,
        body_idle_timeout=options.request_body_idle_timeout,
        body_read_timeout=options.request_body_read_timeout,
        write_progress_timeout=options.sse_write_progress_timeout,
        write_timeout=options.response_write_timeout,
    )
