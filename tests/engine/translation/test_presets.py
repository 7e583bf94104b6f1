"""Each preset, against a fake that has its vendor's rules."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.config.providers import build_providers, presets
from tailrace_streams.faults import TailraceError
from tests.wires.histories import OPTIONS, conversations, request
from tests.wires.lowering import CLIENTS, PDF, answer, attachment, calls, find, hello, lower, turns, user

FOUR = ("low", "medium", "high", "max")
OLD_CLAUDE = {"budget_only": True, "one_sampler": True, "max_output": 64_000}
NEW_CLAUDE = {"adaptive_only": True, "system_turns": True}
MODELS = {
    "openai/gpt-4o": ("chat", {"vendor": "openai"}),
    "openai/o3": ("chat", {"vendor": "openai"}),
    "openai/gpt-5.1": ("chat", {"vendor": "openai"}),
    "openai/gpt-5.4": ("responses", {}),
    "openai/gpt-6.3-astra": ("responses", {}),
    "anthropic/claude-haiku-4-5": ("anthropic", OLD_CLAUDE | {"efforts": ()}),
    "anthropic/claude-opus-4-5-20251101": ("anthropic", OLD_CLAUDE | {"efforts": FOUR[:3]}),
    "anthropic/claude-sonnet-4-6": ("anthropic", {"one_sampler": True, "efforts": FOUR}),
    "anthropic/claude-opus-4-7": ("anthropic", {"adaptive_only": True}),
    "anthropic/claude-opus-4-8": ("anthropic", NEW_CLAUDE),
    "anthropic/claude-sonnet-5-5": ("anthropic", {"adaptive_only": True, "always_thinks": True}),
    "anthropic/claude-opus-5-5": ("anthropic", NEW_CLAUDE | {"always_thinks": True}),
    "anthropic/claude-fable-5-1": ("anthropic", NEW_CLAUDE | {"always_thinks": True}),
    "gemini/gemini-2.5-pro": ("gemini", {"signs_calls": False}),
    "gemini/gemini-3-flash": ("gemini", {}),
    "deepseek/deepseek-v4-pro": ("chat", {"vendor": "deepseek"}),
    "kimi/kimi-k2.6": ("chat", {"vendor": "kimi"}),
    "kimi/kimi-k3": ("chat", {"vendor": "kimi"}),
    "glm/glm-5": ("chat", {"vendor": "glm"}),
    "qwen/qwen3-32b": ("chat", {"vendor": "qwen"}),
    "qwen/qwen3-max": ("chat", {"vendor": "qwen"}),
    "minimax/MiniMax-M2.5": ("chat", {"vendor": "minimax"}),
    "minimax/MiniMax-M3": ("chat", {"vendor": "minimax"}),
    "mistral/mistral-medium-latest": ("chat", {"vendor": "mistral"}),
    "groq/openai/gpt-oss-120b": ("chat", {"vendor": "groq"}),
    "xai/grok-4": ("chat", {"vendor": "xai"}),
    "openrouter/anthropic/claude-opus-4.7": ("chat", {"vendor": "openrouter"}),
    "opencode/claude-opus-4-7": ("anthropic", {"adaptive_only": True}),
    "opencode/gpt-5.1": ("responses", {}),
    "opencode/gemini-3-pro": ("gemini", {}),
    "opencode/kimi-k2.6": ("chat", {"vendor": "kimi"}),
    "ollama/qwen3": ("chat", {"vendor": "ollama"}),
    "vllm/qwen3": ("chat", {"vendor": "qwen-template"}),
    "llamacpp/qwen3": ("chat", {"vendor": "qwen-template"}),
}


def sent(name, client, body):
    preset, _, model = name.partition("/")
    dialect, (wire, rules) = presets()[preset].settings(model), MODELS[name]
    assert dialect.wire == wire
    return lower(client, body, wire, dialect=dialect, model=model, rules=rules)


def test_every_preset_is_tried_here():
    assert {name.partition("/")[0] for name in MODELS} == set(presets()) - {"cursor"}


@settings(max_examples=60)
@given(st.sampled_from(CLIENTS), conversations(), OPTIONS)
def test_each_vendor_accepts_what_its_preset_sends(client, conversation, options):
    extras = {"stop": list("abcdef"), "seed": 1, "frequency_penalty": 0.5, "user": "u" * 180}
    body = request(client, [("user", ["Hello"]), *conversation], **options, **extras)
    for name in MODELS:
        try:
            sent(name, client, body)
        except TailraceError as error:
            assert "tool" in error.fault.message


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        ("openai/gpt-5.1", {"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
        ("openai/o3", {"reasoning_effort": "high"}, {"reasoning_effort": "low"}),
        ("openai/gpt-5.4", {"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "none"}}),
        ("anthropic/claude-opus-4-7", {"thinking": {"type": "adaptive"}}, {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-sonnet-5-5", {"output_config": {"effort": "high"}}, {"thinking": {"type": "between_tools"}}),
        ("anthropic/claude-opus-5-5", {"output_config": {"effort": "high"}}, {"output_config": {"effort": "low"}}),
        ("deepseek/deepseek-v4-pro", {"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}),
        ("kimi/kimi-k3", {"reasoning_effort": "high"}, {"reasoning_effort": "low"}),
        ("glm/glm-5", {"thinking": {"type": "enabled", "clear_thinking": False}}, {"thinking": {"type": "disabled"}}),
        ("qwen/qwen3-max", {"enable_thinking": True}, {"enable_thinking": False}),
        ("minimax/MiniMax-M3", {"thinking": {"type": "adaptive"}}, {"thinking": {"type": "disabled"}}),
        ("ollama/qwen3", {"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
        ("llamacpp/qwen3", *({"chat_template_kwargs": {"enable_thinking": flag}} for flag in (True, False))),
    ],
)
def test_reasoning_is_switched_in_the_vendors_own_way(name, on, off):
    assert on.items() <= sent(name, "chat", hello("chat", reasoning_effort="high")).body.items()
    assert off.items() <= sent(name, "chat", hello("chat", reasoning_effort="none")).body.items()


@pytest.mark.parametrize(
    ("model", "choice"), [("claude-sonnet-4-6", "any"), ("claude-opus-4-8", "any"), ("claude-opus-5-5", "auto")]
)
def test_a_forced_call_is_softened_only_for_the_models_that_refuse_it(model, choice):
    body = request("chat", [("user", ["Hello"])], forced=True)
    assert sent(f"anthropic/{model}", "chat", body)["tool_choice"] == {"type": choice}


def test_mistral_gets_a_pdf_as_a_document_url():
    lowered = sent(
        "mistral/mistral-medium-latest", "anthropic", turns(user(attachment("document", "application/pdf", PDF)))
    )
    assert find(lowered.body, "document_url") == [f"data:application/pdf;base64,{PDF}"]


def test_a_users_provider_can_extend_a_preset_and_override_it():
    table = {"extends": "mistral", "base_url": "http://127.0.0.1:1/v1", "models": {"big*": {"max_output": 9}}}
    mine = build_providers({"mine": table})["mine"].settings("big-1")
    assert (mine.id_pattern, mine.max_output, mine.api_key_env) == ("[a-zA-Z0-9]{9}", 9, None)


def test_mistral_gets_an_assistant_turn_between_a_result_and_the_user():
    lowered = sent("mistral/mistral-medium-latest", "chat", turns(user("Hi"), calls("a"), answer("a"), user("And?")))
    assert lowered.roles == ["user", "assistant", "tool", "assistant", "user"]
    assert lowered.losses == ["approximated:messages.order"]


def test_a_claude_that_takes_one_sampler_gets_the_temperature():
    lowered = sent("anthropic/claude-haiku-4-5", "chat", hello("chat", temperature=0.5, top_p=0.9))
    assert (lowered["temperature"], lowered.losses) == (0.5, ["dropped:top_p"])


def test_users_too_long_for_openai_stay_distinct():
    first, second = (sent("openai/gpt-4o", "chat", hello("chat", user="u" * 99 + last))["user"] for last in "ab")
    assert len(first) == 64 and first != second


@pytest.mark.parametrize("stream", [True, False])
def test_what_only_a_stream_can_do_is_asked_only_of_a_stream(stream):
    body = hello("anthropic", max_tokens=4096, thinking={"type": "enabled", "budget_tokens": 2000}, stream=stream)
    assert ("tool_stream" in sent("glm/glm-5", "anthropic", body)) is stream
    qwen = sent("qwen/qwen3-32b", "anthropic", body)
    assert (qwen["enable_thinking"], qwen.body.get("thinking_budget")) == (stream, 2000 if stream else None)
    assert qwen.losses == ([] if stream else ["dropped:reasoning"])
