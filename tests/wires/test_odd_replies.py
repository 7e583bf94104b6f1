"""Members of a type that we did not expect. Only those that hold the answer can fail a turn."""

import sys

import pytest

from tailrace_streams.events import Failure, Finish
from tests.wires.lowering import text
from tests.wires.replies import (
    DONE,
    Upstream,
    candidate,
    chunk,
    completion,
    event,
    message,
    message_events,
    output_text,
    response,
    sse,
    terminal,
)

ODD_BLOCK = {"type": "not_yet_invented", "id": 7, "content": ["a", "b"], "text": {}, "output": [1], "arguments": [1]}
DETAILS = {"prompt_tokens": 3, "completion_tokens": 2, "prompt_tokens_details": [], "total_tokens": "n/a"}


@pytest.mark.parametrize(
    ("wire", "said"),
    [
        ("chat", [{"choices": [{"delta": {"content": "Hi"}, "logprobs": -0.5, "finish_reason": "stop"}]}]),
        ("chat", [chunk(content="Hi", annotations=[1] * 100, reasoning={"a": 1}) | {"citations": {}}, chunk("stop")]),
        ("chat", completion(content="Hi") | {"model": 1, "service_tier": {}}),
        ("anthropic", message(ODD_BLOCK, text("Hi", citations="none"))),
        ("anthropic", [{"type": "status", "delta": "busy", "index": None}, *message_events([ODD_BLOCK], [text("Hi")])]),
        ("responses", response(ODD_BLOCK, output_text("Hi", annotations={}, logprobs=0))),
        ("responses", [event("novel.delta", delta=[1], text=2, part=3), terminal(output_text("Hi"))]),
        ("gemini", candidate({"text": "Hi", "thought": None}, finish="STOP", index=None, groundingMetadata=[])),
    ],
)
def test_an_odd_member_beside_the_answer_is_skipped(wire, said):
    assert Upstream(wire, said).reply.text == "Hi"


def test_the_counts_beside_an_odd_one_are_kept():
    usage = Upstream("chat", completion(content="Hi", usage=DETAILS)).reply.usage
    assert (usage.input, usage.output) == (3, 2)


@pytest.mark.parametrize(
    ("wire", "said"),
    [
        ("chat", [chunk(content=5), chunk("stop"), DONE]),
        ("chat", [chunk(tool_calls=[{"function": {"name": "f", "arguments": 5}}]), chunk("stop"), DONE]),
        ("chat", ["{not json", chunk("stop"), DONE]),
        ("chat", ["[" * 100_000, chunk("stop"), DONE]),
        ("anthropic", message_events([text(""), {"type": "text_delta", "text": 5}])),
        ("anthropic", message(text(["Hi"]))),
        ("responses", [event("output_text.delta", delta=5), terminal()]),
        ("responses", response(output_text(5))),
        ("gemini", candidate({"text": 5}, finish="STOP")),
    ],
)
def test_an_odd_piece_of_the_answer_fails_the_turn(wire, said):
    assert Upstream(wire, said).fault.code == "malformed_response"


def test_half_an_emoji_is_a_replacement_character():
    assert Upstream("chat", [chunk("stop", content="a\ud83d")]).reply.text == "a\ufffd"


@pytest.mark.parametrize("settings", [{}, {"cost_keys": ("usage.cost_in_usd_ticks",)}])
def test_an_absurd_cost_is_no_cost(settings):
    said = completion(content="Hi", usage={"prompt_tokens": 1, "cost_in_usd_ticks": 10**400})
    assert Upstream("chat", said, **settings).reply.usage.cost is None


def test_state_nested_near_the_interpreters_limit_ends_the_turn_one_way_or_the_other():
    template = sse(chunk("stop", reasoning_details=[{"data": "NESTED"}]))
    depths = range(sys.getrecursionlimit() - 150, sys.getrecursionlimit())
    endings = [Upstream("chat", template.replace(b'"NESTED"', b"[" * n + b"]" * n)).events[-1] for n in depths]
    assert {type(ending) for ending in endings} <= {Finish, Failure}
