"""Timeouts that cost almost nothing to set, move and clear.

A request moves half a dozen deadlines and a stream moves one for each event, and nearly none is ever reached. Moving a
cancel scope's deadline costs more than translating an event. An alarm's is only a number: once a second, one task looks
for those that will soon be due, and only they go on a heap.
"""

import heapq
import math
from collections.abc import Callable

import trio

_LOOKAHEAD = 1


class Alarm:
    """Calls `ring`, which must not raise, when it is due. It must be closed."""

    __slots__ = ("_filed_at", "_ring", "_watch", "due", "now")

    def __init__(self, ring: Callable[[], object]) -> None:
        self._ring = ring
        self._watch = watch = _WATCH.get() or _Watch()
        self.now = watch.now
        """Trio's clock, without the look-up."""
        self.due = self._filed_at = math.inf
        """It may be moved later by plain assignment."""
        watch.alarms.add(self)

    def set(self, due: float) -> None:
        self.due = due
        if due < self._watch.horizon and due < self._filed_at:
            self._filed_at = due
            self._watch.file(self)

    def close(self) -> None:
        self.due = math.inf
        self._watch.alarms.discard(self)
        self._ring = _silent  # its owner's method would be a cycle, and keep a request until the next collection

    def _look(self, filed_at: float) -> None:
        if filed_at == self._filed_at:
            self._filed_at = math.inf
            if self.due <= filed_at:
                self.due = math.inf
                self._ring()
            else:
                self.set(self.due)


def _silent() -> None:
    pass


class Timer(Alarm):
    """Cancels its `scope`, at the `ceiling` if not before."""

    __slots__ = ("_silence", "ceiling", "scope", "waiting_for")

    def __init__(self, ceiling: float = math.inf) -> None:
        """`ceiling` counts from now."""
        self.scope = trio.CancelScope()
        super().__init__(self.scope.cancel)
        self.ceiling = self.now() + ceiling
        self.waiting_for = ""
        self._silence = math.inf

    def limit(self, seconds: float, waiting_for: str) -> None:
        """Allow this long from now, and again from each `touch`."""
        self.waiting_for, self._silence = waiting_for, seconds
        self.set(min(self.now() + seconds, self.ceiling))

    def touch(self) -> None:
        due = self.now() + self._silence
        self.due = due if due < self.ceiling else self.ceiling

    def pause(self) -> None:
        self.due = self.ceiling

    def resume(self) -> None:
        self.limit(self._silence, self.waiting_for)


class _Watch:
    """One for each trio run, for as long as it has alarms."""

    def __init__(self) -> None:
        self.now = trio.lowlevel.current_clock().current_time
        self.alarms: set[Alarm] = set()
        self.horizon = self.now() + _LOOKAHEAD
        """Every alarm that is due before this is on the heap."""
        self._heap: list[tuple[float, int, Alarm]] = []
        self._nap = trio.CancelScope()
        _WATCH.set(self)
        trio.lowlevel.spawn_system_task(self._run)

    def file(self, alarm: Alarm) -> None:
        heapq.heappush(self._heap, (alarm.due, id(alarm), alarm))
        if alarm.due < self._nap.deadline:
            self._nap.deadline = alarm.due

    async def _run(self) -> None:
        while self.alarms:
            now = self.now()
            if now >= self.horizon:
                self.horizon = horizon = now + _LOOKAHEAD
                for alarm in [alarm for alarm in self.alarms if alarm.due < horizon]:
                    alarm.set(alarm.due)
            while self._heap and self._heap[0][0] <= now:
                filed_at, _, alarm = heapq.heappop(self._heap)
                alarm._look(filed_at)
            with trio.CancelScope(deadline=self._heap[0][0] if self._heap else self.horizon) as self._nap:
                await trio.sleep_forever()
        _WATCH.set(None)


_WATCH = trio.lowlevel.RunVar[_Watch | None]("tailrace alarms", None)
