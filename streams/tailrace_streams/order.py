"""The legal order of events, checked in one place for every source.

    turn  = TurnStart (block events | Usage)* Finish
    block = BlockStart Delta* BlockStop

Blocks are numbered from 0 as they start, and may interleave. A Failure may come at any point, and ends the turn.
At a Finish every block has stopped, except calls that a finish such as `length` cut short.
"""

from collections.abc import Iterable

from tailrace_streams.blocks import Text, ToolCall
from tailrace_streams.events import (
    CUT_SHORT,
    Annotation,
    BlockStart,
    BlockStop,
    Delta,
    Event,
    Failure,
    Finish,
    TurnStart,
    Usage,
)
from tailrace_streams.faults import TailraceError, bad_reply


class OrderCheck:
    __slots__ = ("_kinds", "_open", "_started", "ended")

    def __init__(self) -> None:
        self._started = self.ended = False
        self._kinds: list[type] = []
        self._open: set[int] = set()

    def check(self, events: Iterable[Event]) -> None:
        """Raise at the first event that is out of place."""
        for event in events:
            self.admit(event)

    def admit(self, event: Event) -> None:
        if (type(event) is not Delta or event.index not in self._open) and not self._step(event):
            raise _disorder(event)

    def _step(self, event: Event) -> bool:
        if self.ended:
            return False
        match event:
            case Failure():
                self._end()
            case TurnStart() if not self._started:
                self._started = True
            case _ if not self._started:
                return False
            case BlockStart() if event.index == len(self._kinds):
                self._kinds.append(type(event.block))
                self._open.add(event.index)
            case BlockStop() if event.index in self._open:
                self._open.remove(event.index)
            case Annotation():
                return 0 <= event.index < len(self._kinds) and self._kinds[event.index] is Text
            case Finish() if all(event.reason in CUT_SHORT and self._kinds[n] is ToolCall for n in self._open):
                self._end()
            case _:
                return isinstance(event, Usage)
        return True

    def _end(self) -> None:
        self.ended = True
        self._open.clear()


def _disorder(event: Event) -> TailraceError:
    return bad_reply(f"the upstream's events are out of order at {type(event).__name__}")
