"""Keys, the headers that cross in each direction, and the labels that are read from them."""

import json

import pytest

from tests.daemon import provider
from tests.engine.gateway import Gateway, steer
from tests.fakes import DEFAULT_TEXT, FakeProvider, Say

KEY_HEADERS = ("authorization", "x-api-key", "x-token")


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({}, {}),
        ({"authorization": "bEaReR k"}, {"authorization": "Bearer k"}),
        ({"authorization": "k"}, {"authorization": "Bearer k"}),
        ({"x-api-key": "k"}, {"x-api-key": "k"}),
        ({"authorization": "Bearer other"} | steer(key="k"), {"authorization": "Bearer k"}),
        (steer(key="k", auth_header="X-Token"), {"x-token": "Bearer k"}),
        (steer(key="k", auth_header="x-api-key", auth_prefix=""), {"x-api-key": "k"}),
        (steer(key="k", auth_prefix="Token"), {"authorization": "Token k"}),
        (steer(key="k", auth_prefix="key="), {"authorization": "key=k"}),
        ({"x-api-key": "k"} | steer(auth_header="Authorization"), {"authorization": "Bearer k"}),
    ],
)
def test_the_key_is_found_and_sent_as_the_headers_say(gateway, fake, given, sent):
    assert gateway.ask(headers=steer(fake) | given).status_code == 200
    assert {name: value for name, value in fake.requests[0].headers.items() if name in KEY_HEADERS} == sent


def test_translation_moves_the_key_and_leaves_the_client_wires_headers_behind(gateway, fake):
    own = {"x-api-key": "k", "anthropic-beta": "new", "x-trace": "1"}
    gateway.ask("anthropic", headers=steer(fake, format="openai") | own)
    sent = fake.requests[0].headers
    assert (sent["authorization"], sent["x-trace"]) == ("Bearer k", "1")
    assert not {"x-api-key", "anthropic-beta", "anthropic-version"} & set(sent)

    with FakeProvider("anthropic") as anthropic:
        own = {"authorization": "Bearer k", "openai-organization": "org"}
        gateway.ask("chat", headers=steer(anthropic, format="anthropic") | own)
    sent = anthropic.requests[0].headers
    assert (sent["x-api-key"], sent["anthropic-version"]) == ("k", "2023-06-01")
    assert not {"authorization", "openai-organization"} & set(sent)


def test_passthrough_keeps_the_client_wires_headers():
    own = {"anthropic-version": "2026-10-21", "anthropic-beta": "new"}
    with FakeProvider("anthropic") as fake, Gateway(provider("up", fake)) as gateway:
        gateway.ask("anthropic", "up/m", headers=own)
    assert own.items() <= fake.requests[0].headers.items()


@pytest.mark.parametrize("client", ["chat", "anthropic"])
def test_hop_by_hop_and_private_headers_are_not_forwarded(gateway, fake, client):
    private = dict.fromkeys(("cookie", "keep-alive", "proxy-authorization", "te", "trailer", "range", "x-hop"), "1")
    headers = private | {"connection": "keep-alive, X-Hop", "accept-encoding": "br", "x-kept": "1"}
    extra = json.dumps({"Accept-Encoding": ["zstd"], "Range": ["bytes=0-1"]})
    assert gateway.ask(client, headers=steer(fake, format="openai", headers=extra) | headers).status_code == 200
    sent = fake.requests[0].headers
    assert not set(private) & set(sent)
    assert (sent["host"], sent["accept-encoding"], sent["x-kept"]) == (f"127.0.0.1:{fake.port}", "gzip", "1")


def test_each_layer_of_headers_beats_those_below(fake):
    config = f"""
        [providers."127.0.0.1:{fake.port}"]
        headers = {{ X-3 = "profile", X-4 = "profile", X-5 = "profile" }}
        [[request_overrides]]
        headers = {{ x-5 = "override" }}
    """
    forwarded = {f"x-{number}": "forwarded" for number in range(1, 6)}
    asked = json.dumps({"X-4": ["header", "twice"], "X-5": ["header"]})
    with Gateway(config) as gateway:
        for key_header in ("x-2", "x-3"):
            gateway.ask(
                headers=forwarded | steer(fake, key="key", auth_header=key_header, auth_prefix="", headers=asked)
            )
    first, second = ([request.headers[name] for name in forwarded] for request in fake.requests)
    assert first == ["forwarded", "key", "profile", "header, twice", "override"]
    assert second[2] == "profile"


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("client", ["chat", "anthropic"])
def test_response_headers_are_relayed_but_for_those_of_the_hop(gateway, fake, client, stream):
    dropped = dict.fromkeys(
        ("set-cookie", "keep-alive", "x-hop", "x-proxy-warnings", "access-control-allow-origin"), "*"
    )
    fake.script(Say(gzip=True, headers=dropped | {"connection": "X-Hop", "x-ratelimit-remaining-requests": "7"}))
    response = gateway.ask(client, stream=stream, headers=steer(fake, format="openai"))
    assert not {*dropped, "content-encoding"} & set(response.headers)
    assert response.headers["x-ratelimit-remaining-requests"] == "7"
    assert response.headers["x-tailrace-request-id"] == gateway.record().id
    assert DEFAULT_TEXT[:5] in response.text


def test_losses_are_listed_in_a_header_of_bounded_printable_ascii(gateway, fake):
    headers = steer(fake, format="openai")
    assert gateway.ask("anthropic", headers=headers, top_k=5).headers["x-proxy-warnings"] == "dropped:top_k"
    blocks = [{"type": "text", "text": "Hello"}, *({"type": f"é\r\n{number}" * 9} for number in range(99))]
    warnings = gateway.ask("anthropic", headers=headers, text=blocks).headers["x-proxy-warnings"]
    assert warnings.isascii() and warnings.isprintable() and "???0" in warnings
    assert len(warnings) == 1024 and warnings.endswith("; truncated")


def test_the_provider_label_is_its_name_or_the_host_or_that_hosts_alias(fake):
    with Gateway(provider("up", fake)) as gateway:
        gateway.ask("chat", "up/m")
        gateway.ask(headers=steer(fake))
        gateway.ask(headers=steer(base_url=f"http://LocalHost:{fake.port}"))
        assert [gateway.record(number).provider for number in (1, 2, 3)] == [
            "up",
            f"127.0.0.1:{fake.port}",
            "localhost",
        ]
    with Gateway(f'provider_aliases = {{ "127.0.0.1:{fake.port}" = "lab" }}') as gateway:
        gateway.ask(headers=steer(fake))
        assert gateway.record().provider == "lab"


@pytest.mark.parametrize(
    ("headers", "label"),
    [
        ({"x-proxy-client": "mine", "x-stainless-lang": "js"}, "mine"),
        ({"x-proxy-client": "app"}, "app/2.0"),
        ({"x-stainless-lang": "js", "x-stainless-package-version": "5.1"}, "js 5.1"),
        ({"x-stainless-lang": "js"}, "js"),
        ({}, "app/2.0"),
        ({"user-agent": ""}, "unknown"),
    ],
)
def test_the_client_label_comes_from_the_most_telling_header(gateway, fake, headers, label):
    gateway.ask(headers=steer(fake) | {"user-agent": "app/2.0 (linux)"} | headers)
    assert gateway.record().client == label
