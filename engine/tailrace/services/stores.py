"""Bounded, expiring stores for responses and for reasoning state."""

from collections import OrderedDict

import trio

from tailrace.config.schema import Options
from tailrace.services.messages import Get, Put, Space

MAX_ORIGINS = 256
_ENTRY_OVERHEAD = 256


class _Shelf:
    def __init__(self) -> None:
        self.size = 0
        self._entries: OrderedDict[str, tuple[float, bytes]] = OrderedDict()

    def put(self, key: str, value: bytes, limit: int, ttl: float) -> None:
        self._remove(key)
        if len(value) + _ENTRY_OVERHEAD <= limit:
            self._entries[key] = trio.current_time() + ttl, value
            self.size += len(value) + _ENTRY_OVERHEAD
        self.evict(limit)

    def get(self, key: str) -> bytes | None:
        expires, value = self._entries.get(key, (0, None))
        return value if value is not None and expires > trio.current_time() else None

    def evict(self, limit: int) -> None:
        now = trio.current_time()
        while self._entries:
            key, (expires, _) = next(iter(self._entries.items()))
            if self.size <= limit and expires > now:
                break
            self._remove(key)

    def _remove(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.size -= len(entry[1]) + _ENTRY_OVERHEAD


class Stores:
    def __init__(self) -> None:
        self.origins: set[str] | None = set()
        """Those that have left reasoning state here, or None if they are too many to list."""
        self._shelves: dict[Space, _Shelf] = {"response": _Shelf(), "reasoning": _Shelf()}
        self._arrival = trio.Event()

    def put(self, put: Put, options: Options) -> None:
        self._shelves[put.space].put(put.key, put.value, *_bounds(put.space, options))
        if put.origin and self.origins is not None:
            self.origins = self.origins | {put.origin} if len(self.origins) < MAX_ORIGINS else None
        self._arrival.set()
        self._arrival = trio.Event()

    async def get(self, get: Get, options: Options) -> dict[str, bytes]:
        shelf = self._shelves[get.space]
        with trio.move_on_after(get.patience):
            while any(shelf.get(key) is None for key in get.keys):
                await self._arrival.wait()
        found = {key: value for key in get.keys if (value := shelf.get(key)) is not None}
        if get.space == "reasoning":  # a conversation that goes on needs all of its state, however old
            for key, value in found.items():
                shelf.put(key, value, *_bounds(get.space, options))
        return found

    def evict(self, options: Options) -> None:
        for space, shelf in self._shelves.items():
            shelf.evict(_bounds(space, options)[0])


def _bounds(space: Space, options: Options) -> tuple[int, float]:
    if space == "response":
        return options.response_store_bytes, options.response_store_ttl
    return options.reasoning_store_bytes, options.reasoning_store_ttl
