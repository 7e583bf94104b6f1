"""The test kit's own tests: the SDKs accept the fakes, and every refusal and check can fire."""

import json
import socket
import ssl
import threading
import time

import httpx
import pytest
import trio
import trustme

from tests.fakes import DEFAULT_TEXT, WIRES, Call, Fail, FakeProvider, Hangup, Overflow, Say, Usage, Verbatim, check
from tests.legal import check_stream, ends_in_error, events
from tests.sdk import API_ERRORS, DRIVERS, WEATHER, BrokenReply

CLIENTS = ("chat", "responses", "anthropic")
CALLS = [Call("weather", {"city": "Tromsø", "days": None}), Call("weather")]
BUSY = Say("One moment.", reasoning="Look it up.", calls=CALLS, usage=Usage(1000, 50, 900, 90, 20))
USER = {"role": "user", "content": "Hi"}
ASKED = {"role": "user", "parts": [{"text": "Hi"}]}
BASE = {
    "chat": {"model": "m", "messages": [USER]},
    "responses": {"model": "m", "input": [USER], "store": False},
    "anthropic": {"model": "m", "messages": [USER], "max_tokens": 4096},
    "gemini": {"contents": [ASKED]},
}
THINKING = {"type": "enabled", "budget_tokens": 1024}
OBJECT = {"type": "object"}
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # saves loading the trust store for each request


def post(fake, streamed=False, verify=NO_TLS, headers=None, **fields):
    action = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    paths = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}
    url = f"{fake.base_url}/{paths.get(fake.wire, f'models/m:{action}')}"
    body = BASE[fake.wire] | fields | ({"stream": True} if streamed and fake.wire != "gemini" else {})
    return httpx.post(url, json=body, headers={"anthropic-version": "2023-06-01"} | (headers or {}), verify=verify)


def raw_request():
    body = json.dumps(BASE["chat"] | {"stream": True}).encode()
    return b"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("name", "rules"),
    [
        *((wire, {"demand_state": True}) for wire in CLIENTS),
        ("chat-plain", {}),
        ("chat", {"vendor": "deepseek"}),
        ("chat", {"vendor": "openrouter"}),
        ("chat", {"vendor": "groq"}),
        ("anthropic", {"bound_thinking": True}),
    ],
)
def test_an_sdk_holds_a_tool_loop(name, rules, streamed):
    driver = DRIVERS[name]
    with (
        FakeProvider(driver.wire, key="dummy-key", **rules) as fake,
        driver(fake.base_url, system="Be brief.", tools=[WEATHER], reasoning=True) as client,
    ):
        fake.script(BUSY, Say("Cold.", reasoning="Done."), Say("Cut", finish="length", gzip=True))
        first = client.user("Weather?").ask(streamed)
        assert (first.text, first.reasoning, first.calls) == (BUSY.text, BUSY.reasoning, CALLS)
        assert (first.finish, first.usage) == ("tool_calls", BUSY.usage)
        second = client.results().ask(streamed)
        third = client.user("More?").ask(streamed)
        assert (second.finish, third.finish) == ("stop", "length")
        assert len(fake.issued_state) == 2
        assert fake.replayed() == ([] if name == "chat-plain" else fake.issued_state)
        assert (fake.connections, fake.in_flight, fake.disconnects, fake.refusals) == (1, 0, 0, [])
        for result in (first, second, third) if streamed else ():
            check_stream(driver.wire, result.body)


@pytest.mark.parametrize("wire", CLIENTS)
def test_failures_reach_an_sdk(wire):
    with FakeProvider(wire) as fake, DRIVERS[wire](fake.base_url) as client:
        client.user("Hi")
        fake.script(Fail(429, "Slow down.", retry_after=3), Overflow(), Say(error_after=4, error="overloaded_error"))
        with pytest.raises(API_ERRORS, match="Slow down"):
            client.ask()
        assert client.response.headers["retry-after"] == "3"
        with pytest.raises(API_ERRORS, match=r"too long|context"):
            client.ask()
        with pytest.raises(API_ERRORS):
            client.ask(True)
        assert "overloaded_error" in client.response.text
        check_stream(wire, client.response.content, error=True)
        fake.script(Hangup(), Say(cut_after=3), Say(cut_after=3, clean_cut=True), Say(empty=True))
        for expected in (API_ERRORS, API_ERRORS, BrokenReply):
            with pytest.raises(expected):
                client.ask(True)
        assert not ends_in_error(wire, client.response.content)
        assert client.ask(True).text == ""
        assert client.ask().text == DEFAULT_TEXT


