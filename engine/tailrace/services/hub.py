"""The owner of shared state. Each worker has a session with it; what a session holds goes when the session does."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import trio

from tailrace.config.load import Config
from tailrace.records import Record
from tailrace.services import messages
from tailrace.services.admission import Admission
from tailrace.services.bridge import Bridge
from tailrace.services.budgets import Budgets
from tailrace.services.health import Health
from tailrace.services.interface import Services
from tailrace.services.messages import Call, Note, Notice
from tailrace.services.stores import Stores

R = TypeVar("R")

_TIDY_INTERVAL = 60
_log = logging.getLogger("tailrace")


class Hub:
    def __init__(self, nursery: trio.Nursery, config: Config, on_record: Callable[[Record], None]) -> None:
        self.config = config
        self.budgets = Budgets()
        self.admission = Admission(nursery, self._announce)
        self.health = Health()
        self.stores = Stores()
        self.bridge = Bridge(nursery)
        self._on_record = on_record
        self._sessions: set[Session] = set()
        nursery.start_soon(self._tidy)

    def join(self, on_notice: Callable[[Notice], None] | None = None) -> "Session":
        session = Session(self, on_notice)
        self._sessions.add(session)
        self._announce()
        return session

    def leave(self, session: "Session") -> None:
        self._sessions.discard(session)
        self.budgets.forget(session)
        self.admission.forget(session)
        self.bridge.forget(session)

    async def answer(self, session: "Session", message: Call[Any]) -> object:
        options = self.config.options
        match message:
            case messages.Lease():
                return self.budgets.lease(session, message, options)
            case messages.Admit():
                await self.admission.admit(session, message, options)
            case messages.SetLimits():
                self.admission.set_limits(message)
            case messages.Plan():
                return self.health.plan(message)
            case messages.Get():
                return await self.stores.get(message, options)
            case messages.Put():
                self._put(message)
            case _:
                return await self.bridge.answer(session, message)
        return None

    def note(self, session: "Session", message: Note) -> None:
        match message:
            case messages.Report():
                self._record(message.record)
            case messages.Adjust():
                self.budgets.adjust(session, message)
            case messages.Release():
                self.admission.release(session, message)
            case messages.Outcome():
                self.health.note(message, self.config.options)
            case messages.Leave():
                self._put(message.put)
            case messages.CloseRun():
                self.bridge.close(session, message.ticket)

    def _record(self, record: Record) -> None:
        record.conclude()
        try:
            self._on_record(record)
        except Exception:
            _log.exception("the callback for records failed")

    def _put(self, put: messages.Put) -> None:
        known = self.stores.origins
        self.stores.put(put, self.config.options)
        if self.stores.origins != known:
            self._announce()

    def _announce(self) -> None:
        origins = self.stores.origins
        notice = Notice(frozenset(self.admission.limited), None if origins is None else frozenset(origins))
        for session in self._sessions:
            session.hear(notice)

    async def _tidy(self) -> None:
        while True:
            await trio.sleep(_TIDY_INTERVAL)
            self.stores.evict(self.config.options)


class Session(Services):
    """The hub's services in its own process."""

    def __init__(self, hub: Hub, on_notice: Callable[[Notice], None] | None) -> None:
        self._hub = hub
        self._on_notice = on_notice

    async def call(self, message: Call[R]) -> R:
        return await self._hub.answer(self, message)  # type: ignore[return-value]

    def tell(self, message: Note, *, soon: bool = True) -> None:
        self._hub.note(self, message)

    def hear(self, notice: Notice) -> None:
        self.notice = notice
        if self._on_notice:
            self._on_notice(notice)
