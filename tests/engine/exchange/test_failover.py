"""A list of providers for one name: who is tried, in which order, and whose error the client sees."""

import threading
from contextlib import contextmanager

import pytest

from tests import legal
from tests.daemon import provider
from tests.engine.gateway import CLIENT_WIRES, Gateway, error_of, steer
from tests.fakes import Call, Fail, FakeProvider, Hangup, Overflow, Say
from tests.sdk import DRIVERS, WEATHER

each_client = pytest.mark.parametrize("client", CLIENT_WIRES)
NO_COOLDOWN = "cooldown = 1e-9\nmax_cooldown = 1e-9\n"


@contextmanager
def two_providers(config="", wires=("chat", "anthropic"), first_settings=""):
    with (
        FakeProvider(wires[0], key="the-first-key", default=Say("From a.")) as a,
        FakeProvider(wires[1], key="the-second-key", default=Say("From b.")) as b,
    ):
        tables = provider("a", a, first_settings) + provider("b", b) + '[models]\nm = ["a/one", "b/two"]'
        with Gateway(f"{config}\n{tables}") as gateway:
            yield gateway, a, b


def tried(gateway, **request):
    number = len(gateway.records) + 1
    gateway.ask("chat", "m", **request)
    return "".join(attempt.provider for attempt in gateway.record(number).attempts)


@each_client
@pytest.mark.parametrize("streamed", [True, False])
def test_any_failure_of_a_providers_own_goes_to_the_next_at_once(client, streamed):
    failures = [Hangup(), Fail(500), Fail(429, retry_after=9999), Fail(429, code="insufficient_quota"), Fail(401)]
    failures += [Fail(404), Say(empty=True), Say(cut_after=1), Say(error_after=1)]
    config = NO_COOLDOWN + 'base_backoff = "1h"\nquality_retries = 0'
    with two_providers(config) as (gateway, a, b), DRIVERS[client](gateway.url, "m") as sdk:
        for number, failure in enumerate(failures, 1):
            a.script(failure)
            sdk.history.clear()
            result = sdk.user(f"Conversation {number}").ask(streamed)
            assert (result.text, result.raw["model"], len(a.requests)) == ("From b.", "m", number), failure
            assert (gateway.record(number).provider, gateway.record(number).model) == ("b", "two")
    assert (a.requests[0].body["model"], b.requests[0].body["model"]) == ("one", "two")


@each_client
@pytest.mark.parametrize("wires", [("anthropic", "responses"), ("responses", "gemini"), ("gemini", "anthropic")])
def test_a_tool_loop_survives_a_change_of_provider_and_wire(client, wires):
    with (
        two_providers(wires=wires) as (gateway, a, b),
        DRIVERS[client](gateway.url, "m", tools=[WEATHER], reasoning=True) as sdk,
    ):
        a.script(Say(reasoning="Look it up.", calls=[Call("weather", {"city": "Oslo"})]), Fail(503))
        sdk.user("Weather in Oslo?").ask(streamed=True)
        assert sdk.results("4 degrees").ask(streamed=True).text == "From b."
    assert b"4 degrees" in b.requests[-1].raw
    assert not any(state.encode() in b.requests[-1].raw for state in a.issued_state)


def test_reasoning_state_that_another_account_refuses_is_dropped_and_the_turn_goes_on():
    with (
        two_providers(wires=("responses", "responses")) as (gateway, a, b),
        DRIVERS["responses"](gateway.url, "m", tools=[WEATHER], reasoning=True) as sdk,
    ):
        a.script(Say(reasoning="Look it up.", calls=[Call("weather")]), Fail(503))
        sdk.user("Weather?").ask()
        result = sdk.results().ask()
    assert (result.text, result.headers["x-proxy-warnings"]) == ("From b.", "dropped:reasoning.state")
    assert [a.issued_state[0].encode() in request.raw for request in b.requests] == [True, False]


