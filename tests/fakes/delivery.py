"""Puts a reply on a connection, with the stalls and cuts that its script asks for."""

import gzip
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from .script import Delivery
from .server import Connection, head


@dataclass
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes | Iterable[bytes | str]  # whole, or event by event


def deliver(answer: Answer | None, how: Delivery, connection: Connection, finishing: Callable[[], None]) -> bool:
    """Returns whether the connection can be used again.

    `finishing` runs just before the last bytes leave. A client that has seen the end of a reply can therefore never
    find it still counted as in flight.
    """
    if how.delay:
        connection.pause(how.delay)
    if how.hold and how.hold_after is None:
        connection.wait(how.hold)
    if answer is None:
        return False
    headers = answer.headers | ({"content-encoding": "gzip"} if how.gzip else {})
    headers |= {name.lower(): value for name, value in how.headers.items()}
    send = _send_whole if isinstance(answer.body, bytes) else _send_events
    last = send(answer, headers, how, connection)
    connection.pause(0)
    finishing()
    connection.send(last)
    return (how.cut_after is None or how.clean_cut) and headers.get("connection") != "close"


def _send_whole(answer: Answer, headers: dict[str, str], how: Delivery, connection: Connection) -> bytes:
    body = gzip.compress(answer.body) if how.gzip else answer.body
    sent = body if how.cut_after is None else body[: len(body) // 2 if how.cut_after else 0]
    start = head(answer.status, {"content-length": str(len(sent if how.clean_cut else body))} | headers)
    if not how.hold or how.hold_after is None:
        return start + sent
    early = len(sent) // 2 if how.hold_after else 0
    connection.send(start + sent[:early])
    connection.wait(how.hold)
    return sent[early:]


def _send_events(answer: Answer, headers: dict[str, str], how: Delivery, connection: Connection) -> bytes:
    chunked = "content-length" not in headers and answer.status >= 200 and answer.status not in (204, 304)
    packer = zlib.compressobj(wbits=31) if how.gzip else None

    def frame(data: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data), data) if chunked and data else data

    # Each piece waits for the next to be known, so that the last one leaves together with the end of the body.
    pending = head(answer.status, headers | ({"transfer-encoding": "chunked"} if chunked else {}))
    count = 0
    for event in _encoded(itertools.islice(answer.body, how.cut_after)):
        connection.send(pending)
        if how.hold and how.hold_after == count:
            connection.wait(how.hold)
        if how.gap and count:
            connection.pause(how.gap)
        pending = frame(packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) if packer else event)
        count += 1
    if how.hold and how.hold_after is not None and how.hold_after >= count:
        connection.send(pending)
        connection.wait(how.hold)
        pending = b""
    if how.cut_after is not None and not how.clean_cut:
        return pending
    return pending + frame(packer.flush() if packer else b"") + (b"0\r\n\r\n" if chunked else b"")


def _encoded(events: Iterable[bytes | str]) -> Iterator[bytes]:
    return (event.encode() if isinstance(event, str) else event for event in events)
