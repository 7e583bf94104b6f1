"""Reading JSON from clients and providers, with errors that say whose fault it is and where."""

import re
from codecs import BOM_UTF8
from itertools import accumulate
from typing import TypeVar

import msgspec

from tailrace_streams.faults import bad_request

T = TypeVar("T")

MAX_DEPTH = 256

encode = msgspec.json.Encoder().encode

_RAW = msgspec.json.Decoder(msgspec.Raw)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ESCAPE = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STRIDE = MAX_DEPTH
_TOO_DEEP = f"the request body is nested more than {MAX_DEPTH} levels deep"


def decode(decoder: msgspec.json.Decoder[T], text: bytes | msgspec.Raw) -> T:
    """Decode, reading half a surrogate pair as U+FFFD. Raises ValueError, or its subclass ValidationError.

    JavaScript agents cut long tool output at a UTF-16 offset, now and then inside an emoji. The half stays in their
    history, so refusing it would end the conversation for good.
    """
    try:
        return decoder.decode(text)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        mended = _ESCAPE.sub(lambda match: match[1] or rb"\ufffd", bytes(text).removeprefix(BOM_UTF8))
        if mended == bytes(text):
            raise
        return decode(decoder, mended)
    except RecursionError:
        raise msgspec.DecodeError(f"it is nested more than {MAX_DEPTH} levels deep") from None


def decode_request(decoder: msgspec.json.Decoder[T], text: bytes | msgspec.Raw, path: str = "") -> T:
    """Decode a client's JSON, or the part of it at `path`. Any fault is a 400 that names the place."""
    try:
        return decode(decoder, text)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        place = (path + place.removesuffix("`")).removeprefix(".")
        raise bad_request(f"{place or 'the request body'}: {problem}", param=place or None) from None
    except UnicodeDecodeError:
        raise bad_request("the request body is not valid UTF-8") from None
    except ValueError as error:
        raise bad_request(f"{path or 'the request body'} is not valid UTF-8 JSON: {error}") from None


def check_depth(body: bytes) -> None:
    # Counting brackets is cheap; setting aside the ones inside strings is not, and is seldom needed. Stray closing
    # brackets in strings can hide some depth from the first count, and then the parser's own limit holds.
    if len(body) > MAX_DEPTH and _may_be_deep(body) and _depth(_STRING.sub(b"", body)) > MAX_DEPTH:
        raise bad_request(_TOO_DEEP)


def _depth(text: bytes) -> int:
    return max(accumulate(memoryview(text.translate(_STEPS, _NOT_BRACKETS)).cast("b")), default=0)


def _may_be_deep(text: bytes) -> bool:
    """Takes the brackets a stride at a time, as if in each the opening ones came first."""
    steps, depth = text.translate(_STEPS, _NOT_BRACKETS), 0
    for start in range(0, len(steps), _STRIDE):
        opening = steps.count(1, start, start + _STRIDE)
        if depth + opening > MAX_DEPTH:
            return True
        depth += 2 * opening - _STRIDE
    return False


def members(text: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """An object's members, left unparsed, for editing one without touching the others. Raises ValueError."""
    return decode(_MEMBERS, text)


def is_valid(text: str) -> bool:
    try:
        decode(_RAW, text.encode())
    except ValueError:
        return False
    return True


def is_object(text: str) -> bool:
    return text.lstrip().startswith("{") and is_valid(text)


def as_text(value: msgspec.Raw) -> str:
    return str(value, "utf-8", "replace")


def is_given(value: msgspec.Raw) -> bool:
    """Whether an unparsed member is there, and not null."""
    return (size := len(value)) > 0 and (size != 4 or bytes(value) != b"null")


def raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(encode(value))


def one_line(text: bytes | msgspec.Raw) -> bytes:
    """JSON without the line breaks that would end an SSE field. They can only be white space."""
    return bytes(text).replace(b"\r", b"").replace(b"\n", b"")
