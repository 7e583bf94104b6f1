"""The pieces that a turn is made of, in a request and in a reply.

Blocks are treated as values: code that needs a changed one makes a copy, because a request may be lowered again for
another provider. They are not frozen only because frozen classes take twice as long to build.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from attrs import define

CacheMark: TypeAlias = Literal["5m", "1h"]
"""Asks the provider to cache the prompt up to here, for that long."""

ToolKind: TypeAlias = Literal["function", "custom", "search"]
"""How the client declared a tool. Every kind reaches the provider as a function."""

MediaKind: TypeAlias = Literal["image", "document", "audio", "video"]


@define
class Citation:
    """A web source. Offsets count characters of the text block; without them it covers the block."""

    url: str
    title: str = ""
    start: int | None = None
    end: int | None = None


@define
class Logprob:
    token: str
    logprob: float
    utf8: Sequence[int] | None = None
    alternatives: Sequence["Logprob"] = ()


@define
class Text:
    text: str = ""
    cache: CacheMark | None = None
    phase: str | None = None
    citations: Sequence[Citation] = ()
    logprobs: Sequence[Logprob] = ()


@define
class Refusal:
    text: str = ""


@define
class Media:
    """An attachment, given as base64 `data`, a `url` (never fetched) or a provider's `file_id`."""

    kind: MediaKind
    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    file_id: str | None = None
    name: str | None = None
    detail: str | None = None
    cache: CacheMark | None = None


@define
class ReasoningState:
    """What a provider needs back to go on with a tool loop.

    Only `wire` can read `payload`, which is JSON. `origin` fingerprints the provider and key that issued it, and is
    empty when that is unknown. Some clients reorder a turn, so the state remembers its place: behind the call
    `after_call` (or the start of the turn) and `after_texts` further text blocks. State that is not `signed` is only
    the reasoning text.
    """

    wire: str
    payload: bytes
    origin: str = ""
    after_call: str = ""
    after_texts: int = 0
    signed: bool = True


@define
class Reasoning:
    text: str = ""
    state: ReasoningState | None = None


@define
class ToolCall:
    """`arguments` is JSON text. A custom tool's free-form input is wrapped as `{"input": …}`."""

    id: str
    name: str
    arguments: str = ""
    kind: ToolKind = "function"
    namespace: str | None = None
    cache: CacheMark | None = None
    item_id: str | None = None
    legacy: bool = False


@define
class ToolResult:
    call_id: str
    content: Sequence[Text | Media] = ()
    is_error: bool = False
    name: str | None = None
    cache: CacheMark | None = None


@define
class Unportable:
    """Output that no other wire can hold, such as a search that the provider ran itself. Only its kind is kept."""

    type: str
    name: str | None = None


Block: TypeAlias = Text | Refusal | Media | Reasoning | ToolCall | ToolResult
ReplyBlock: TypeAlias = Text | Refusal | Reasoning | ToolCall | Unportable
