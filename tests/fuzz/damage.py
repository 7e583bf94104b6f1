"""Ways to spoil a sample. Most keep it well-formed, so that it gets past the outer parser."""

import json
import re
from itertools import pairwise

ODD_VALUES = (
    *(None, True, False, 0, -1, 1, 1.5, 2**31, 2**63, -(2**63), 10**30, 1e308, [], {}, [None], [[]], [{}], {"": {}}),
    *("", " ", "\n", "\0", "é😀", "\ud83d", "x" * 600, "{", "{}", "[]", "null", '{"a":1e999}', "tr1.", "tr1.e30"),
    *("data:", "data:;base64,", "data:text/plain;base64,A", "data:text/plain;base64,é", "http://[", "#/$defs/a"),
    *("<think>", "</think>"),
)
# These stand in for text that json.dumps would not write.
_RAW = {"<huge>": b"1e999", "<long>": b"9" * 5000, "<latin>": b'"\xe9"'}
_RAW |= {f"<deep{depth}>": b'{"a":' * depth + b"1" + b"}" * depth for depth in (245, 600, 975, 985, 3000)}
_ODD_BYTES = (
    b"\0",
    b"\xff",
    b"\x80" * 11,
    b"\r",
    b"\n",
    b"\n\n",
    b"\r\n",
    b":",
    b"data:",
    b"\xef\xbb\xbf",
    b"\\",
    b'"',
)


def damage_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        start = random.randint(0, len(data))
        end = start + random.choice((0, 1, 1, 2, 8, 64))
        data[start:end] = random.choice((b"", random.randbytes(1), random.choice(_ODD_BYTES), data[start:end] * 2))
    return bytes(data)


def now_and_then(random, data):
    return damage_bytes(random, data) if random.random() < 0.15 else data


def pieces(random, data):
    cuts = sorted(random.randint(0, len(data)) for _ in range(random.randint(0, 5)))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)]) if end > start]


def places(node):
    """Each container within a value, with each of its keys."""
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


class Grafts:
    """The members that the samples have, to be moved to where they do not belong."""

    def __init__(self, documents):
        seen = {}
        for holder, key in places(documents):
            if isinstance(key, str) and len(text := json.dumps(holder[key])) < 1000:
                seen.setdefault(key, {})[text] = None
        self._values = {key: list(texts) for key, texts in seen.items()}
        self._keys = list(seen)

    def damage(self, random, document):
        """A copy of a JSON object or array, with a few changes."""
        document = json.loads(json.dumps(document))
        for _ in range(random.choice((1, 1, 2, 3, 6))):
            if found := list(places(document)):
                self._change(random, *random.choice(found))
        return document

    def _change(self, random, holder, key):
        match random.randrange(6):
            case 0:
                del holder[key]
            case 1 | 2:
                holder[key] = json.loads(json.dumps(random.choice((*ODD_VALUES, *_RAW))))
            case 3 if isinstance(holder, list):
                holder.insert(random.randrange(len(holder)), holder.pop(key))
            case _ if isinstance(holder, list):
                holder.insert(random.randint(0, len(holder)), json.loads(json.dumps(holder[key])))
            case kind:
                key = key if kind > 3 and key in self._values else random.choice(self._keys)
                holder[key] = json.loads(random.choice(self._values[key]))


def written(document):
    return re.sub(rb'"(<\w+>)"', lambda found: _RAW.get(found[1].decode(), found[0]), json.dumps(document).encode())