@pytest.mark.parametrize("wire", WIRES)
def test_a_key_is_required_and_a_reply_can_ignore_what_was_asked(wire):
    with FakeProvider(wire, key="k") as fake:
        fake.script(Say(stream=True), Say(stream=False))
        assert post(fake).status_code == (400 if wire == "gemini" else 401)
        key = {"authorization": "Bearer k", "x-goog-api-key": "k"}
        assert events(post(fake, headers=key).content)
        assert post(fake, True, headers=key).json()


def test_chat_usage_and_vendor_shapes():
    with FakeProvider("chat") as fake:
        assert "usage" not in post(fake, True).text
    with FakeProvider("chat", vendor="mistral", default=BUSY) as fake:
        message = post(fake).json()["choices"][0]["message"]
        assert [part["type"] for part in message["content"]] == ["thinking", "text"]
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in message["tool_calls"]]
        assert "prompt_tokens" in post(fake, True, messages=[USER, message, *results]).text
        assert post(fake, seed=1).status_code == 422
        assert fake.refusals == ["body.seed: Extra inputs are not permitted"]


def test_side_routes():
    models = [f"m{number}" for number in range(5)]
    with FakeProvider("anthropic", models=models, page_size=2) as fake, DRIVERS["anthropic"](fake.base_url) as client:
        assert [model.id for model in client.sdk.models.list()] == models
        assert len(fake.requests) == 3
        assert client.sdk.messages.count_tokens(model="m", messages=[USER]).input_tokens > 1
    with FakeProvider("responses", models=models) as fake, DRIVERS["responses"](fake.base_url) as client:
        assert [model.id for model in client.sdk.models.list()] == models
        assert [len(row.embedding) for row in client.sdk.embeddings.create(model="m", input=["a", "b"]).data] == [8, 8]
    with FakeProvider("gemini", models=models) as fake, httpx.Client(base_url=fake.base_url) as http:
        token = http.get("/models?pageSize=4").json()["nextPageToken"]
        page = http.get(f"/models?pageToken={token}").json()
        assert [model["name"] for model in page.pop("models")] == ["models/m4"] and not page
        assert http.post("/models/m:countTokens", json=BASE["gemini"]).json()["totalTokens"] > 1


def test_verbatim_and_callables():
    with FakeProvider("chat", default=lambda request: Say(request.body["model"])) as fake:
        fake.script(Verbatim(418, {"X-Odd": "1"}, [b"a", "b"]), Verbatim(204))
        reply = post(fake)
        assert (reply.status_code, reply.headers["x-odd"], reply.text) == (418, "1", "ab")
        assert post(fake).status_code == 204
        assert post(fake, model="echo").json()["choices"][0]["message"]["content"] == "echo"
    with pytest.raises(ZeroDivisionError), FakeProvider("chat", default=lambda request: 1 / 0) as fake:  # noqa: SIM117
        with pytest.raises(httpx.TransportError):
            post(fake)


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize(
    "stall", [{"delay": 60}, {"gap": 60}, {"hold": threading.Event()}, {"hold": threading.Event(), "hold_after": 2}]
)
def test_a_disconnect_is_noticed_during_a_stall(stall, secure):
    authority, serving, trusting = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(NO_TLS.protocol),
    )
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    with FakeProvider("chat", tls=serving if secure else None) as fake:
        fake.script(Say(**stall))
        sock = socket.create_connection(("127.0.0.1", fake.port))
        with trusting.wrap_socket(sock, server_hostname="127.0.0.1") if secure else sock as sock:
            sock.sendall(raw_request())
            fake.wait_for(lambda: fake.in_flight == 1)
        fake.wait_for(lambda: fake.disconnects == 1)
        assert post(fake, True, verify=trusting).status_code == 200
        assert (fake.in_flight, fake.peak_in_flight) == (0, 1)


async def test_hundreds_of_streams_at_once():
    release = threading.Event()

    async def stream():
        async with await trio.open_tcp_stream("127.0.0.1", fake.port) as connection:
            await connection.send_all(raw_request())
            received = b""
            while not received.endswith(b"0\r\n\r\n"):
                received += await connection.receive_some()

    with FakeProvider("chat", default=Say(hold=release, hold_after=1)) as fake, trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            for _ in range(300):
                nursery.start_soon(stream)
            await fake.until(lambda: fake.in_flight == 300, timeout=20)
            release.set()
        assert (fake.peak_in_flight, fake.in_flight, fake.disconnects) == (300, 0, 0)


