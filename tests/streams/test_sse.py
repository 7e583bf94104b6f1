import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace_streams import sse
from tailrace_streams.faults import TailraceError

PIECES = [
    b"data: ",
    b"data:",
    b"data",
    b"event: ",
    b"event:",
    b"id: 1",
    b": note",
    b"x",
    b" ",
    b"\n",
    b"\n\n",
    b"\r",
    b"\r\n",
]
STREAMS = st.lists(st.sampled_from(PIECES), max_size=24).map(b"".join)


def by_the_standard(stream):
    events, name, data = [], b"", None
    for line in [*re.split(rb"\r\n|\r|\n", stream), b""]:
        field, value = re.fullmatch(rb"([^:]*):? ?(.*)", line).groups()
        if not line:
            events += [] if data is None else [(name, data)]
            name, data = b"", None
        elif field == b"data":
            data = value if data is None else data + b"\n" + value
        elif field == b"event":
            name = value
    return events


@settings(max_examples=2000)
@given(STREAMS)
def test_parsing_follows_the_standard_on_its_fast_path_too(stream):
    assert sse.parse(stream) == by_the_standard(stream)


@settings(max_examples=1000)
@given(STREAMS, st.lists(st.integers(0, 80)))
def test_any_chunking_gives_the_same_events_and_the_same_bytes(stream, cuts):
    framer, cuts = sse.Framer(), [0, *sorted(cuts), None]
    runs = [framer.take(stream[start:end]) for start, end in pairwise(cuts)] + [framer.rest()]
    assert b"".join(runs) == stream
    assert [event for run in runs for event in sse.parse(run)] == by_the_standard(stream)


@settings(max_examples=1000)
@given(STREAMS)
def test_spans_cover_a_stream_with_at_most_one_event_in_each(stream):
    frames = [stream[start:end] for start, end in sse.spans(stream)]
    assert b"".join(frames) == stream
    assert [event for frame in frames for event in by_the_standard(frame)[:1]] == by_the_standard(stream)


def test_a_byte_order_mark_is_skipped():
    assert sse.parse(b"\xef\xbb\xbfdata: 1\n\n") == [(b"", b"1")]


@pytest.mark.parametrize("ending", [b"", b"\n\n"])
def test_an_event_has_a_limit(ending):
    with pytest.raises(TailraceError, match="over the limit of 100 bytes"):
        sse.Framer(100).take(b"data: " + b"x" * 101 + ending)


def test_many_small_events_in_one_read_are_not_over_the_limit():
    assert len(sse.parse(sse.Framer(100).take(b"data: 1\n\n" * 100))) == 100
