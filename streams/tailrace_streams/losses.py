"""What a translation could not carry."""

import re
from collections.abc import Iterable, Iterator

MAX_LOSSES = 256
MAX_LINE_BYTES = 1024
_CUT = "; truncated"
_UNPRINTABLE = re.compile(r"[^ -~]")


class Losses:
    """An ordered set of `dropped:<field>` and `approximated:<field>` entries."""

    __slots__ = ("_entries",)

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self._entries = dict.fromkeys(entries)

    def drop(self, field: str) -> None:
        self._add(f"dropped:{field}")

    def approximate(self, field: str) -> None:
        self._add(f"approximated:{field}")

    def _add(self, entry: str) -> None:
        # Entries can quote a block type that a client or provider made up.
        if len(self._entries) < MAX_LOSSES:
            self._entries[entry[:128]] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def line(self) -> str:
        """The list as it goes in a header or an SSE comment."""
        text = _UNPRINTABLE.sub("?", "; ".join(self._entries))
        return text if len(text) <= MAX_LINE_BYTES else text[: MAX_LINE_BYTES - len(_CUT)] + _CUT