def test_shutdown_does_not_wait_for_a_stalled_reply():
    with FakeProvider("chat", default=Say(delay=60)) as fake:
        sock = socket.create_connection(("127.0.0.1", fake.port))
        sock.sendall(raw_request())
        fake.wait_for(lambda: fake.in_flight)
        started = time.monotonic()
    with sock:
        assert sock.recv(1) == b"" and time.monotonic() - started < 1.5 and fake.disconnects == 0


def changed(body, old, new):
    text = json.dumps(body)
    assert old in text
    return json.loads(text.replace(old, new))


def second_request(fake, say=BUSY):
    with DRIVERS[fake.wire](fake.base_url, system="Be brief.", tools=[WEATHER], reasoning=True) as client:
        fake.script(say)
        client.user("Weather?").ask()
        client.results().ask()
    return fake.requests[-1].body


@pytest.mark.parametrize(
    ("wire", "rules", "words"),
    [
        ("anthropic", {}, "Invalid `signature`"),
        ("responses", {}, "could not be verified"),
        ("chat", {"vendor": "openrouter"}, "Invalid `signature`"),
    ],
)
def test_changed_foreign_and_misplaced_state_is_refused(wire, rules, words):
    with FakeProvider(wire, **rules) as fake:
        body = second_request(fake)
        assert check(wire, body, secret=fake.rules.secret, **rules) is None
        assert check(wire, body, verify_state=False, **rules) is None
        assert words in check(wire, body, **rules)
        assert words in fake.check(changed(body, "Look it up.", "Look it up!"))
        assert words in fake.check(changed(body, "Troms", "Bod"))
        assert words in fake.check(changed(body, fake.issued_state[0], fake.issued_state[0][4:]))


def test_missing_state_is_refused():
    with FakeProvider("anthropic") as fake:
        body = second_request(fake, Say(reasoning="", redacted=True, calls=CALLS))
        assert body["messages"][1]["content"].pop(0)["type"] == "redacted_thinking"
        assert "Expected `thinking`" in fake.check(body)
        assert fake.check(body := body | {"thinking": {"type": "adaptive"}}) is None
        assert "Expected `thinking`" in check("anthropic", body, secret=fake.rules.secret, demand_state=True)
    with FakeProvider("responses") as fake:
        body = second_request(fake)
        del body["input"][1]["encrypted_content"]
        assert "not persisted" in fake.check(body)
        del body["input"][1]
        assert "required 'reasoning' item" in fake.check(body)
    for vendor, key in (("deepseek", "reasoning_content"), ("openrouter", "reasoning_details")):
        with FakeProvider("chat", vendor=vendor) as fake:
            body = second_request(fake)
            del body["messages"][2][key]
            assert key in fake.check(body)


def test_bound_thinking_covers_the_conversation_but_not_its_spelling():
    with FakeProvider("anthropic", bound_thinking=True) as fake:
        body = second_request(fake)
        assert fake.check(changed(body, '"Weather?"', json.dumps([text("Weather?", "5m")]))) is None
        assert fake.check(body | {"system": [text("Be brief.", "1h")]}) is None
        for old in ("Weather?", "A tool.", "Be brief."):
            assert "different conversation" in fake.check(changed(body, old, "Other"))
        body["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        headers = {"anthropic-version": "2023-06-01", "anthropic-beta": "thinking-binding-controls-2026-08-01"}
        assert fake.check(body | {"system": "Other"}, headers) is None


def test_gemini_signs_its_first_call():
    with FakeProvider("gemini", default=BUSY) as fake:
        chunks = [event.data for event in events(post(fake, True).content)]
        parts = [part for chunk in chunks for part in chunk["candidates"][0]["content"]["parts"]]
        assert chunks[-1]["usageMetadata"]["candidatesTokenCount"] == 30
        answers = {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {}}}] * 2}
        body = {"contents": [ASKED, {"role": "model", "parts": parts}, answers]}
        (signature,) = fake.issued_state
        assert post(fake, **body).status_code == 200 and fake.replayed() == [signature]
        assert "Corrupted" in check("gemini", body)
        assert "Corrupted" in fake.check(changed(body, "Troms", "Bod"))
        assert "missing a thought_signature" in fake.check(changed(body, signature, ""))
        body = changed(body, signature, "skip_thought_signature_validator")
        assert "placeholder" in fake.check(body)
        assert check("gemini", body) is None


