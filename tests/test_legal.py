"""The check of a stream's order can fail."""

import pytest

from tests.fakes import FakeProvider
from tests.fakes.asking import BUSY, CLIENTS, post
from tests.legal import check_stream


@pytest.mark.parametrize("wire", CLIENTS)
def test_a_stream_that_loses_or_repeats_a_structural_event_is_illegal(wire):
    with FakeProvider(wire, default=BUSY) as fake:
        blocks = post(fake, True).text.split("\n\n")[:-1]

    def body(blocks):
        if wire == "responses":  # numbered anew, so that the numbers alone give nothing away
            blocks = [f"{block.rpartition(' ')[0]} {number}}}" for number, block in enumerate(blocks)]
        return "".join(f"{block}\n\n" for block in blocks)

    check_stream(wire, body(blocks))
    marks = ('"role"', '"name"', '"finish_reason": "', "[DONE]", "_start", "_stop", "message_delta", ".added", ".done")
    for index, block in enumerate(blocks):
        if any(mark in block for mark in marks):
            for broken in (blocks[:index] + blocks[index + 1 :], blocks[: index + 1] + blocks[index:]):
                with pytest.raises(AssertionError, match="illegal stream"):
                    check_stream(wire, body(broken))
