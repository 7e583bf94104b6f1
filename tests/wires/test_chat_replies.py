"""Reading a Chat upstream, in the many ways that servers speak it."""

import json

import pytest

from tailrace_streams.blocks import Reasoning, Text
from tests.wires.lowering import chat_call
from tests.wires.replies import DONE, Upstream, chunk, completion, fragment, sse

A, B = '{"n":1}', '{"n":2}'
BOTH = [("f", {"n": 1}), ("f", {"n": 2})]


def read(*chunks, finish="stop", **settings):
    return Upstream("chat", [*chunks, chunk(finish), DONE], **settings)


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param([(0, "a", "f"), (1, "b", "f"), (1, None, None, B), (0, None, None, A)], id="interleaved"),
        pytest.param([(3, "a", "f", A), (7, "b", "f", B)], id="odd indexes"),
        pytest.param([(None, "a", "f", A), (None, "b", "f", B)], id="no index"),
        pytest.param([(0, "a", "f", A), (0, "b", "f", B)], id="one index"),
        pytest.param([(0, "", "f", A), (0, "", "f", B)], id="one index and no ids"),
        pytest.param([(None, None, "f", A), (None, None, "f", B)], id="no index and no ids"),
        pytest.param([(0, "a", "f", A), (1, "a", "f", B)], id="one id"),
        pytest.param([(0, "a", "f", '{"n"'), (0, "a", "f", ":1}"), (1, "b", "f", B)], id="id and name repeated"),
        pytest.param([(0, "a", "f", '{"n"'), (0, "", "", ":1}"), (1, "b", "f", B)], id="blank id and name"),
        pytest.param([(0, "a", "f", '{"n"'), (0, "x", None, ":1}"), (1, "b", "f", B)], id="a new id on each piece"),
        pytest.param([(0, "a", "f"), (None, None, None, A), (1, "b", "f"), (None, None, None, B)], id="index once"),
        pytest.param([(None, "a", "f"), (None, "b", "f"), (None, "a", None, A), (None, "b", None, B)], id="by id"),
        pytest.param([(0, "a", None, A), (0, None, "f"), (1, "b", "f", B)], id="name last"),
        pytest.param([(0, "a", "f", "{}"), (0, None, None, A), (1, "b", "f", B)], id="an empty object first"),
        pytest.param([(0, "a", "f", A), (1, "b", "f", B), (0, "a", "f", A)], id="repeated at the end"),
        pytest.param([(0, "a", "f", {"n": 1}), (1, "b", "f", {"n": 2}), (2,)], id="objects, and a blank entry"),
    ],
)
def test_parallel_calls_are_told_apart(fragments):
    upstream = read(*(fragment(*members) for members in fragments))
    assert upstream.calls == BOTH
    assert len({call.id for call in upstream.reply.calls}) == 2


@pytest.mark.parametrize("arguments", [None, "", "  ", "null", "{}"])
def test_blank_arguments_are_an_empty_object(arguments):
    assert read(fragment(0, "a", "f", arguments)).calls == [("f", {})]
    assert Upstream("chat", completion(tool_calls=[chat_call("a", "f", arguments)])).calls == [("f", {})]


def test_a_call_without_a_name_is_fatal_even_when_cut_short():
    assert read(fragment(0, "a", None, A), finish="length").fault.code == "invalid_tool_call"


def test_a_legacy_function_call_is_a_call_and_a_blank_one_is_nothing():
    (call,) = Upstream("chat", completion("function_call", function_call={"name": "f", "arguments": A})).reply.calls
    assert (call.name, call.arguments, call.legacy) == ("f", A, True)
    blank = {"function_call": {"name": "", "arguments": ""}, "audio": {"data": "", "transcript": ""}, "tool_calls": []}
    assert Upstream("chat", completion(content="Hi", **blank)).reply.blocks == [Text("Hi", citations=(), logprobs=())]


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning_content": "Hm."},
        {"reasoning": "Hm."},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm."}]},
        {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
)
def test_reasoning_is_read_once_from_any_field(delta):
    thought, said = read(chunk(**delta), chunk(content="Hi")).reply.blocks
    assert (type(thought), thought.text, said.text) == (Reasoning, "Hm.", "Hi")


