"""What tailrace adds: the simulator directly, and through a fresh daemon."""

from collections.abc import Iterator
from contextlib import contextmanager

from tailrace_bench import processes
from tailrace_bench.client import Endpoint
from tailrace_bench.simulator.app import MODEL
from tailrace_streams.http.transport import Transport

_SIMULATE = ("simulate", "--listen", "127.0.0.1:0", "--ttft-ms", "50", "--gap-ms", "5", "--tokens", "32")


@contextmanager
def endpoints(wire: str, transport: Transport) -> Iterator[list[Endpoint]]:
    other = "anthropic" if wire == "chat" else "chat"
    with processes.serving("tailrace", *_SIMULATE) as simulator, processes.daemon(simulator.url) as daemon:
        yield [
            Endpoint.local("simulator", simulator.url, wire, MODEL, transport),
            Endpoint.local("tailrace", daemon.url, wire, processes.model_on(wire), transport),
            Endpoint.local("tailrace (translating)", daemon.url, wire, processes.model_on(other), transport),
        ]
