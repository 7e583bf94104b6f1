"""A whole reply is the fold of its events, so it needs no rules of its own."""

from collections.abc import Iterable

from attrs import Factory, define, evolve

from tailrace_streams.blocks import (
    Citation,
    Logprob,
    Reasoning,
    ReasoningState,
    Refusal,
    ReplyBlock,
    Text,
    ToolCall,
    Unportable,
)
from tailrace_streams.events import Annotation, BlockStart, BlockStop, Delta, Event, Failure, Finish, TurnStart, Usage
from tailrace_streams.faults import TailraceError, truncated
from tailrace_streams.request import Turn


@define
class Reply:
    start: TurnStart
    blocks: list[ReplyBlock]
    finish: Finish
    usage: Usage | None = None
    unfinished_calls: int = 0
    """Calls that the finish cut short. They are not among the blocks."""

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if isinstance(block, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.blocks if isinstance(block, ToolCall)]

    @property
    def turn(self) -> Turn:
        """The reply as the history of the next request, with its reasoning state."""
        return Turn("assistant", [block for block in self.blocks if not isinstance(block, Unportable)])


@define
class Draft:
    """A block while its events arrive."""

    opening: ReplyBlock
    pieces: list[str] = Factory(list)
    citations: list[Citation] = Factory(list)
    logprobs: list[Logprob] = Factory(list)
    state: ReasoningState | None = None
    stopped: bool = False

    def block(self) -> ReplyBlock:
        text = "".join(self.pieces)
        match self.opening:
            case Text(phase=phase):
                return Text(text, None, phase, tuple(self.citations), tuple(self.logprobs))
            case Refusal():
                return Refusal(text)
            case Reasoning():
                return Reasoning(text, self.state)
            case ToolCall():
                return evolve(self.opening, arguments=text)
        return self.opening


def fold(events: Iterable[Event]) -> Reply:
    """The finished turn. Raises TailraceError if it failed or never ended."""
    start = TurnStart()
    drafts: list[Draft] = []
    usage: Usage | None = None
    end: Finish | Failure | None = None
    for event in events:
        match event:
            case Delta():
                drafts[event.index].pieces.append(event.text)
            case BlockStart():
                drafts.append(Draft(event.block))
            case BlockStop():
                draft = drafts[event.index]
                draft.stopped, draft.state = True, event.state
            case Annotation():
                drafts[event.index].citations += event.citations
                drafts[event.index].logprobs += event.logprobs
            case TurnStart():
                start = event
            case Usage():
                usage = event
            case _:
                end = event
    if end is None:
        raise truncated()
    if isinstance(end, Failure):
        raise TailraceError(end.fault)
    blocks = [draft.block() for draft in drafts if draft.stopped]
    return Reply(start, blocks, end, usage, len(drafts) - len(blocks))
