"""Strict fake providers on loopback. They share no code with the gateway.

    with FakeProvider("anthropic", bound_thinking=True) as fake:
        fake.script(Say(reasoning="Look it up.", calls=[Call("weather", {"city": "Oslo"})]), Fail(529))
        ...  # send requests to fake.base_url; once the script runs out, fake.default answers
        assert fake.refusals == []
        assert fake.replayed(fake.requests[-1]) == fake.issued_state

A request that the real provider would refuse is refused in its words and uses up no scripted reply. `Rules` lists
the options, `Say` the ways to shape or break a reply. `check(wire, body, **rules)` validates with no socket.
"""

from .provider import WIRES, FakeProvider, check
from .rules import Rules
from .script import DEFAULT_TEXT, Call, Fail, Hangup, Overflow, Say, Usage, Verbatim
from .server import Request

__all__ = [
    "DEFAULT_TEXT",
    "WIRES",
    "Call",
    "Fail",
    "FakeProvider",
    "Hangup",
    "Overflow",
    "Request",
    "Rules",
    "Say",
    "Usage",
    "Verbatim",
    "check",
]
