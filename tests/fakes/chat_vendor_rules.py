"""What only one Chat vendor refuses."""

import itertools
import re

from .openai_rules import one_of
from .rules import need


def _openai(body: dict) -> None:
    need(
        "max_tokens" not in body,
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        code="unsupported_parameter",
        param="max_tokens",
    )
    found = re.match(r"gpt-(\d+)(?:\.(\d+))?", body["model"])
    version = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
    effort = body.get("reasoning_effort") or ("medium" if version >= (5, 6) else "none")
    need(
        not (body.get("tools") and version >= (5, 4) and effort != "none"),
        f"Function tools with reasoning_effort are not supported for {body['model']} in /v1/chat/completions. "
        "Please use /v1/responses instead.",
        param="reasoning_effort",
    )


def _deepseek(body: dict) -> None:
    _no_developer(body)
    one_of(body.get("reasoning_effort") or "high", "reasoning_effort", ("low", "high", "max"))
    one_of((body.get("thinking") or {"type": "enabled"})["type"], "thinking.type", ("enabled", "disabled"))


def _mistral(body: dict) -> None:
    _no_developer(body)
    roles = [message["role"] for message in body["messages"]]
    for before, role in itertools.pairwise(roles):
        need(
            before != "tool" or role in ("tool", "assistant"),
            f"Unexpected role '{role}' after role 'tool'",
            type="invalid_request_message_order",
        )
    need(
        roles[-1] != "assistant" or body["messages"][-1].get("prefix"),
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant",
        type="invalid_request_message_order",
    )


def _groq(body: dict) -> None:
    need(body.get("n") in (None, 1), "'n' : number must be at most 1")
    both = "reasoning_format" in body and "include_reasoning" in body
    need(not both, "cannot specify both `include_reasoning` and `reasoning_format`")


def _openrouter(body: dict) -> None:
    both = {"effort", "max_tokens"} <= set(body.get("reasoning") or ())
    need(not both, 'Only one of "reasoning.effort" and "reasoning.max_tokens" can be specified')


def _qwen_template(body: dict) -> None:
    _no_developer(body)
    need(all(m["role"] != "system" for m in body["messages"][1:]), "System message must be at the beginning.")


def _kimi(body: dict) -> None:
    _no_developer(body)
    for key in ("temperature", "top_p", "frequency_penalty", "presence_penalty"):
        need(key not in body, f"invalid {key}: it is fixed for this model")
    refused = "reasoning_effort" if "k2" in body["model"] else "thinking"
    need(refused not in body, f"{refused} is not supported by {body['model']}")
    for index, message in enumerate(body["messages"]):
        need(
            message.get("reasoning_content") or not message.get("tool_calls") or not _thinks(body),
            f"thinking is enabled but reasoning_content is missing in assistant tool call message at index {index}",
        )


def _glm(body: dict) -> None:
    _no_developer(body)
    one_of((body.get("thinking") or {"type": "enabled"})["type"], "thinking.type", ("enabled", "disabled"))


def _qwen(body: dict) -> None:
    _no_developer(body)
    need(
        body.get("stream") or body.get("enable_thinking") is False or not re.match(r"qwen3-\d+b", body["model"]),
        "parameter.enable_thinking must be set to false for non-streaming calls",
    )


def _minimax(body: dict) -> None:
    _no_developer(body)
    need("thinking" not in body or "M2" not in body["model"], "thinking cannot be switched for this model")
    one_of((body.get("thinking") or {"type": "adaptive"})["type"], "thinking.type", ("adaptive", "disabled"))


def _xai(body: dict) -> None:
    need(
        "reasoning_effort" not in body or "grok-3-mini" in body["model"],
        f"Model {body['model']} does not support parameter reasoningEffort.",
    )


def _ollama(body: dict) -> None:
    _qwen_template(body)
    one_of(body.get("reasoning_effort") or "none", "reasoning_effort", ("none", "low", "medium", "high"))
    parts = [part for m in body["messages"] if isinstance(m.get("content"), list) for part in m["content"]]
    urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
    need(all(url.startswith("data:") for url in urls), "image URLs are not currently supported, please use base64")


def _thinks(body: dict) -> bool:
    return (body.get("thinking") or {}).get("type") != "disabled"


def _no_developer(body: dict) -> None:
    need(all(m["role"] != "developer" for m in body["messages"]), "Unexpected message role 'developer'.")


VENDOR_RULES = {
    "openai": _openai,
    "deepseek": _deepseek,
    "mistral": _mistral,
    "groq": _groq,
    "openrouter": _openrouter,
    "qwen-template": _qwen_template,
    "kimi": _kimi,
    "glm": _glm,
    "qwen": _qwen,
    "minimax": _minimax,
    "xai": _xai,
    "ollama": _ollama,
}
