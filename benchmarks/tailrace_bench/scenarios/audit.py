"""Judging a soak: each reply against what the simulator was told to say, and the requests against the records."""

from collections.abc import Iterable, Sequence

from attrs import Factory, define, frozen

from tailrace_bench.simulator.script import Behaviour
from tailrace_streams.blocks import Text, ToolCall
from tailrace_streams.events import BlockStart, Delta, Event
from tailrace_streams.faults import Fault

LEAVE = "leave"

_BATCH_SECONDS = 1
"""A worker that is killed may take with it the records of requests that ended this recently."""
_DYING_SECONDS = 0.1
"""For this long after the signal, its connections may still look open."""


@define
class Ticket:
    """One request. Every token of its reply bears its number."""

    number: int
    route: str
    fate: str | None
    """A fault of the simulator's, or LEAVE if the client is to hang up."""
    tokens: int
    calls: int
    began: float = 0
    ended: float = 0
    port: int | None = None
    record_id: str | None = None
    finished: bool = False
    fault: Fault | None = None
    wrong: str | None = None

    def behaviour(self) -> Behaviour:
        faults = {self.fate: 1.0} if self.fate and self.fate != LEAVE else {}
        return Behaviour(gap=0.01, tokens=self.tokens, tool_calls=self.calls, faults=faults, word=self._word)

    def judge(self, events: Iterable[Event]) -> None:
        """A finished reply must be exact, and any other a beginning of the right one."""
        arguments = "".join(map(self._word, range(self.behaviour().argument_tokens)))
        expected = ["".join(map(self._word, range(self.tokens))), *[f'{{"text":"{arguments}"}}'] * self.calls]
        found = _contents(events)
        begins = len(found) <= len(expected) and all(map(str.startswith, expected, found))
        if self.finished and self.fate not in (None, LEAVE):
            self.wrong = f"a reply that met with a simulated {self.fate} finished cleanly"
        elif not (found == expected if self.finished else begins):
            self.wrong = f"the reply was {found!r:.300}"

    def __str__(self) -> str:
        why = self.wrong or (self.fault.message if self.fault else "no error")
        return f"request {self.number} ({self.route}, {self.fate or 'no fault'}, id {self.record_id}): {why}"

    def _word(self, position: int) -> str:
        return f" {self.number}.{position}"


def _contents(events: Iterable[Event]) -> list[str]:
    blocks: dict[int, str] = {}
    for event in events:
        if type(event) is BlockStart and isinstance(event.block, Text | ToolCall):
            blocks[event.index] = ""
        elif type(event) is Delta:
            blocks[event.index] = blocks.get(event.index, "") + event.text
    return list(blocks.values())


@frozen
class Kill:
    time: float
    spared_ports: frozenset[int]
    """Of the clients that were connected to another worker."""

    def excuses(self, ticket: Ticket, *, after_end: float = 0) -> bool:
        overlaps = ticket.began - _DYING_SECONDS <= self.time <= ticket.ended + after_end
        return overlaps and ticket.port not in self.spared_ports


@define
class Audit:
    tickets: list[Ticket] = Factory(list)
    kills: list[Kill] = Factory(list)

    def wrong(self) -> list[Ticket]:
        return [ticket for ticket in self.tickets if ticket.wrong]

    def failed_without_cause(self) -> list[Ticket]:
        """A stall that the daemon never ended counts too."""
        return [
            ticket
            for ticket in self.tickets
            if ticket.fault
            and (ticket.fate in (None, LEAVE) or ticket.fault.kind == "canceled")
            and not any(kill.excuses(ticket) for kill in self.kills)
        ]

    def unrecorded(self, record_ids: Sequence[str]) -> list[Ticket]:
        recorded = set(record_ids)
        return [
            ticket
            for ticket in self.tickets
            if ticket.record_id not in recorded
            and not any(kill.excuses(ticket, after_end=_BATCH_SECONDS) for kill in self.kills)
        ]

    def surplus_records(self, record_ids: Sequence[str]) -> int:
        """Second records, and records of no request. One that lost its worker before any answer has no known id."""
        distinct = set(record_ids)
        unclaimed = distinct - {ticket.record_id for ticket in self.tickets}
        nameless = sum(ticket.record_id is None for ticket in self.tickets)
        return len(record_ids) - len(distinct) + max(len(unclaimed) - nameless, 0)
