"""A timeout that is cheap to push back."""

import math

import trio


class Timer:
    """Drives a cancel scope's deadline.

    Moving a deadline costs more than translating an event, so `touch` moves it only now and then. An idle timeout may
    therefore fire up to a sixteenth late.
    """

    __slots__ = ("_ceiling", "_renew_at", "_seconds", "scope", "waiting_for")

    def __init__(self, scope: trio.CancelScope, ceiling: float = math.inf) -> None:
        self.scope = scope
        self.waiting_for = ""
        self._ceiling = ceiling
        self._seconds = self._renew_at = math.inf

    def limit(self, seconds: float, waiting_for: str) -> None:
        """Allow this long from now."""
        self.waiting_for, self._renew_at = waiting_for, math.inf
        self.scope.deadline = min(trio.current_time() + seconds, self._ceiling)

    def limit_silence(self, seconds: float, waiting_for: str) -> None:
        """Allow this long between calls of `touch`."""
        self.waiting_for, self._seconds, self._renew_at = waiting_for, seconds, -math.inf
        self.touch()

    def touch(self) -> None:
        if (now := trio.current_time()) > self._renew_at:
            self._renew_at = now + self._seconds / 16
            self.scope.deadline = min(self._renew_at + self._seconds, self._ceiling)

    def pause(self) -> None:
        """Stop counting silence until the next `touch`."""
        self._renew_at, self.scope.deadline = -math.inf, self._ceiling
