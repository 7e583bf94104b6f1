"""Limits from the config and from headers, as clients meet them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.daemon import provider
from tests.engine.gateway import Gateway, error_of, steer
from tests.fakes import Fail, FakeProvider, Say, Usage

NO_QUEUE = "max_queue_size = 0\n"


@pytest.fixture
def fake():
    with FakeProvider("chat") as fake:
        yield fake


def statuses(gateway, *requests, model="fake-large"):
    return [gateway.ask("chat", model, headers=headers).status_code for headers in requests]


@pytest.mark.parametrize("limit", ["max_concurrent = 3", "limit_concurrency = 3"])
def test_a_limit_is_reached_and_never_passed_and_everyone_is_served(fake, limit):
    go_on = threading.Event()
    fake.default = Say(hold=go_on, delay=0.002)
    with Gateway(provider("up", fake, limit)) as gateway, ThreadPoolExecutor(20) as pool:
        replies = [pool.submit(gateway.ask, "anthropic", "up/m") for _ in range(20)]
        fake.wait_for(lambda: fake.in_flight == 3)
        go_on.set()
        assert {reply.result().status_code for reply in replies} == {200}
    assert fake.peak_in_flight == 3


@pytest.mark.parametrize(
    ("config", "cause"), [(NO_QUEUE, "max_queue_size"), ('max_queue_wait = "20ms"', "max_queue_wait")]
)
def test_a_full_or_slow_queue_is_a_429_that_names_a_wait(fake, config, cause):
    fake.script(Say(hold=threading.Event(), hold_after=2))
    with Gateway(f'{config}\nmax_concurrent = 1\nqueue_retry_after = "7s"\n' + provider("up", fake)) as gateway:
        with gateway.stream("chat", "up/m"):
            response = gateway.ask("anthropic", "up/m", stream=True)
        assert (response.status_code, response.headers["retry-after"], len(fake.requests)) == (429, "7", 1)
        assert cause in error_of(response, "anthropic")["message"]


def test_max_concurrency_caps_one_key_and_each_request_sets_it_anew(fake):
    fake.script(Say(hold=threading.Event(), hold_after=2))
    capped = steer(fake, key="a", max_concurrency=1)
    with Gateway(NO_QUEUE) as gateway, gateway.stream(headers=capped):
        others = (capped | steer(key="b"), capped | steer(max_concurrency=2), capped, steer(fake, key="a"))
        assert statuses(gateway, capped, *others) == [429, 200, 200, 429, 200]


def test_a_limit_header_binds_every_key_and_lasts_until_it_is_cleared(fake):
    first, other = steer(fake, key="a", limit_requests="2/1h"), steer(fake, key="b", client="other")
    with Gateway(NO_QUEUE) as gateway:
        assert statuses(gateway, first, other, other, first) == [200, 200, 429, 429]
        for word in ("0", "off", "none", "Unlimited"):
            assert statuses(gateway, other | steer(limit_requests=word), other, other) == [200] * 3
            assert statuses(gateway, other | steer(limit_requests="1/1d"), other) == [200, 429]


def test_one_bad_limit_header_applies_none(fake):
    with Gateway(NO_QUEUE) as gateway:
        mixed = steer(fake, limit_requests="1/1h", limit_tokens="many")
        assert statuses(gateway, mixed, steer(fake), steer(fake)) == [400, 200, 200]


def test_tokens_are_settled_on_usage_and_a_refused_send_costs_none(fake):
    fake.script(*[Fail(400)] * 3, Say(usage=Usage(1, 1)), Say(usage=Usage(20, 20)))
    with Gateway(NO_QUEUE + provider("up", fake, 'limit_tokens = "40/1d"')) as gateway:
        assert statuses(gateway, *[{}] * 6, model="up/m") == [400, 400, 400, 200, 200, 429]


def test_with_client_keys_only_the_config_sets_limits(fake):
    config = NO_QUEUE + provider("up", fake, 'limit_requests = "2/1h"') + '[clients.a]\nkey = "client-key"'
    with Gateway(config) as gateway:
        requests = [{"x-api-key": "client-key"} | steer(limit_requests=rate) for rate in ("1/1h", "1/1h", "9/1s")]
        assert statuses(gateway, *requests, model="up/m") == [200, 200, 429]


def test_the_models_of_a_table_with_limits_are_counted_apart(fake):
    settings = 'limit_requests = "2/1h"\nmodels."big*".limit_requests = "1/1h"'
    with Gateway(NO_QUEUE + provider("up", fake, settings)) as gateway:
        models = ("big-1", "small", "big-2", "tiny", "small")
        assert [gateway.ask("chat", f"up/{model}").status_code for model in models] == [200, 200, 429, 200, 429]
