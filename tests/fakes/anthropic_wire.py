"""How Anthropic's Messages API answers."""

from collections.abc import Iterator
from typing import ClassVar

from . import anthropic_rules
from .rules import need
from .script import Fail, Overflow, Say, Usage
from .server import Request
from .state import identity
from .wire import Wire, pieces, tokens

STOPS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class AnthropicWire(Wire):
    routes: ClassVar = {
        ("POST", "/v1/messages"): "generate",
        ("POST", "/v1/messages/count_tokens"): "count",
        ("GET", "/v1/models"): "models",
    }
    bad_key = Fail(401, "invalid x-api-key")
    request_id_header = "request-id"

    def key(self, request: Request) -> str | None:
        return request.headers.get("x-api-key") or super().key(request)

    def validate(self, request: Request, route: str) -> None:
        anthropic_rules.validate_version(request)
        if route != "models":
            anthropic_rules.validate(request, self.rules, self.signer, counting=route == "count")
            return
        limit, after = request.query.get("limit", "20"), request.query.get("after_id")
        need(limit.isdigit() and 1 <= int(limit) <= 1000, "limit: Input should be between 1 and 1000")
        need(after is None or after in self.rules.models, f"after_id: no such model: {after}")

    def error(self, fail: Fail) -> dict:
        kind = fail.type or ERRORS.get(fail.status, "api_error" if fail.status >= 500 else "invalid_request_error")
        error = {"type": kind, "message": fail.message}
        return {"type": "error", "error": error, "request_id": self.signer.mint("req_")}

    def overflow(self, overflow: Overflow) -> Fail:
        return Fail(400, f"prompt is too long: {overflow.tokens} tokens > {overflow.limit} maximum")

    def count(self, request: Request) -> dict:
        return {"input_tokens": tokens(*map(request.body.get, ("system", "tools", "messages")))}

    def models(self, request: Request) -> dict:
        models, after = list(self.rules.models), request.query.get("after_id")
        rest = models[models.index(after) + 1 :] if after else models
        page = rest[: min(int(request.query.get("limit", 20)), self.rules.page_size)]
        facts = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
        return {
            "data": [{"id": id, "display_name": id, **facts} for id in page],
            "has_more": len(rest) > len(page),
            "first_id": page[0] if page else None,
            "last_id": page[-1] if page else None,
        }

    def turn(self, say: Say, request: Request) -> tuple[dict, list]:
        blocks = list(self._blocks(say, request.body))
        stop = {"stop_reason": STOPS.get(say.ending, say.ending), "stop_sequence": None}
        usage = {"usage": _usage(say.usage)} if say.usage else {}
        start = {
            "id": self.signer.mint("msg_"),
            "type": "message",
            "role": "assistant",
            "model": say.model or request.body.get("model"),
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
        }
        if say.usage:
            start["usage"] = _usage(say.usage) | {"output_tokens": min(say.usage.output, 1)}
            start["usage"].pop("output_tokens_details", None)
        events = [{"type": "message_start", "message": start}]
        for index, (block, blank, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
            events += [{"type": "ping"}] * (index == 0)
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": stop, **usage}, {"type": "message_stop"}]
        return start | {"content": [block for block, _, _ in blocks]} | stop | usage, events

    def _blocks(self, say: Say, body: dict) -> Iterator[tuple[dict, dict, list[dict]]]:
        """Each finished block, the keys that are still blank at its start, and its deltas."""
        if say.reasoning is not None:
            signature = self.signer.sign(
                text=None if say.redacted else say.reasoning,
                call=identity(say.calls[0] if say.calls else None),
                conversation=self.rules.bound_thinking and anthropic_rules.conversation(body),
            )
            if say.redacted:
                yield {"type": "redacted_thinking", "data": signature}, {}, []
            else:
                deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(say.reasoning)]
                deltas.append({"type": "signature_delta", "signature": signature})
                block = {"type": "thinking", "thinking": say.reasoning, "signature": signature}
                yield block, {"thinking": "", "signature": ""}, deltas
        if say.words:
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(say.words)]
            yield {"type": "text", "text": say.words}, {"text": ""}, deltas
        for call in say.calls:
            id = self.call_id(call, "toolu_", marked=say.reasoning is not None)
            fragments = ["", *pieces(call.arguments if call.args else "")]
            deltas = [{"type": "input_json_delta", "partial_json": fragment} for fragment in fragments]
            yield {"type": "tool_use", "id": id, "name": call.name, "input": call.parsed}, {"input": {}}, deltas


def _usage(usage: Usage) -> dict:
    return {
        "input_tokens": usage.input - usage.cache_read - usage.cache_write,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "output_tokens": usage.output,
    } | ({"output_tokens_details": {"thinking_tokens": usage.reasoning}} if usage.reasoning else {})
