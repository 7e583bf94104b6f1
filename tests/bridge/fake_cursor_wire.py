"""Protobuf by field number, for the fake server. It shares nothing with the product, so a wrong number there fails.

A message is written as a dict: `{4: {3: "x"}}` is field 4 holding a message whose field 3 is "x". A list repeats.
"""

import struct


def varint(number):
    number &= 2**64 - 1
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def encode(message):
    return b"".join(
        _field(number, value)
        for number, values in message.items()
        for value in (values if isinstance(values, list) else [values])
    )


def _field(number, value):
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    if isinstance(value, float):
        return varint(number * 8 + 1) + struct.pack("<d", value)
    data = encode(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
    return varint(number * 8 + 2) + varint(len(data)) + data


def envelope(message, flags=0):
    payload = encode(message) if isinstance(message, dict) else message
    return bytes([flags]) + len(payload).to_bytes(4, "big") + payload


class Fields:
    """A received message. `fields[2, 1]` is field 1 of field 2, and raises KeyError if either is absent."""

    def __init__(self, data):
        self.data = bytes(data)

    def __iter__(self):
        position = 0
        while position < len(self.data):
            tag, position = self._varint(position)
            if tag % 8 == 1:
                (value,), position = struct.unpack_from("<d", self.data, position), position + 8
            else:
                value, position = self._varint(position)
                if tag % 8 == 2:
                    value, position = Fields(self.data[position : position + value]), position + value
            yield tag // 8, value

    def __getitem__(self, path):
        first, *rest = path if isinstance(path, tuple) else (path,)
        value = dict(iter(self))[first]
        return value[tuple(rest)] if rest else value

    def __contains__(self, number):
        return number in self.numbers

    @property
    def numbers(self):
        return [number for number, _ in self]

    @property
    def text(self):
        return self.data.decode()

    def every(self, wanted):
        return [value for number, value in self if number == wanted]

    def get(self, number, default=None):
        return dict(iter(self)).get(number, default)

    def _varint(self, position):
        end = position
        while self.data[end] & 0x80:
            end += 1
        return sum((byte & 0x7F) << 7 * n for n, byte in enumerate(self.data[position : end + 1])), end + 1


def to_value(json):
    if json is None:
        return {1: 0}
    if isinstance(json, bool):
        return {4: int(json)}
    if isinstance(json, int | float):
        return {2: float(json)}
    if isinstance(json, str):
        return {3: json}
    if isinstance(json, list):
        return {6: {1: [to_value(item) for item in json]}}
    return {5: {1: [{1: key, 2: to_value(member)} for key, member in json.items()]}}


def from_value(fields):
    [(kind, value)] = fields
    return {
        1: lambda: None,
        2: lambda: value,
        3: lambda: value.text,
        4: lambda: bool(value),
        5: lambda: {member[1].text: from_value(member[2]) for member in value.every(1)},
        6: lambda: [from_value(item) for item in value.every(1)],
    }[kind]()


def text(words):
    return {1: {1: {1: words}}}


def thinking(words):
    return {1: {4: {1: words}}}


def tokens(count):
    return {1: {8: {1: count}}}


def checkpoint(used_tokens):
    return {3: {5: {1: used_tokens, 2: 200_000}}}


TURN_ENDED = {1: {14: {}}}
