"""Overrides, conversations, profiles and ensured tools."""

import json
import re
import uuid

import pytest

from tests.daemon import provider
from tests.engine.gateway import Gateway, body, steer
from tests.fakes import Fail, FakeProvider, Verbatim

OVERRIDES = """
[[request_overrides]]
headers = { X-All = "first", X-Gone = "soon" }
body = { max_tokens = 100 }

[[request_overrides]]
client = "app"
provider = "up"
model = "big"
headers = { X-All = "second" }
remove_headers = ["x-gone", "X-Trace"]
body = { max_completion_tokens = 200 }
"""
SUB_CONVERSATIONS = '[[sub_conversations]]\nclient = "app"\nparams = ["thread", "user"]\n'
APP = steer(client="app")
TOOL = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}


@pytest.fixture
def lax():
    with FakeProvider("chat", strict=False) as fake:
        yield fake


@pytest.mark.parametrize("client", ["chat", "anthropic"])
def test_every_matching_override_applies_in_order(fake, client):
    with Gateway(provider("up", fake) + provider("other", fake) + OVERRIDES) as gateway:
        for model, label in [("up/big", "app"), ("up/bigger", "app"), ("other/big", "app"), ("up/big", "App")]:
            gateway.ask(client, model, max_tokens=5, headers=steer(client=label) | {"x-trace": "1"})
    seen = [
        (
            *map(request.headers.get, ("x-all", "x-gone", "x-trace")),
            [value for name, value in request.body.items() if name.startswith("max_")],
        )
        for request in fake.requests
    ]
    assert seen == [("second", None, None, [200]), *[("first", "soon", "1", [100])] * 3]


def test_an_override_for_one_provider_does_not_follow_a_request_to_the_next(fake):
    fake.script(Fail(503))
    config = '[models]\nm = ["a/m", "b/m"]\n[[request_overrides]]\nprovider = "a"\nbody.max_tokens = 9\n'
    with Gateway(provider("a", fake) + provider("b", fake) + config) as gateway:
        gateway.ask("anthropic", "m")
    assert [request.body["max_tokens"] for request in fake.requests] == [9, 4096]


def test_a_body_that_cannot_be_edited_goes_as_it_is_and_the_skip_is_logged(fake):
    with Gateway(OVERRIDES) as gateway:
        gateway.http.post("/v1/chat/completions", content=b"{not json", headers=steer(fake))
    assert (fake.requests[0].raw, fake.requests[0].headers["x-all"]) == (b"{not json", "first")
    assert [line for line in gateway.log if "not edited" in line]


@pytest.mark.parametrize(
    ("headers", "fields", "conversation"),
    [
        (APP | steer(session="one"), {"thread": "two"}, "s:one"),
        (APP | {"x-claude-code-session-id": "three"}, {"user": "last", "thread": "two"}, "k:two"),
        (APP, {"thread": 5, "user": "last"}, "k:last"),
        (APP, {"thread": "a\nb", "user": "last"}, None),
        (APP, {"thread": "x" * 513}, None),
        (steer(client="another"), {"thread": "two"}, None),
        ({"x-claude-code-session-id": "three"}, {"prompt_cache_key": "four"}, "c:three"),
        ({"session-id": "three"}, {}, "c:three"),
        ({}, {"prompt_cache_key": "four"}, "c:four"),
    ],
)
def test_a_conversation_is_known_by_the_most_explicit_name(lax, headers, fields, conversation):
    with Gateway(SUB_CONVERSATIONS) as gateway:
        gateway.ask(headers=steer(lax) | headers, **fields)
        assert gateway.record().conversation_id == conversation
    assert lax.requests[0].body == body("chat", **fields)


def test_a_parent_session_is_recorded(gateway, fake):
    gateway.ask(headers=steer(fake, parent_session="main") | {"x-proxy-session": "café".encode()})
    assert (gateway.record().conversation_id, gateway.record().parent_conversation_id) == ("s:café", "s:main")


def test_a_repeated_param_names_no_conversation_and_strip_removes_every_param(fake):
    content = json.dumps(body("chat", thread="a", user="u"))[:-1] + ', "thread": "b"}'
    with Gateway(SUB_CONVERSATIONS + "strip = true") as gateway:
        gateway.http.post("/v1/chat/completions", content=content, headers=steer(fake) | APP)
        assert gateway.record().conversation_id is None
    assert fake.requests[0].body == body("chat")


