"""The translation rules that show only in a whole exchange: the path taken, warnings, statuses and limits."""

import threading

import pytest

from tests import legal
from tests.fakes import DEFAULT_TEXT, Call, Fail, Overflow, Say, Verbatim
from tests.wires.lowering import CLIENTS, TARGETS, hello, text, tool
from tests.wires.replies import message, message_events, response, sse

JSON = {"content-type": "application/json"}
RAN = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
CROSSINGS = [(client, upstream) for client in CLIENTS for upstream in TARGETS if client != upstream]


def document(body, **delivery):
    return Verbatim(200, JSON | delivery.pop("headers", {}), sse(body).removeprefix(b"data: "), **delivery)


def test_a_request_on_the_upstreams_own_wire_is_not_validated_unless_it_is_normalized(gateway):
    body = hello("chat", stop=5)
    assert (
        gateway.post("chat", "chat/m", body).status_code == gateway.post("chat", "chat-ir/m", body).status_code == 400
    )
    assert [request.body for request in gateway.fakes["chat"].requests] == [{"model": "m"} | body]


def test_a_normalized_request_keeps_the_vendors_own_fields(gateway):
    gateway.post("chat", "deepseek/m", hello("chat", thinking={"type": "disabled"}))
    assert gateway.fakes["deepseek"].requests[0].body["thinking"] == {"type": "disabled"}


def test_a_header_can_name_the_clients_wire(gateway):
    reply = gateway.post("chat", "gemini/m", hello("anthropic"), {"x-proxy-in-format": "anthropic"})
    assert reply.json()["content"] == [text(DEFAULT_TEXT)]


def test_a_whole_reply_lists_each_loss_once_in_our_own_header_and_in_the_record(gateway):
    gateway.fakes["anthropic-2"].script(document(message(RAN, RAN, text("Hi")), headers={"x-proxy-warnings": "theirs"}))
    reply = gateway.post("chat", "anthropic-2/m", hello("chat", seed=1, temperature=2))
    losses = ["dropped:seed", "approximated:temperature", "dropped:output.server_tool_use"]
    assert reply.headers.get_list("x-proxy-warnings") == ["; ".join(losses)]
    record = gateway.record(reply)
    assert (record["losses"], record["provider_tools"]) == (losses, ["web_search"] * 2)
    assert gateway.fakes["anthropic-2"].requests[0].body["max_tokens"] == 20_000


def test_a_stream_lists_its_own_losses_in_a_comment(gateway):
    stream = Verbatim(200, {"content-type": "text/event-stream"}, sse(*message_events([RAN], [text("Hi")])))
    gateway.fakes["anthropic"].script(stream)
    reply = gateway.post("chat", "anthropic/m", hello("chat", seed=1, stream=True))
    assert reply.headers["x-proxy-warnings"] == "dropped:seed"
    assert "\n: warnings dropped:output.server_tool_use\n\n" in reply.text
    assert gateway.record(reply)["losses"] == ["dropped:seed", "dropped:output.server_tool_use"]


def test_a_long_list_of_warnings_is_cut_and_a_clients_words_cannot_break_the_header(gateway):
    tools = [{"type": f"kind {number}\r\né"} for number in range(200)]
    warnings = gateway.post("responses", "chat/m", hello("responses", tools=tools)).headers["x-proxy-warnings"]
    assert len(warnings) == 1024 and warnings.isascii()
    assert warnings.endswith("; truncated")


def test_the_reject_policy_refuses_a_lossy_request_but_never_a_lossy_reply(own_gateway):
    with own_gateway('translation_loss = "reject"\n') as gateway:
        refused = gateway.post("chat", "anthropic/m", hello("chat", seed=1, temperature=2))
        assert refused.status_code == 400
        assert "dropped:seed; approximated:temperature" in refused.json()["error"]["message"]
        assert gateway.fakes["anthropic"].requests == []
        gateway.fakes["anthropic"].script(document(message(RAN, text("Hi"))))
        assert gateway.post("chat", "anthropic/m", hello("chat")).status_code == 200


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(("client", "upstream"), CROSSINGS)
def test_either_kind_of_client_is_served_by_the_other_kind_of_reply(gateway, client, upstream, streamed):
    gateway.fakes[upstream].script(Say("Hi", calls=[Call("weather", {"city": "Oslo"})], stream=not streamed))
    with gateway.driver(client, upstream) as driver:
        heard = driver.user("Hello").ask(streamed)
    assert (heard.text, heard.calls, heard.finish) == ("Hi", [Call("weather", {"city": "Oslo"})], "tool_calls")


def test_a_generated_artifact_is_an_answer(gateway):
    gateway.fakes["responses"].script(document(response({"type": "image_generation_call", "result": "AAAA"})))
    reply = gateway.post("chat", "responses/m", hello("chat"))
    assert (reply.status_code, reply.headers["x-proxy-warnings"]) == (200, "dropped:output.image_generation_call")


