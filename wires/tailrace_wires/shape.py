"""The base of every declared JSON shape.

Blocks and events are declared flat, as one type with optional members, rather than as tagged unions: providers add
new tags all the time, and an unknown one must be skipped, not refused.
"""

from typing import Any

import msgspec


class Shape(msgspec.Struct, gc=False, omit_defaults=True):
    pass


def objects(value: object) -> list[dict[str, Any]]:
    """The objects in what should be an array. For passthrough bodies, which are edited but never validated."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
