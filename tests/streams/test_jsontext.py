import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace_streams import jsontext
from tailrace_streams.faults import TailraceError

NOISE = st.lists(st.sampled_from(["[", "{", "[]", '"', "\\", "x"]), max_size=6).map("".join)
ANY = msgspec.json.Decoder()


@given(st.integers(jsontext.MAX_DEPTH - 3, jsontext.MAX_DEPTH + 3), NOISE, st.booleans())
def test_depth_counts_only_brackets_outside_strings(depth, noise, objects):
    value = noise * 100
    for _ in range(depth):
        value = {noise: value} if objects else [noise, value]
    if depth > jsontext.MAX_DEPTH:
        with pytest.raises(TailraceError, match="nested more than 256"):
            jsontext.check_depth(json.dumps(value).encode())
    else:
        jsontext.check_depth(json.dumps(value).encode())


def test_depth_that_strings_hide_meets_the_parsers_own_limit():
    with pytest.raises(TailraceError, match="nested more than 256"):
        jsontext.decode_request(ANY, b'["]",' * 100_000 + b"0" + b"]" * 100_000)


@pytest.mark.parametrize(
    ("text", "value"),
    [(rb'"a\ud83d"', "a\ufffd"), (rb'"\ude00\ud83d\ude00\\ud83d"', "\ufffd😀\\ud83d"), (b'\xef\xbb\xbf"a"', "a")],
)
def test_what_real_clients_send_is_read(text, value):
    assert jsontext.decode(ANY, text) == value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b'{"a": [1, "x"]}', r"\[1\]: Expected `int`"),
        (b'{"a": [1,', "not valid UTF-8 JSON"),
        (b'{"\xff": []}', "not valid UTF-8"),
    ],
)
def test_a_bad_request_names_its_fault(text, words):
    with pytest.raises(TailraceError, match=words):
        jsontext.decode_request(msgspec.json.Decoder(dict[str, list[int]]), text)
