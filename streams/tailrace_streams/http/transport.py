"""The interface to upstreams. Foreign errors stop behind it: callers see only TailraceError."""

import functools
import os
import socket
import ssl
from collections.abc import Callable
from typing import Protocol

from attrs import frozen

from tailrace_streams.faults import Fault, TailraceError, too_large
from tailrace_streams.http.messages import Headers, Origin, Outbound

KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), 60)
        for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")  # the second is macOS's name for the first
        if hasattr(socket, name)
    ),
]
"""Socket options. A whole reply is silent for minutes, and a NAT forgets a silent connection without a word."""


@frozen
class TransportLimits:
    dial_timeout: float = 30
    tls_handshake_timeout: float = 10
    idle_timeout: float = 90
    max_connections: int = 0
    """For each host; 0 is unlimited."""
    max_idle_connections: int = 512
    max_header_bytes: int = 1 << 20


class Response(Protocol):
    status: int
    headers: Headers
    connect_seconds: float | None
    tls_seconds: float | None

    async def read(self) -> bytes:
        """The next piece of the decoded body, or nothing at its end."""

    def done_with(self) -> None:
        """The caller has seen the reply's own end, so the connection can be kept although HTTP's is still to come."""

    async def aclose(self) -> None:
        """Ends the upstream's work if it is unfinished. Works under cancellation."""


class Transport(Protocol):
    async def send(self, request: Outbound) -> Response:
        """Returns once the headers are in. Redirects are not followed."""


async def read_up_to(
    response: Response, limit: int, first: bytes = b"", charge: Callable[[int], None] | None = None
) -> tuple[bytes, bool]:
    """The body and True, or more than `limit` bytes of it and False. `charge` is told its size as it grows."""
    pieces, size = [first], len(first)
    while size <= limit and (piece := await response.read()):
        pieces.append(piece)
        size += len(piece)
        if charge:
            charge(size)
    return b"".join(pieces), size <= limit


async def read_whole(
    response: Response, limit: int, first: bytes = b"", charge: Callable[[int], None] | None = None
) -> bytes:
    body, complete = await read_up_to(response, limit, first, charge)
    if not complete:
        raise too_large("the upstream's reply", limit)
    return body


def unreachable(origin: Origin, why: object, *, lasting: bool = False) -> TailraceError:
    message = f"no response from {origin.authority}: {_in_plain_words(why)}"
    return TailraceError(
        Fault(502, "upstream" if lasting else "unreachable", message, "api_error", "upstream_unreachable")
    )


def _in_plain_words(why: object) -> object:
    if isinstance(why, OSError) and isinstance(why.__cause__, ExceptionGroup):  # one for each address that trio tried
        why = why.__cause__.exceptions[0]
    if isinstance(why, ssl.SSLError):
        # That is how a plain HTTP answer reads to OpenSSL; which of the two depends on its version.
        plain = getattr(why, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
        return "it does not answer in TLS; should its URL start with http://?" if plain else why
    if isinstance(why, ConnectionError) and why.errno:  # trio's message repeats the address
        return os.strerror(why.errno)
    return why


def tls_context(*protocols: str) -> ssl.SSLContext:
    """Verifies against SSL_CERT_FILE or SSL_CERT_DIR if one is set, else Mozilla's roots."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"), protocols)


@functools.cache
def _tls_context(file: str | None, folder: str | None, protocols: tuple[str, ...]) -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context(cafile=file or (None if folder else certifi.where()), capath=folder)
    context.set_alpn_protocols(protocols)
    return context