def test_think_tags_are_split_off_only_by_a_setting():
    letters = [chunk(content=letter) for letter in "<think>a < b</think>Yes"]
    assert read(*letters).reply.text == "<think>a < b</think>Yes"
    assert [block.text for block in read(*letters, think_tags=True).reply.blocks] == ["a < b", "Yes"]


def test_only_the_first_choice_is_read():
    second = {"choices": [{"index": 1, "delta": {"content": "other"}, "finish_reason": "length"}]}
    reply = read({"choices": []}, second, chunk(content="Hi")).reply
    assert (reply.text, reply.finish.reason) == ("Hi", "stop")


def test_a_whole_completion_inside_a_stream_is_an_error_unless_deltas_come_too():
    assert "whole completion" in Upstream("chat", [completion(content="Hi"), DONE]).fault.message
    cumulative = {"choices": [{"delta": {"content": "Hi"}, "message": {"content": "Hi"}, "finish_reason": "stop"}]}
    assert Upstream("chat", [cumulative]).reply.text == "Hi"


def test_a_stream_is_complete_with_a_finish_reason_or_with_done():
    assert Upstream("chat", [chunk("stop", content="Hi")]).reply.finish.reason == "stop"
    unexplained = Upstream("chat", [chunk(content="Hi"), DONE])
    assert (unexplained.reply.finish.reason, list(unexplained.losses)) == ("other", ["approximated:finish_reason"])
    assert Upstream("chat", [chunk(content="Hi"), DONE], done_means_stop=True).reply.finish.reason == "stop"
    for nothing in (None, "", "null"):
        assert Upstream("chat", [chunk(nothing, content="Hi")]).fault.kind == "truncated"


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ("STOP", "stop"),
        ("eos_token", "stop"),
        ("model_length", "length"),
        ("content_filter", "filter"),
        ("odd", "other"),
    ],
)
def test_finish_reasons_are_read_in_any_spelling(said, reason):
    assert read(chunk(content="Hi"), finish=said).reply.finish.reason == reason


@pytest.mark.parametrize(
    "ending",
    [
        sse({"error": {"message": "It broke"}}, chunk("stop"), DONE),
        sse(chunk("stop"), {"choices": [], "error": {"message": "It broke", "code": 502}}, DONE),
        sse({"choices": [{"delta": {}, "finish_reason": "error", "error": {"message": "It broke"}}]}, DONE),
        sse({"object": "error", "message": "It broke"}),
        sse({"error": "It broke"}),
        b'event: error\ndata: {"message":"It broke"}\n\n',
        b'{\n  "error": {\n    "message": "It broke"\n  }\n}\n',
    ],
)
def test_an_error_inside_the_stream_fails_the_turn_with_its_words(ending):
    assert Upstream("chat", sse(chunk(content="Hi")) + ending).fault.message == "It broke"


def test_citations_are_gathered_from_the_delta_and_from_the_top_level():
    cited = chunk(
        content="Hi", annotations=[{"url_citation": {"url": "https://a.example", "start_index": 0, "end_index": 1}}]
    )
    (block,) = read(cited | {"citations": ["https://a.example", "https://b.example"]}).reply.blocks
    assert [(source.url, source.end) for source in block.citations] == [
        ("https://a.example", 1),
        ("https://b.example", None),
    ]


def test_an_audio_replys_transcript_becomes_text():
    upstream = Upstream("chat", completion(audio={"data": "UklGRg==", "transcript": "Hi"}))
    assert (upstream.reply.text, list(upstream.losses)) == ("Hi", ["approximated:audio"])


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_events_are_framed_by_the_whatwg_rules(line_end):
    spread = json.dumps(chunk(content="Hi"), indent=1).splitlines()
    lines = [
        "\ufeff: hello",
        "",
        "",
        "id: 1",
        *(f"data:{line}" for line in spread),
        "",
        "event: ping",
        "data: alive",
        "",
    ]
    body = line_end.join([*lines, "data:", "", f"data: {json.dumps(chunk('stop'))}"]).encode()
    assert Upstream("chat", body).reply.text == "Hi"
