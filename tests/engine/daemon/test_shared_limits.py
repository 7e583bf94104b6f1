"""Concurrency caps and rate limits count the requests of every worker."""

import threading
from collections import Counter

import pytest

from tests.daemon import Daemon, provider
from tests.engine.daemon.callers import Caller, ask, at_once, held
from tests.fakes import FakeProvider, Say, Usage


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), workers=2) as daemon:
        yield daemon


@pytest.fixture
def fake():
    with FakeProvider("chat") as fake:
        yield fake


def by_header(fake, **limits):
    return {"x-proxy-base-url": fake.base_url} | {f"x-proxy-{n.replace('_', '-')}": v for n, v in limits.items()}


@pytest.mark.parametrize("limit", ["max_concurrent", "limit_concurrency", "max-concurrency", "limit-concurrency"])
def test_a_limit_of_5_is_never_passed_with_100_clients(daemon, fake, limit):
    configured, gate = "_" in limit, threading.Event()
    daemon.reload(provider("up", fake, f"{limit} = 5") if configured else "")
    fake.default = Say(hold=gate, gap=0.002)
    callers = [Caller(daemon, headers={} if configured else by_header(fake, **{limit: "5"})) for _ in range(100)]
    fake.wait_for(lambda: fake.in_flight >= 5, 30)
    gate.set()
    assert [caller.finish().status for caller in callers] == [200] * 100
    assert (fake.peak_in_flight, len(fake.requests)) == (5, 100)


def test_a_limit_that_one_request_set_binds_the_other_worker_too(daemon, fake):
    daemon.reload("max_queue_wait = 0\n")
    assert ask(daemon, headers=by_header(fake, limit_requests="3/1d")).status == 200
    assert [ask(daemon, headers=by_header(fake)).status for _ in range(4)] == [200, 200, 429, 429]


def test_a_request_rate_is_one_for_all_workers(daemon, fake):
    daemon.reload("max_queue_wait = 0\n" + provider("requests", fake, 'limit_requests = "7/1d"'))
    callers = at_once(30, lambda _: ask(daemon, model="requests/model"))
    assert Counter(caller.status for caller in callers) == {200: 7, 429: 23}
    assert len(fake.requests) == 7


def test_tokens_that_one_worker_used_are_not_there_for_the_other(daemon, fake):
    daemon.reload("max_queue_wait = 0\n" + provider("tokens", fake, 'limit_tokens = "1000/1d"'))
    fake.default = Say(usage=Usage(900, 99))
    before = len(daemon.records())
    assert ask(daemon, model="tokens/model", stream=False).status == 200
    daemon.records(before + 1)
    assert [ask(daemon, model="tokens/model").status for _ in range(2)] == [429, 429]


def test_clients_that_leave_the_queue_or_their_stream_free_their_places(daemon, fake):
    daemon.reload(provider("one", fake, "max_concurrent = 1"))
    fake.script(held(threading.Event()))
    sending = Caller(daemon, model="one/model").start()
    for caller in [Caller(daemon, model="one/model") for _ in range(20)]:
        caller.close()
    last = Caller(daemon, model="one/model")
    sending.response.close()
    sending.close()
    assert last.finish().status == 200
