"""Effort levels and budgets, in the terms of the model at hand."""

import pytest

from tests.wires.lowering import TARGETS, answer, calls, hello, lower, tool, turns, user


def asking(**thinking):
    return hello("anthropic", max_tokens=20_000, thinking=thinking)


def test_an_effort_becomes_a_budget_that_leaves_room_for_an_answer():
    roomy = lower("chat", hello("chat", reasoning_effort="high"), "anthropic")
    assert roomy["thinking"] == {"type": "enabled", "budget_tokens": 16_000}
    assert roomy.losses == ["approximated:reasoning.effort"]
    tight = lower("chat", hello("chat", reasoning_effort="high", max_tokens=1500), "anthropic")
    assert tight["thinking"]["budget_tokens"] == 1024
    assert lower("chat", hello("chat", reasoning_effort="high", max_tokens=1024), "anthropic").losses == [
        "dropped:thinking"
    ]


@pytest.mark.parametrize(("budget", "effort"), [(1024, "low"), (8000, "medium"), (19_000, "high")])
def test_a_budget_becomes_an_effort(budget, effort):
    body = asking(type="enabled", budget_tokens=budget)
    assert lower("anthropic", body, "chat")["reasoning_effort"] == effort
    assert lower("anthropic", body, "responses")["reasoning"] == {"effort": effort, "summary": "auto"}


def test_a_budget_stays_one_where_the_target_takes_it():
    body = asking(type="enabled", budget_tokens=5000)
    lowered = lower("anthropic", body, "gemini")
    assert lowered["generationConfig"]["thinkingConfig"] == {"includeThoughts": True, "thinkingBudget": 5000}
    assert lowered.losses == []


@pytest.mark.parametrize(("asked", "sent"), [("minimal", "low"), ("medium", "high"), ("max", "high"), ("odd", "high")])
def test_the_nearest_accepted_level_is_sent(asked, sent):
    lowered = lower("responses", hello("responses", reasoning={"effort": asked}), "chat", efforts=("low", "high"))
    assert (lowered["reasoning_effort"], lowered.losses) == (sent, ["approximated:reasoning.effort"])


def test_an_adaptive_model_gets_one_of_anthropics_levels():
    body = hello("responses", reasoning={"effort": "minimal", "summary": "auto"})
    lowered = lower("responses", body, "anthropic", thinking="effort", rules={"adaptive_only": True})
    assert lowered["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert lowered["output_config"] == {"effort": "low"}


def test_thinking_is_switched_off_or_the_client_is_told():
    off = asking(type="disabled")
    assert lower("anthropic", off, "chat", efforts=("none", "high"))["reasoning_effort"] == "none"
    assert lower("anthropic", off, "gemini")["generationConfig"]["thinkingConfig"] == {"thinkingBudget": 0}
    assert lower("chat", hello("chat", reasoning_effort="none"), "anthropic")["thinking"] == {"type": "disabled"}
    for target in ("chat", "responses"):
        assert lower("anthropic", off, target).losses == ["dropped:reasoning.effort"]
    assert lower("anthropic", off, "gemini", always_thinks=True).losses == ["approximated:reasoning.effort"]


def test_a_forced_call_wins_over_budgeted_thinking():
    body = hello("chat", reasoning_effort="high", tools=[tool("chat")], tool_choice="required")
    lowered = lower("chat", body, "anthropic")
    assert (lowered["tool_choice"], lowered.losses) == ({"type": "any"}, ["dropped:thinking"])


def test_a_loop_that_began_without_thinking_goes_on_without_it():
    looping = [user("Hi"), calls("a"), answer("a")]
    assert lower("chat", turns(*looping, reasoning_effort="high"), "anthropic").losses == ["dropped:thinking"]
    later = turns(*looping, {"role": "assistant", "content": "Done."}, user("More"), reasoning_effort="high")
    assert lower("chat", later, "anthropic")["thinking"]["type"] == "enabled"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("style", ["auto", "concise"])
def test_a_summarys_style_is_carried_or_reported(style, target):
    lowered = lower("responses", hello("responses", reasoning={"effort": "low", "summary": style}), target)
    assert (f'"summary":"{style}"' in lowered) == (target == "responses")
    assert ("dropped:reasoning.summary" in lowered.losses) == (style != "auto" and target != "responses")
