"""Whatever goes wrong at Cursor reaches the client as an error, never as a clean finish."""

import json

import pytest

from tests.bridge.fake_cursor_wire import envelope, text, tokens
from tests.bridge.harness import TOKEN, says
from tests.daemon import Daemon, provider
from tests.engine.daemon.callers import ask
from tests.fakes import DEFAULT_TEXT, FakeProvider
from tests.legal import check_stream
from tests.sdk import API_ERRORS, DRIVERS, BrokenReply

ENDINGS = {
    "ended before the turn did": lambda run: run.peer.end_stream(),
    "malformed message": lambda run: run.peer.write(envelope(b"\x0a\x05\x0a")),
    "impossible token count": lambda run: run.send(tokens(-1)),
    "internal: [token] is cursed": lambda run: run.fail("internal", f"{TOKEN} is cursed"),
}


def failure(sdk, streamed):
    with pytest.raises((*API_ERRORS, BrokenReply)):
        sdk.ask(streamed)
    assert TOKEN not in sdk.response.text
    return sdk.response


@pytest.mark.parametrize("wire", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("cause", ENDINGS)
def test_a_turn_that_breaks_is_an_error(client, cursor, cause, wire):
    async def script(run):
        await run.accept()
        await run.send(text("Half an ans"))
        await ENDINGS[cause](run)

    cursor.play(script)
    streamed, whole = failure(client(wire), True), failure(client(wire, "by header"), False)
    check_stream(wire, streamed.content, error=True)
    assert (streamed.text.count("Half an ans") > 0, cause in streamed.text) == (True, True)
    assert (whole.status_code, cause in whole.text, len(cursor.runs)) == (502, True, 2)


@pytest.mark.parametrize(("code", "status"), [("not_found", 404), ("resource_exhausted", 429), ("canceled", 502)])
def test_an_error_before_any_output_chooses_the_status(client, cursor, code, status):
    async def script(run):
        await run.accept()
        await run.fail(code)

    cursor.play(script)
    response = failure(client(), True)
    assert (response.status_code, code in response.text) == (status, True)


@pytest.mark.parametrize(("sent", "seen"), [(401, 401), (503, 503), (302, 502), (202, 502)])
def test_an_http_error_keeps_its_status_and_loses_the_token(client, cursor, sent, seen):
    cursor.play(lambda run: run.refuse(sent, f"no to {TOKEN}".encode()))
    assert failure(client(), True).status_code == seen


def test_without_a_key_no_empty_token_is_sent(daemon, cursor):
    cursor.play()
    assert ask(daemon, headers={"x-proxy-base-url": cursor.url, "x-proxy-format": "cursor"}).status == 401
    assert "authorization" not in cursor.requests[0]


def test_a_cold_start_that_stays_empty_is_an_error(client, cursor):
    cursor.play(says())
    sdk = client()
    sdk.history.append({"role": "assistant", "content": "Well,"})
    response = failure(sdk, False)
    assert (response.status_code, json.loads(response.text)["error"]["code"]) == (502, "empty_turn")
    assert len(cursor.runs) == 2


def test_a_header_limits_only_the_wait_for_headers(client, cursor):
    async def silent(run):
        pass

    cursor.play(silent)
    response = failure(client(route="by header", headers={"x-proxy-timeout-ms": "50"}), True)
    assert (response.status_code, "no response headers in time" in response.text) == (504, True)


def test_an_answer_over_16_mib_must_be_streamed(client, cursor):
    cursor.play(says(*[text("é" * (1 << 19))] * 17))
    response = failure(client(), False)
    assert (response.status_code, "limit of 16777216 bytes" in response.text) == (502, True)


def test_a_passing_fault_is_retried_and_a_lasting_one_fails_over(cursor, cursor_config, tmp_path):
    with FakeProvider("anthropic") as spare:
        config = cursor_config.replace("max_retries = 0", "base_backoff = 0") + provider("spare", spare)
        config += '[models]\nboth = ["cursor/auto", "spare/model"]\n'
        with Daemon(tmp_path, config) as daemon, DRIVERS["chat"](daemon.url) as sdk:
            cursor.play(lambda run: run.refuse(503), says(text("At last.")))
            assert sdk.user("Hello").ask(True, model="cursor/auto").text == "At last."
            cursor.play(lambda run: run.refuse(401))
            assert sdk.user("Hello").ask(True, model="both").text == DEFAULT_TEXT
