"""A process's share of a budget that all processes draw on.

The share is leased in blocks, so a request seldom waits for the budget's owner.
"""

from typing import Protocol

import trio

from tailrace_streams.faults import busy

BULK = 1 << 20
"""A holder of more bytes than this may not take the end of a budget, which is kept for small requests."""

_BLOCKS = 128


class Lender(Protocol):
    async def lease(self, budget: str, least: int, wanted: int, *, bulk: bool) -> int:
        """Up to `wanted` units, or 0 if there are not `least`."""

    def adjust(self, budget: str, change: int) -> None:
        """Overdraw, or with a negative change give back."""


class Allowance:
    def __init__(self, name: str, limit: int, lender: Lender) -> None:
        self.name = name
        self.limit = limit
        self.used = 0
        self._leased = 0
        self._lender = lender

    def try_take(self, amount: int) -> bool:
        if self.used + amount > self._leased:
            return False
        self.used += amount
        return True

    async def take(self, amount: int, *, bulk: bool = False) -> None:
        """Raises a 503 if the budget is full."""
        if not bulk and self.try_take(amount):
            return
        wanted = amount if bulk else amount + self.limit // _BLOCKS
        # Shielded, or a lease that is granted as its caller is cancelled would never be given back.
        with trio.CancelScope(shield=True):
            granted = await self._lender.lease(self.name, amount, wanted, bulk=bulk)
        self._leased += granted
        if granted:
            self.used += amount
        elif bulk or not self.try_take(amount):
            raise busy(f"tailrace is at its limit, {self.name}; try again shortly")

    def force(self, amount: int) -> None:
        """For work that has begun, and goes on even if the budget is full."""
        self.used += amount
        if self.used > self._leased:
            self._change(self.used - self._leased + self.limit // _BLOCKS)

    def give(self, amount: int) -> None:
        self.used -= amount
        if (spare := self._leased - self.used) > 2 * (self.limit // _BLOCKS):
            self._change(self.limit // _BLOCKS - spare)

    def trim(self) -> None:
        """Give back all that is not in use."""
        if self._leased > self.used:
            self._change(self.used - self._leased)

    def _change(self, change: int) -> None:
        self._leased += change
        self._lender.adjust(self.name, change)


class Hold:
    """What one request has of an allowance."""

    __slots__ = ("_allowance", "amount")

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self.amount = 0

    async def reach(self, total: int) -> None:
        if (more := total - self.amount) > 0:
            if total > BULK:
                await self._allowance.take(more, bulk=True)
            elif not self._allowance.try_take(more):
                await self._allowance.take(more)
            self.amount = total

    def force(self, total: int) -> None:
        if total > self.amount:
            self._allowance.force(total - self.amount)
            self.amount = total

    def release(self) -> None:
        if self.amount:
            self._allowance.give(self.amount)
            self.amount = 0
