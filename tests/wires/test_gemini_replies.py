"""Reading a Gemini upstream."""

import pytest

from tests.wires.replies import Upstream, candidate, of_type


def piece(path, **value):
    return candidate({"functionCall": {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}})


OPENING = candidate({"functionCall": {"name": "f", "willContinue": True}})


def test_a_call_that_comes_in_one_chunk_streams_its_arguments_and_gets_a_short_id():
    upstream = Upstream("gemini", [candidate({"functionCall": {"name": "f", "args": {"path": "a"}}}, finish="STOP")])
    stream = upstream.stream("anthropic")
    assert [event["delta"]["partial_json"] for event in of_type(stream, "content_block_delta")] == ['{"path": "a"}']
    assert of_type(stream, "message_delta")[0]["delta"]["stop_reason"] == "tool_use"
    (call,) = upstream.reply.calls
    assert call.id.startswith("call_") and len(call.id) <= 40


def test_streamed_arguments_are_put_together():
    pieces = [
        piece("$.to.city", stringValue="Os"),
        piece("$.to.city", stringValue="lo"),
        piece("$.days[0]", numberValue=0),
        piece("$.days[1]", boolValue=False),
        piece("$['a.b']", nullValue=None),
    ]
    upstream = Upstream("gemini", [OPENING, *pieces, candidate({"functionCall": {}}, finish="STOP")])
    assert upstream.calls == [("f", {"to": {"city": "Oslo"}, "days": [0, False], "a.b": None})]


@pytest.mark.parametrize("path", ["$", "$[0]", "$.a[5]"])
def test_an_argument_at_an_impossible_path_fails_the_turn(path):
    events = [OPENING, piece(path, numberValue=1), candidate({"functionCall": {}}, finish="STOP")]
    assert "impossible path" in Upstream("gemini", events).fault.message


def test_a_call_that_is_still_streaming_at_the_end_is_not_closed():
    events = [OPENING, piece("$.a", stringValue="x")]
    assert Upstream("gemini", [*events, candidate(finish="STOP")]).fault.kind == "truncated"
    assert Upstream("gemini", [*events, candidate(finish="MAX_TOKENS")]).reply.unfinished_calls == 1


def test_content_may_follow_a_finish_reason_but_then_needs_another():
    events = [candidate({"text": "One "}, finish="STOP"), candidate({"text": "two"})]
    assert Upstream("gemini", events).fault.kind == "truncated"
    assert Upstream("gemini", [*events, candidate(finish="STOP")]).reply.text == "One two"


@pytest.mark.parametrize(
    "said", [{"candidates": [{"content": {}, "finishReason": "SAFETY"}]}, {"promptFeedback": {"blockReason": "OTHER"}}]
)
def test_a_blocked_reply_is_a_filtered_one(said):
    assert Upstream("gemini", said).whole("chat")["choices"][0]["finish_reason"] == "content_filter"


def test_a_malformed_call_is_a_fault_worth_retrying():
    fault = Upstream("gemini", candidate(finish="MALFORMED_FUNCTION_CALL")).fault
    assert (fault.kind, fault.code) == ("unavailable", "malformed_function_call")
