"""tailrace lets any LLM client use any provider.

The names in `__all__` are the public API; every module, here and in the other `tailrace_*` packages, is internal.
A name is loaded on first use, so that importing is quick and the translators need no trio.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tailrace.config.structure import ConfigError
    from tailrace.engine import Engine, HttpReply, open_engine

_HOMES = {
    "tailrace.config.structure": ("ConfigError",),
    "tailrace.engine": ("Engine", "HttpReply", "open_engine"),
}

__all__ = ["ConfigError", "Engine", "HttpReply", "open_engine"]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