@pytest.mark.parametrize(("setting", "sent"), [("", None), ("cache_key = true", "two")])
def test_a_sub_conversation_reaches_anthropic_only_where_the_provider_opts_in(setting, sent):
    with (
        FakeProvider("anthropic", extra_fields=["prompt_cache_key"]) as fake,
        Gateway(provider("up", fake, setting) + SUB_CONVERSATIONS) as gateway,
    ):
        assert gateway.ask("chat", "up/m", thread="two", headers=APP).status_code == 200
    assert fake.requests[0].body.get("prompt_cache_key") == sent


def profile(fake, settings):
    return f'[providers."127.0.0.1:{fake.port}"]\n{settings}\n'


def test_a_profiles_templates_are_filled_for_each_request(fake):
    headers = 'headers = { X-Id = "{{uuid4}}", User-Agent = "shell ({{platform}})", X-Other = "{{unknown}}" }'
    with Gateway(profile(fake, headers)) as gateway:
        gateway.ask(headers=steer(fake))
        gateway.ask(headers=steer(fake))
    first, second = (request.headers for request in fake.requests)
    assert uuid.UUID(first["x-id"]).version == 4 and first["x-id"] != second["x-id"]
    assert re.fullmatch(r"shell \((linux|macos); (x86_64|aarch64)\)", first["user-agent"])
    assert first["x-other"] == "{{unknown}}"


def test_a_profile_picks_neither_the_url_nor_the_wire(fake):
    with FakeProvider("anthropic") as other, Gateway(provider(f'"127.0.0.1:{fake.port}"', other)) as gateway:
        assert gateway.ask(headers=steer(fake)).status_code == 200
    assert (fake.requests[0].body, other.requests) == (body("chat"), [])


@pytest.mark.parametrize("client", ["chat", "anthropic"])
@pytest.mark.parametrize(
    ("settings", "extra", "expected"),
    [
        ("", {"usage": {"prompt_tokens": 3, "completion_tokens": 4, "cost_in_usd_ticks": 5 * 10**9}}, (3, 4, 0.5)),
        ("", {"usage": {"prompt_tokens": 3, "completion_tokens": 4}}, (3, 4, None)),
        (
            'cost_keys = ["bill.none", "bill.usd"]\nusage_keys = { input = "bill.read", output = "bill.wrote" }',
            {"bill": {"usd": 0.25, "read": 7, "wrote": 8}},
            (7, 8, 0.25),
        ),
    ],
)
def test_usage_and_cost_are_read_where_the_profile_says(fake, client, settings, extra, expected):
    choices = [{"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}]
    fake.script(Verbatim(200, {"content-type": "application/json"}, json.dumps({"choices": choices} | extra)))
    with Gateway(profile(fake, settings)) as gateway:
        gateway.ask(client, headers=steer(fake, format="openai"))
        usage = gateway.record().usage
    assert (usage.input, usage.output, usage.cost) == expected


@pytest.mark.parametrize(
    ("fields", "names", "choice"),
    [
        *[(fields, ["read", "bash"], "none") for fields in ({}, {"tool_choice": None}, {"tool_choice": "auto"})],
        ({"tools": []}, ["read", "bash"], "none"),
        ({"tools": [TOOL]}, ["read", "bash"], None),
        ({"tools": [TOOL], "tool_choice": "required"}, ["read", "bash"], "required"),
        *[({"tool_choice": choice}, [], choice) for choice in ("required", {"function": {"name": "x"}}, 5)],
    ],
)
def test_ensured_tools_are_added_as_stubs_that_cannot_be_chosen(lax, fields, names, choice):
    with Gateway(profile(lax, 'ensure_tools = ["read", "bash"]')) as gateway:
        gateway.ask(headers=steer(lax), **fields)
    sent = lax.requests[0].body
    assert ([tool["function"]["name"] for tool in sent.get("tools", ())], sent.get("tool_choice")) == (names, choice)


def test_ensuring_tools_keeps_the_clients_own_byte_for_byte_or_gives_up(lax):
    own = '{"type": "function", "function": {"name": "mine", "parameters": {"maximum": 1e999}}}'
    with Gateway(profile(lax, 'ensure_tools = ["bash"]')) as gateway:
        for tools in (f"[{own}]", '"all"'):
            gateway.http.post("/v1/chat/completions", content=f'{{"tools": {tools}}}', headers=steer(lax))
    assert own.encode() in lax.requests[0].raw and b'"bash"' in lax.requests[0].raw
    assert lax.requests[1].raw == b'{"tools": "all"}'
    assert [line for line in gateway.log if "ensure_tools was skipped" in line]


def test_tools_are_ensured_from_chat_to_chat_only(fake):
    with Gateway(provider("up", fake, 'ensure_tools = ["bash"]')) as gateway:
        assert [gateway.ask(client, "up/m").status_code for client in ("chat", "anthropic")] == [200, 200]
    assert ["tools" in request.body for request in fake.requests] == [True, False]
