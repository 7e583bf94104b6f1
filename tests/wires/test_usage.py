"""Token counts, from each provider's spelling to each client's."""

import pytest

from tailrace_streams.events import Usage
from tests.wires.lowering import text
from tests.wires.replies import DONE, Upstream, candidate, chunk, completion, message, message_events, of_type

COUNTS = {"prompt_tokens": 100, "completion_tokens": 20}


def read(**usage):
    return Upstream("chat", completion(content="Hi", usage=COUNTS | usage)).reply.usage


def test_cache_tokens_are_part_of_the_input_everywhere_but_on_anthropics_wire():
    counts = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
    upstream = Upstream("anthropic", message(text("Hi"), **counts))
    chat, responses = upstream.whole("chat")["usage"], upstream.whole("responses")["usage"]
    assert (chat["prompt_tokens"], chat["prompt_tokens_details"]["cached_tokens"]) == (1000, 900)
    assert (responses["total_tokens"], responses["input_tokens_details"]["cache_write_tokens"]) == (1005, 90)
    assert upstream.whole("anthropic")["usage"] == counts


def test_counts_that_come_last_are_all_in_the_message_delta():
    last = {"choices": [], "usage": COUNTS | {"prompt_tokens_details": {"cached_tokens": 60}}}
    stream = Upstream("chat", [chunk("stop", content="Hi"), last, DONE]).stream("anthropic")
    expected = {"input_tokens": 40, "output_tokens": 20, "cache_read_input_tokens": 60}
    assert of_type(stream, "message_delta")[0]["usage"] == expected


@pytest.mark.parametrize("name", ["prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens"])
def test_cache_reads_have_many_names_and_never_exceed_the_input(name):
    assert (read(**{name: 60}).cache_read, read(**{name: 600}).cache_read) == (60, 100)


def test_reasoning_is_counted_in_the_output_once():
    details = {"completion_tokens_details": {"reasoning_tokens": 15}}
    assert (read(total_tokens=120, **details).output, read(total_tokens=135, **details).output) == (20, 35)
    counts = {
        "promptTokenCount": 100,
        "candidatesTokenCount": 20,
        "thoughtsTokenCount": 15,
        "cachedContentTokenCount": 60,
    }
    said = candidate({"text": "Hi"}, finish="STOP") | {"usageMetadata": counts}
    assert Upstream("gemini", said).reply.usage == Usage(100, 35, 60, reasoning=15)


def test_nothing_unreported_is_invented():
    assert read() == Usage(100, 20)
    silent = Upstream("chat", [chunk("stop", content="Hi"), DONE])
    assert not any("usage" in payload for payload in silent.stream("chat"))
    assert silent.whole("responses")["usage"] is None


def test_a_later_report_does_not_erase_an_earlier_one():
    events = [chunk(content="Hi") | {"x_groq": {"usage": COUNTS}}, chunk("stop") | {"usage": {}}, DONE]
    assert Upstream("chat", events).reply.usage == Usage(100, 20)
    assert Upstream("anthropic", message_events([text("Hi")])).reply.usage == Usage(10, 5)


@pytest.mark.parametrize("cost", [{"cost": 0.25}, {"cost": {"total_cost": 0.25}}, {"cost_in_usd_ticks": 2_500_000_000}])
def test_a_providers_own_cost_is_observed(cost):
    assert read(**cost).cost == 0.25


def test_settings_can_name_where_counts_and_cost_are():
    said = completion(content="Hi", usage=COUNTS) | {"billing": {"usd": 0.5, "hits": 30}}
    usage = Upstream("chat", said, cost_keys=("billing.usd",), usage_keys={"cache_read": "billing.hits"}).reply.usage
    assert usage == Usage(100, 20, 30, cost=0.5)
