"""Prompt caching: breakpoints and keys."""

from tests.wires.lowering import answer, assistant, calls, find, hello, lower, system, text, tool, turns, user

SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


def marked(lowered):
    parts = [*lowered.body.get("system", ()), *(part for entry in lowered.history for part in entry["content"])]
    return [part.get("text") or part["type"] for part in parts if "cache_control" in part]


def test_anthropic_gets_breakpoints_where_the_last_request_wrote_and_this_one_will():
    body = turns(system("Rules"), user("One"), assistant("Yes"), user("Two"), calls("a"), answer("a"))
    assert marked(lower("chat", body, "anthropic")) == ["Rules", "Two", "tool_result"]
    assert marked(lower("chat", body, "anthropic", auto_cache=False)) == []


def test_without_a_system_prompt_the_tools_are_marked():
    assert lower("chat", hello("chat", tools=[tool("chat")]), "anthropic")["tools"][0]["cache_control"] == SHORT


def test_a_clients_own_marks_are_carried_and_none_is_added():
    lowered = lower("chat", turns(system(text("Rules", cache_control=LONG)), user("One")), "anthropic")
    assert (marked(lowered), find(lowered.body, "cache_control"), lowered.losses) == (["Rules"], [LONG], [])


def test_of_too_many_marks_the_first_and_the_last_ones_stay():
    lowered = lower("chat", turns(user(*(text(word, cache_control=SHORT) for word in "abcdef"))), "anthropic")
    assert (marked(lowered), lowered.losses) == (list("adef"), ["dropped:cache_control"])


def test_a_long_mark_behind_a_short_one_is_shortened():
    lowered = lower("chat", turns(user(text("a", cache_control=SHORT), text("b", cache_control=LONG))), "anthropic")
    assert (find(lowered.body, "cache_control"), lowered.losses) == ([SHORT, SHORT], ["approximated:cache_control.ttl"])


def test_marks_reach_a_chat_provider_that_takes_them():
    body = hello("anthropic", system=[text("Rules", cache_control=SHORT)])
    taken = lower("anthropic", body, "chat", cache_marks=True, rules={"vendor": "openrouter"})
    assert taken.history[0]["content"] == body["system"]
    assert lower("anthropic", body, "chat").losses == ["dropped:cache_control"]


def test_a_sessions_cache_key_is_stable():
    def key(session, words):
        return lower("anthropic", turns(user(words), metadata={"user_id": session}), "responses")["prompt_cache_key"]

    assert key("one", "Hi") == key("one", "Bye") != key("two", "Hi")


def test_the_clients_cache_key_is_kept_or_if_too_long_digested():
    def key(given, target):
        return lower("chat", hello("chat", prompt_cache_key=given, user="u"), target)["prompt_cache_key"]

    assert key("mine", "responses") == "mine"
    assert key("k" * 100, "responses") == key("k" * 100, "chat") != key("k" * 101, "chat")
