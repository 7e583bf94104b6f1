"""What a test can tell a fake to answer, in terms that belong to no wire."""

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

DEFAULT_TEXT = "Hello from the fake provider."


@dataclass(frozen=True)
class Call:
    """A tool call. `args` given as a string is sent as it is, JSON or not. Equality ignores the id."""

    name: str
    args: dict | str = field(default_factory=dict)
    id: str | None = field(default=None, compare=False)

    @property
    def arguments(self) -> str:
        return self.args if isinstance(self.args, str) else json.dumps(self.args, ensure_ascii=False)

    @property
    def parsed(self) -> dict:
        try:
            return json.loads(self.arguments)
        except ValueError:
            return {}


@dataclass(frozen=True)
class Usage:
    """Totals: `input` includes both cache counts and `output` includes `reasoning`."""

    input: int = 10
    output: int = 5
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cost: float | None = None  # reported on the Chat wire only


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """How a reply travels. An event is one SSE event, or one chunk of a `Verbatim`."""

    delay: float = 0  # seconds before the headers
    gap: float = 0  # seconds between events
    hold: threading.Event | None = None  # stall until this is set
    hold_after: int | None = None  # stall after the headers and this many events; None is before the headers
    cut_after: int | None = None  # close after this many events; a whole reply loses its second half
    clean_cut: bool = False  # end the HTTP body properly at the cut
    gzip: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Fail(Delivery):
    """An error in the provider's envelope. What is left out follows from the status."""

    status: int = 500
    message: str = "The fake provider failed."
    type: str | None = None
    code: str | None = None
    retry_after: float | str | None = None
    param: str | None = None


@dataclass(frozen=True)
class Overflow(Delivery):
    """The prompt does not fit the context window."""

    tokens: int = 210_000
    limit: int = 200_000


@dataclass(frozen=True)
class Say(Delivery):
    """One model turn: reasoning, then text, then calls."""

    text: str | None = None  # None is DEFAULT_TEXT, unless there are calls
    reasoning: str | None = None  # sent whether or not it was asked for; "" is state without text
    calls: Sequence[Call] = ()
    finish: str | None = None  # stop, tool_calls, length or content_filter; any other is sent as it is
    usage: Usage | None = Usage()
    redacted: bool = False  # Anthropic: the reasoning comes as redacted_thinking
    empty: bool = False  # no content at all
    stream: bool | None = None  # overrides what the request asked for
    model: str | None = None  # overrides the echoed model name
    error_after: int | None = None  # an in-band error after this many events; a whole reply is a 200 with an error
    error: Fail | str | None = None  # that error, or just its type

    @property
    def words(self) -> str:
        if self.text is not None:
            return self.text
        return "" if self.calls or self.empty else DEFAULT_TEXT

    @property
    def ending(self) -> str:
        return self.finish or ("tool_calls" if self.calls else "stop")

    @property
    def failure(self) -> Fail:
        return self.error if isinstance(self.error, Fail) else Fail(type=self.error, code=self.error)


@dataclass(frozen=True, init=False)
class Verbatim(Delivery):
    """Exactly these bytes, chunked unless the headers give a length. `chunks` may be endless."""

    status: int = 200
    chunks: Iterable[bytes | str] = ()

    def __init__(self, status=200, headers=None, chunks=(), **delivery):
        Delivery.__init__(self, headers=headers or {}, **delivery)
        object.__setattr__(self, "status", status)
        object.__setattr__(self, "chunks", [chunks] if isinstance(chunks, bytes | str) else chunks)


@dataclass(frozen=True)
class Hangup(Delivery):
    """Read the request, then close the connection without a byte of answer."""


Reply = Say | Fail | Overflow | Verbatim | Hangup