def text(words, ttl=None):
    return {"type": "text", "text": words} | ({"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {})


def turn(role, content):
    return {"role": role, "content": content}


def use(id="a"):
    return turn("assistant", [{"type": "tool_use", "id": id, "name": "f", "input": {}}])


def chat_call(id="a"):
    call = {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    return [USER, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id, "content": "ok"}]


def chat_tool(**fields):
    return {"tools": [{"type": "function", "function": {"name": "f"} | fields}]}


def declaration(**fields):
    return {"tools": [{"functionDeclarations": [{"name": "f"} | fields]}]}


RESULT = {"type": "tool_result", "tool_use_id": "a"}
TOOL = {"name": "f", "input_schema": OBJECT}
ITEM = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
CALLED = {"role": "model", "parts": [{"functionCall": {"name": "f"}}]}
ANSWER = {"functionResponse": {"name": "f", "response": {}}}
REFUSED = {  # words of the refusal, what to change in a valid body, and any rules
    "anthropic": [
        ("header is required", {}, {"headers": {}}),
        ("top_k: Extra", {"top_k": 1}, {"headers": {"anthropic-version": "2026-10-21"}}),
        ("max_tokens: Field required", {"max_tokens": None}),
        ("maximum allowed", {"max_tokens": 10**6}),
        ("seed: Extra", {"seed": 1}),
        ("text.x: Extra", {"messages": [turn("user", [text("a") | {"x": 1}])]}),
        ("must be non-empty", {"messages": [turn("user", [text("")])]}),
        ("non-empty content", {"messages": [turn("user", [])]}),
        ("trailing whitespace", {"messages": [USER, turn("assistant", "So ")]}),
        ("prefill", {"messages": [USER, turn("assistant", "So")]}, {"adaptive_only": True}),
        ("should match pattern", {"messages": [USER, use("a.b")]}),
        ("found without", {"messages": [USER, use(), USER]}),
        ("found without", {"messages": [USER, use(), turn("user", [text("a"), RESULT])]}),
        ("unexpected `tool_use_id`", {"messages": [turn("user", [RESULT])]}),
        ("must be unique", {"messages": [USER, *[use(), turn("user", [RESULT])] * 2]}),
        ("Unexpected role", {"messages": [USER, turn("system", "a")]}),
        ("must follow", {"messages": [turn("system", "a"), USER]}, {"system_turns": True}),
        ("must precede", {"messages": [USER, turn("system", "a"), USER]}, {"system_turns": True}),
        ("should match pattern", {"tools": [TOOL | {"name": "a b"}]}),
        ("must be unique", {"tools": [TOOL, TOOL]}),
        ("top level", {"tools": [TOOL | {"input_schema": OBJECT | {"anyOf": []}}]}),
        ("maximum of 4", {"system": [text("a", "5m")] * 5}),
        ("must not come after", {"system": [text("a", "5m")], "messages": [turn("user", [text("b", "1h")])]}),
        ("1024", {"thinking": THINKING | {"budget_tokens": 1023}}),
        ("must be greater", {"thinking": THINKING, "max_tokens": 1024}),
        ("only be set to 1", {"thinking": THINKING, "temperature": 0.5}),
        ("forces tool use", {"thinking": THINKING, "tools": [TOOL], "tool_choice": {"type": "any"}}),
        ("Expected `thinking`", {"thinking": THINKING, "messages": [USER, use(), turn("user", [RESULT])]}),
        ("not supported", {"thinking": THINKING}, {"adaptive_only": True}),
        ("not supported", {"thinking": {"type": "disabled"}}, {"always_thinks": True}),
        ("deprecated", {"top_p": 1}, {"adaptive_only": True}),
        ("cannot both", {"top_p": 1, "temperature": 1}, {"one_sampler": True}),
        ("effort", {"output_config": {"effort": "minimal"}}),
    ],
    "chat": [
        ("Unrecognized", {"system": "a"}),
        ("expected shape", {"messages": [1]}),
        ("Unknown parameter", {"messages": [turn("user", [text("a", "5m")])]}),
        ("string too long", {"messages": chat_call("a" * 41)}),
        ("must be followed by tool messages", {"messages": [*chat_call()[:2], USER]}),
        ("must be a response", {"messages": chat_call()[::2]}),
        ("Invalid value", {"messages": [*chat_call()[:2], chat_call()[2] | {"content": [{"type": "image_url"}]}]}),
        ("does not match pattern", chat_tool(name="a.b")),
        ("string too long", chat_tool(name="a" * 65)),
        ("top level", chat_tool(parameters={"oneOf": []})),
        ("additionalProperties", chat_tool(parameters=OBJECT, strict=True)),
        ("every key", chat_tool(parameters={"properties": {"a": {}}, "additionalProperties": False}, strict=True)),
        ("only allowed when 'tools'", {"tool_choice": "auto"}),
        ("only allowed when 'stream'", {"stream_options": {"include_usage": True}}),
        ("array too long", {"stop": list("abcde")}),
        ("max_completion_tokens", {"max_tokens": 5}, {"vendor": "openai"}),
        ("/v1/responses", chat_tool() | {"model": "gpt-5.6"}, {"vendor": "openai"}),
        ("passed back", chat_tool() | {"messages": chat_call()}, {"vendor": "deepseek"}),
        ("length of 9", {"messages": chat_call()}, {"vendor": "mistral"}),
        ("Unexpected role", {"messages": [*chat_call("a" * 9), USER]}, {"vendor": "mistral"}),
        ("unsupported", {"messages": [turn("assistant", "a") | {"reasoning_content": "b"}]}, {"vendor": "groq"}),
        ("Only one of", {"reasoning": {"effort": "low", "max_tokens": 9}}, {"vendor": "openrouter"}),
        ("at the beginning", {"messages": [USER, turn("system", "a")]}, {"vendor": "qwen-template"}),
    ],
    "responses": [
        ("Unknown parameter", {"stop": "a"}),
        (">= 16", {"max_output_tokens": 15}),
        ("not found", {"previous_response_id": "resp_1"}),
        ("string too long", {"input": [ITEM | {"call_id": "a" * 65}]}),
        ("begins with 'fc'", {"input": [ITEM | {"id": "item_1"}, OUTPUT]}),
        ("No tool output found", {"input": [ITEM]}),
        ("No tool call found", {"input": [OUTPUT]}),
        ("Invalid value: 'input_text'", {"input": [turn("assistant", [{"type": "input_text", "text": "a"}])]}),
        ("summary", {"input": [{"type": "reasoning"}]}),
        ("following item", {"input": [{"type": "reasoning", "summary": [], "encrypted_content": "a"}, USER]}),
        ("top level", {"tools": [{"type": "function", "name": "f", "parameters": {"allOf": []}}]}),
    ],
    "gemini": [
        ('Unknown name "stream"', {"stream": True}),
        ("valid role", {"contents": [ASKED | {"role": "system"}]}),
        ("must not be empty", {"contents": [{"parts": []}]}),
        ("one initialized field", {"contents": [{"parts": [{"text": ""}]}]}),
        ("immediately after a user turn", {"contents": [CALLED, {"parts": [ANSWER]}]}),
        ("immediately after a function call", {"contents": [{"parts": [ANSWER]}]}),
        ("number of function response", {"contents": [ASKED, CALLED, {"parts": [ANSWER] * 2}]}),
        ("name and id", {"contents": [ASKED, CALLED, {"parts": [changed(ANSWER, '"f"', '"g"')]}]}),
        ("function_response.response", {"contents": [ASKED, CALLED, {"parts": [changed(ANSWER, "{}", '"a"')]}]}),
        ("missing a thought_signature", {"contents": [ASKED, CALLED, {"parts": [ANSWER]}]}),
        ("Invalid function name", declaration(name="1f")),
        ('Unknown name "input_examples"', declaration(input_examples=[])),
        ('Unknown name "propertyNames"', declaration(parameters={"properties": {"a": {"propertyNames": {}}}})),
        ('Unknown name "type"', declaration(parameters={"type": ["string", "null"]})),
        ("must not be set", declaration(parameters=OBJECT, parametersJsonSchema=OBJECT)),
        ("only one of", {"generationConfig": {"thinkingConfig": {"thinkingBudget": 1, "thinkingLevel": "LOW"}}}),
    ],
}


@pytest.mark.parametrize(("wire", "case"), [(wire, case) for wire, cases in REFUSED.items() for case in cases])
def test_each_refusal_fires(wire, case):
    words, fields, rules = (*case, {})[:3]
    assert check(wire, BASE[wire]) is None
    assert words in (check(wire, BASE[wire] | fields, **rules) or "accepted")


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
