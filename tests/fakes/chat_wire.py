"""How Chat Completions servers answer."""

import json
import secrets
from typing import ClassVar

from . import chat_rules
from .openai_wire import SIDE_ROUTES, OpenAIWire
from .rules import Rules
from .script import Call, Fail, Overflow, Say, Usage
from .server import Request
from .state import identity
from .wire import CREATED, pieces

OVERFLOWS = {
    "openai": "This model's maximum context length is {limit} tokens. However, your messages resulted in {tokens} "
    "tokens. Please reduce the length of the messages.",
    "deepseek": "This model's maximum context length is {limit} tokens. However, you requested {tokens} tokens.",
    "openrouter": "This endpoint's maximum context length is {limit} tokens. However, you requested about {tokens} "
    "tokens.",
    "mistral": "Prompt contains {tokens} tokens, too large for model with {limit} maximum context length",
    "groq": "Please reduce the length of the messages or completion.",
    "qwen-template": "request ({tokens} tokens) exceeds the available context size ({limit} tokens), try increasing it",
}


class ChatWire(OpenAIWire):
    routes: ClassVar = {("POST", "/v1/chat/completions"): "generate"} | SIDE_ROUTES

    def __init__(self, rules: Rules):
        super().__init__(rules)
        self.vendor = rules.vendor
        self.emits = chat_rules.VENDORS[rules.vendor].emits

    def validate(self, request: Request, route: str) -> None:
        super().validate(request, route)
        if route == "generate":
            chat_rules.validate(request.body, self.rules, self.signer, self.scripted_ids)

    def frame(self, event: dict | str) -> str:
        return f"data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"

    def error(self, fail: Fail) -> dict:
        error = super().error(fail)["error"]
        match self.vendor:
            case "mistral":
                return {"object": "error", **error}
            case "openrouter":
                return {"error": {"message": fail.message, "code": fail.status}}
            case "qwen-template":
                return {"error": {"code": fail.status, "message": fail.message, "type": error["type"]}}
        return {"error": error}

    def error_events(self, fail: Fail, sent: list) -> list:
        envelope = self.error(fail)
        return [{"error": envelope.get("error", envelope)}, "[DONE]"]

    def overflow(self, overflow: Overflow) -> Fail:
        words = OVERFLOWS.get(self.vendor, OVERFLOWS["openai"]).format(tokens=overflow.tokens, limit=overflow.limit)
        if self.vendor in ("generic", "openai", "groq"):
            return Fail(400, words, code="context_length_exceeded", param="messages")
        return Fail(400, words, type="exceed_context_size_error" if self.vendor == "qwen-template" else None)

    def turn(self, say: Say, request: Request) -> tuple[dict, list]:
        message, deltas = self._message(say)
        start = {
            "id": self.signer.mint("chatcmpl-"),
            "object": "chat.completion.chunk",
            "created": CREATED,
            "model": say.model or request.body.get("model"),
        }

        def choice(finish: str | None, **content: dict) -> dict:
            return start | {"choices": [{"index": 0, **content, "logprobs": None, "finish_reason": finish}]}

        usage = {"usage": self._usage(say.usage)} if say.usage else {}
        events = [choice(None, delta=delta) for delta in deltas] + [choice(say.ending, delta={})]
        if self.vendor in ("mistral", "openrouter"):  # these report usage unasked
            events[-1] |= usage
        elif usage and (request.body.get("stream_options") or {}).get("include_usage"):
            events = [event | {"usage": None} for event in events] + [start | {"choices": []} | usage]
        return choice(say.ending, message=message) | {"object": "chat.completion"} | usage, [*events, "[DONE]"]

    def _message(self, say: Say) -> tuple[dict, list[dict]]:
        whole, deltas = self._reasoning(say)
        message = {"role": "assistant", "content": say.words or (None if say.calls else "")} | whole
        deltas = [{"role": "assistant", "content": ""}, *deltas, *({"content": piece} for piece in pieces(say.words))]
        for index, call in enumerate(say.calls):
            opening = {"id": self._id(call, say), "type": "function", "function": {"name": call.name, "arguments": ""}}
            finished = opening | {"function": {"name": call.name, "arguments": call.arguments}}
            message.setdefault("tool_calls", []).append(finished)
            fragments = [opening, *({"function": {"arguments": piece}} for piece in pieces(call.arguments))]
            for fragment in [finished] if self.vendor == "mistral" else fragments:
                deltas.append({"tool_calls": [{"index": index, **fragment}]})
        return message, deltas

    def _id(self, call: Call, say: Say) -> str:
        if self.vendor == "mistral" and call.id is None:
            return secrets.token_hex(5)[:9]
        return self.call_id(call, "call_", marked=bool(say.reasoning))

    def _reasoning(self, say: Say) -> tuple[dict, list[dict]]:
        """The keys that reasoning adds to the whole message, and its deltas."""
        text = say.reasoning
        if text is not None and self.vendor == "openrouter":
            signature = self.signer.sign(text=text, call=identity(say.calls[0] if say.calls else None))
            detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
            deltas = [{"reasoning": piece, "reasoning_details": [detail | {"text": piece}]} for piece in pieces(text)]
            deltas.append({"reasoning_details": [detail | {"signature": signature}]})
            return {"reasoning": text, "reasoning_details": [detail | {"text": text, "signature": signature}]}, deltas
        if not text or self.vendor == "openai":
            return {}, []
        self.signer.issued.append(text)
        if self.emits:
            return {self.emits: text}, [{self.emits: piece} for piece in pieces(text)]
        whole, *parts = (
            [{"type": "thinking", "thinking": [{"type": "text", "text": t}]}] for t in [text, *pieces(text)]
        )
        whole += [{"type": "text", "text": say.words}] if say.words else []
        return {"content": whole}, [{"content": part} for part in parts]

    def _usage(self, usage: Usage) -> dict:
        cache = {"cached_tokens": usage.cache_read}
        counts = {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "prompt_tokens_details": cache | ({"cache_write_tokens": usage.cache_write} if usage.cache_write else {}),
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }
        if self.vendor == "deepseek":
            counts["prompt_cache_hit_tokens"] = usage.cache_read
            counts["prompt_cache_miss_tokens"] = usage.input - usage.cache_read
        return counts | ({} if usage.cost is None else {"cost": usage.cost})
