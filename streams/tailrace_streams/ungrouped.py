"""Keeping our nurseries out of callers' exceptions."""

from types import TracebackType

import trio


class Ungrouped:
    """Around a nursery: one exception, raised in its block, comes out as itself rather than in a group."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, BaseExceptionGroup):
            _, rest = error.split(trio.Cancelled)
            if rest and len(rest.exceptions) == 1:
                lone = rest.exceptions[0]
                raise lone from lone.__cause__
