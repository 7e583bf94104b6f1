"""A condition variable without the lock, which state that changes only between checkpoints does not need."""

from collections.abc import Callable

import trio


class Wakeup:
    def __init__(self) -> None:
        self._sleepers = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        self._sleepers.unpark_all()

    async def until(self, condition: Callable[[], object]) -> None:
        """Always a checkpoint, and the condition holds on return."""
        if condition():
            await trio.lowlevel.checkpoint()
        while not condition():
            await self._sleepers.park()