@each_client
def test_a_clients_mistake_or_an_overflow_is_returned_as_it_is(client):
    with two_providers() as (gateway, a, b):
        a.script(Fail(422, "No such parameter."), Overflow(), Overflow())
        mistake, overflow, _ = (gateway.ask(client, "m", text=str(number)) for number in range(3))
        assert (mistake.status_code, error_of(mistake, client)["message"]) == (422, "No such parameter.")
        assert (overflow.status_code, error_of(overflow, client)["code"]) == (400, "context_length_exceeded")
        assert tried(gateway) == "a"  # none of that was the provider's fault
    assert b.requests == []


@each_client
def test_after_content_there_is_no_failing_over(client):
    with two_providers() as (gateway, a, b):
        a.script(Say(cut_after=2))
        legal.check_stream(client, gateway.ask(client, "m", stream=True).content, error=True)
    assert b.requests == []


@each_client
@pytest.mark.parametrize("wires", [("chat", "anthropic"), ("anthropic", "responses"), ("responses", "chat")])
def test_a_stream_that_was_kept_alive_can_still_fail_over(client, wires):
    go_on = threading.Event()
    with two_providers('commit_after = "10ms"', wires) as (gateway, a, b):
        a.script(Fail(503, hold=go_on))
        with gateway.stream(client, "m") as response:
            go_on.set()
            legal.check_stream(client, response.read())
    assert len(b.requests) == 1


def test_each_round_tries_those_that_may_yet_recover():
    with two_providers() as (gateway, a, b):
        a.default, b.default = Fail(500), Fail(503)
        assert tried(gateway) == "ababab"
        b.default = Fail(401)
        assert tried(gateway) == "abaa"
        assert gateway.record(2).status_code == 500


def test_a_provider_with_no_key_is_skipped_and_hides_no_error():
    with FakeProvider("chat") as fake:
        keyless = provider("keyless", fake, 'api_key_env = "UNSET_KEY"')
        with Gateway(keyless + provider("up", fake) + '[models]\nm = ["keyless/m", "up/m", "keyless/n"]') as gateway:
            fake.script(Say(), Fail(402))
            assert [gateway.ask("chat", "m").status_code for _ in range(2)] == [200, 402]


def test_a_full_queue_fails_over():
    with two_providers("max_queue_size = 0", first_settings='limit_requests = "1/1h"') as (gateway, *_):
        assert [tried(gateway, text=text) for text in "12"] == ["a", "b"]


def test_a_provider_that_keeps_failing_goes_last_but_is_still_tried():
    with two_providers('cooldown = "1h"\nmax_cooldown = "1h"') as (gateway, a, b):
        a.script(Fail(500), Fail(500))
        assert [tried(gateway, text=text) for text in "123"] == ["ab", "ab", "b"]
        b.script(Fail(500))
        assert [tried(gateway, text=text) for text in "45"] == ["ba", "a"]


def test_a_lone_provider_is_always_tried():
    with two_providers('cooldown = "1h"\nmax_retries = 0') as (gateway, a, _):
        a.script(*[Fail(500)] * 4)
        assert [gateway.ask("chat", "a/one").status_code for _ in range(5)] == [500] * 4 + [200]


@pytest.mark.parametrize(
    ("same", "another"),
    [
        ({"headers": steer(session="1")}, {"headers": steer(session="2")}),
        ({"prompt_cache_key": "1"}, {"prompt_cache_key": "2"}),
        ({"text": "An opening"}, {"text": "Another"}),
    ],
)
def test_a_conversation_stays_where_its_cache_is_while_that_provider_works(same, another):
    with two_providers() as (gateway, a, b):
        a.script(Fail(500))
        assert [tried(gateway, **request) for request in (same, same, another, same)] == ["ab", "b", "a", "b"]
        b.script(Fail(500))
        assert [tried(gateway, **same) for _ in range(2)] == ["ba", "a"]
