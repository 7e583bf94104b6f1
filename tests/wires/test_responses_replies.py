"""Reading a Responses upstream, which may say each thing up to four times."""

import pytest

from tests.wires.replies import DONE, Upstream, event, output_text, response, terminal

A, B = '{"n":1}', '{"n":2}'


def call(name="f", arguments=A, **ids):
    return {"type": "function_call", "name": name, "arguments": arguments, **ids}


def added(position, name="f", **ids):
    return event("output_item.added", position, item=call(name, "", **ids))


def done(position, item):
    return event("output_item.done", position, item=item)


def made(*events):
    return [(found.id, found.arguments) for found in Upstream("responses", events).reply.calls]


@pytest.mark.parametrize(
    "events",
    [
        [event("output_text.delta", delta="Hel"), event("output_text.delta", delta="lo"), terminal()],
        [
            event("output_text.delta", delta="Hel"),
            event("output_text.done", text="Hello"),
            terminal(output_text("Hello")),
        ],
        [event("content_part.done", part={"type": "output_text", "text": "Hello"}), terminal(output_text("Hello"))],
        [done(0, output_text("Hello")), terminal(output_text("Hello") | {"id": "changed"}), DONE],
        [event("output_text.delta", 5, delta="Hel", content_index=3), terminal(output_text("Hello"))],
        [{"type": "response.output_text.delta", "delta": "Hello"}, terminal(output_text("Hello"))],
        [terminal(output_text("Hello"))],
    ],
)
def test_text_is_delivered_once_wherever_it_appears(events):
    assert Upstream("responses", events).reply.text == "Hello"


def test_both_reasoning_channels_are_shown():
    item = {
        "type": "reasoning",
        "summary": [{"type": "summary_text", "text": "Same"}],
        "content": [{"type": "reasoning_text", "text": "Same"}],
    }
    assert Upstream("responses", response(item, output_text("Hi"))).reply.blocks[0].text == "Same\n\nSame"


def test_encrypted_content_is_taken_from_the_done_item():
    def item(content):
        return {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": content}

    events = [event("output_item.added", item=item("early")), done(0, item("whole")), terminal(item("late"))]
    (block,) = Upstream("responses", events).reply.blocks
    assert b'"whole"' in block.state.payload


def test_a_call_is_known_by_its_call_id_then_its_id_then_its_place():
    output = call(call_id="c", id="i"), call("g", id="j"), call("h")
    assert [id for id, _ in made(terminal(*output))] == ["c", "j", "call_proxy_2"]


def test_a_repeat_of_a_closed_call_is_skipped():
    assert made(done(0, call(call_id="c")), terminal(output_text("Hi"), call(call_id="c"))) == [("c", A)]
    spaced = call(arguments='{ "b": 2, "a": 1 }')
    assert len(made(done(0, call(arguments='{"a":1,"b":2}', call_id="c")), terminal(spaced))) == 1


def test_one_is_not_one_point_zero():
    assert len(made(done(0, call(call_id="c")), terminal(call(arguments='{"n":1.0}')))) == 2


def test_a_call_announced_with_one_kind_of_id_is_completed_under_the_other():
    assert made(added(0, id="i"), terminal(output_text("Hi"), call(call_id="c"))) == [("i", A)]


def test_position_never_overrides_an_id_or_a_name():
    swapped = terminal(call(arguments=B, call_id="d"), call(call_id="c"))
    assert made(added(0, call_id="c"), added(1, call_id="d"), swapped) == [("c", A), ("d", B)]
    renamed = terminal(call("g", B), call("f"))
    assert [arguments for _, arguments in made(added(0, "f"), added(1, "g"), renamed)] == [A, B]


def test_among_open_calls_without_ids_the_position_decides_and_then_the_order():
    assert made(added(0), added(1), done(1, call(arguments=B)), done(0, call()), terminal()) == [
        ("call_proxy_0", A),
        ("call_proxy_1", B),
    ]
    assert made(added(0), added(1), done(7, call()), done(8, call(arguments=B)), terminal())[0] == ("call_proxy_0", A)


def test_overlapping_calls_keep_their_own_arguments():
    deltas = [event("function_call_arguments.delta", n, delta=text) for n, text in ((1, B), (0, '{"n"'), (0, ":1}"))]
    assert made(added(0, call_id="c"), added(1, call_id="d"), *deltas, terminal()) == [("c", A), ("d", B)]


@pytest.mark.parametrize(
    ("status", "details", "reason"),
    [
        ("incomplete", {"reason": "max_output_tokens"}, "length"),
        ("incomplete", {"reason": "content_filter"}, "filter"),
        ("incomplete", None, "incomplete"),
        ("completed", {"reason": "max_output_tokens"}, "length"),
        ("cancelled", None, "cancelled"),
    ],
)
def test_a_reply_that_ended_early_loses_only_its_unusable_calls(status, details, reason):
    output = output_text("Hi"), call(call_id="c"), call(arguments='{"n', call_id="d"), call(arguments="", call_id="e")
    upstream = Upstream("responses", response(*output, status=status, incomplete_details=details))
    assert (upstream.reply.text, upstream.calls, upstream.reply.finish.reason) == ("Hi", [("f", {"n": 1})], reason)


def test_an_empty_object_is_a_finished_call_even_in_an_incomplete_reply():
    assert Upstream("responses", response(call(arguments="{}"), status="incomplete")).calls == [("f", {})]


def test_a_failed_response_gives_its_error_and_no_output():
    failed = response(output_text("Hi"), status="failed", error={"code": "server_error", "message": "It broke"})
    upstream = Upstream("responses", failed)
    assert (upstream.fault.message, upstream.fault.status, len(upstream.events)) == ("It broke", 502, 2)


def test_the_failure_of_a_hosted_tool_does_not_end_the_turn():
    events = [event("mcp_call.failed", error="no such tool"), terminal(output_text("Hi"))]
    assert Upstream("responses", events).reply.text == "Hi"


def test_a_part_that_no_wire_holds_is_dropped_and_the_text_around_it_stays():
    item = output_text("One ")
    item["content"] += [{"type": "output_audio", "data": "AAAA"}, {"type": "output_text", "text": "two"}]
    upstream = Upstream("responses", response(item))
    assert (upstream.reply.text, list(upstream.losses)) == ("One two", ["dropped:response.assistant.output_audio"])