def test_the_record_has_both_model_names_and_does_not_count_a_legacy_call(gateway):
    said = {"function_call": {"name": "weather", "arguments": "{}"}}
    gateway.fakes["chat"].script(document({"model": "theirs", "choices": [{"message": said, "finish_reason": "stop"}]}))
    reply = gateway.post("anthropic", "chat/m", hello("anthropic", tools=[tool("anthropic")]))
    assert (reply.json()["model"], reply.json()["stop_reason"]) == ("chat/m", "tool_use")
    record = gateway.record(reply)
    assert (record["attempts"][0]["provider_model"], record["requested_model"]) == ("theirs", "chat/m")
    assert not record.get("tool_calls") and not record["attempts"][0].get("provider_response_id")


@pytest.mark.parametrize(("client", "upstream"), CROSSINGS)
def test_an_upstreams_error_keeps_its_status_words_and_wait(gateway, client, upstream):
    gateway.fakes[upstream].script(Fail(429, "Slow down", retry_after=7))
    reply = gateway.post(client, f"{upstream}/m", hello(client, stream=True))
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "7")
    assert (reply.json()["error"]["type"], reply.json()["error"]["message"]) == ("rate_limit_error", "Slow down")


def test_a_rate_limit_always_names_a_wait_as_codex_needs(gateway):
    gateway.fakes["chat"].script(Fail(429))
    assert int(gateway.post("responses", "chat/m", hello("responses")).headers["retry-after"]) > 0


@pytest.mark.parametrize(("client", "upstream"), CROSSINGS)
def test_an_overflow_makes_the_client_compact(gateway, client, upstream):
    gateway.fakes[upstream].script(Overflow())
    reply = gateway.post(client, f"{upstream}/m", hello(client, stream=True))
    error = reply.json()["error"]
    assert reply.status_code == 400
    assert (
        error["message"].startswith("prompt is too long")
        if client == "anthropic"
        else error["code"] == "context_length_exceeded"
    )


def test_an_overflow_is_not_hidden_by_a_fallbacks_failure(gateway):
    gateway.fakes["anthropic"].script(Overflow())
    gateway.fakes["chat"].script(Fail(422))
    reply = gateway.post("anthropic", "fallback", hello("anthropic", max_tokens=99))
    assert (reply.status_code, reply.json()["error"]["message"][:18]) == (400, "prompt is too long")


@pytest.mark.parametrize("upstream", TARGETS)
def test_an_error_inside_a_200_is_a_502(gateway, upstream):
    gateway.fakes[upstream].script(Say(error_after=0, error=Fail(400, "It broke")))
    reply = gateway.post("chat", f"{upstream}-ir/m", hello("chat"))
    assert (reply.status_code, reply.json()["error"]["message"]) == (502, "It broke")


@pytest.mark.parametrize("status", [101, 204, 304])
def test_a_status_without_a_reply_is_a_502_that_names_it(gateway, status):
    gateway.fakes["chat"].script(Verbatim(status, {"connection": "close"}))
    reply = gateway.post("responses", "chat/m", hello("responses"))
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "upstream_error")
    assert str(status) in reply.json()["error"]["message"]


def test_an_endless_error_body_is_not_read_to_its_end(gateway):
    gateway.fakes["chat"].script(Verbatim(400, JSON, iter(lambda: b"no " * 4096, None)))
    reply = gateway.post("anthropic", "chat/m", hello("anthropic"))
    assert (reply.status_code, reply.json()["error"]["message"][:5]) == (400, "no no")


@pytest.mark.parametrize("say", [Say("x" * 300_000), Say("x" * 300_000, stream=True), Say(reasoning="x" * 100_000)])
def test_a_whole_reply_or_its_translation_over_the_limit_is_a_502(gateway, say):
    gateway.fakes["anthropic"].script(say)
    reply = gateway.post("chat", "anthropic/m", hello("chat"))
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "response_too_large")


@pytest.mark.parametrize("how", [{"cut_after": 3}, {"cut_after": 3, "clean_cut": True}, {"error_after": 3}])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_stream_that_breaks_ends_in_the_clients_error_event(gateway, client, how):
    gateway.fakes["chat"].script(Say(**how))
    reply = gateway.post(client, "chat-ir/m", hello(client, stream=True))
    assert reply.status_code == 200
    legal.check_stream(client, reply.content, error=True)


def test_a_silent_upstream_brings_keep_alives_and_a_client_that_leaves_cancels_it(own_gateway):
    signs = {"chat": ": keep-alive", "responses": "event: response.in_progress", "anthropic": '"text":""}}'}
    paths = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}
    with own_gateway('sse_keepalive_interval = "20ms"\n') as gateway:
        fake = gateway.fakes["gemini"]
        for client, sign in signs.items():
            left = fake.script(Say(hold=threading.Event(), hold_after=1)).disconnects
            body = hello(client, model="gemini/m", stream=True)
            with gateway.http.stream("POST", f"{gateway.daemon.url}/v1/{paths[client]}", json=body) as reply:
                lines = (line for line in reply.iter_lines() if sign in line)
                assert all(next(lines) for _ in range(4))
            fake.wait_for(lambda: fake.disconnects > left, 30)  # noqa: B023
