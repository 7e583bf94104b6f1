"""The cheapest way for one task to wait for another."""

from collections.abc import Awaitable

from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled


class Doorbell:
    """For one waiter, again and again. A ring while nobody waits is not remembered."""

    __slots__ = ("_waiter",)

    def __init__(self) -> None:
        self._waiter: Task | None = None

    def wait(self) -> Awaitable[object]:
        self._waiter = current_task()
        return wait_task_rescheduled(self._abort)

    def ring(self) -> None:
        if waiter := self._waiter:
            self._waiter = None
            reschedule(waiter)

    def _abort(self, _: object) -> Abort:
        self._waiter = None
        return Abort.SUCCEEDED
