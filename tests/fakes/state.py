"""Reasoning state and ids that a fake can recognise as its own without remembering them."""

import base64
import hashlib
import hmac
import json
import secrets

from .rules import Rules
from .script import Call


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def identity(call: Call | None) -> list | None:
    """What a signature covers of a call. The spacing and key order of its arguments are free."""
    return call and [call.name, call.parsed]


class Signer:
    def __init__(self, rules: Rules):
        self._rules = rules
        self.issued: list[str] = []

    def _mac(self, data: bytes) -> bytes:
        return hmac.digest(self._rules.secret, data, "sha256")

    def sign(self, **facts: object) -> str:
        claims = json.dumps({"nonce": secrets.token_hex(6)} | {k: digest(v) for k, v in facts.items()}).encode()
        token = base64.b64encode(self._mac(claims) + claims).decode()
        self.issued.append(token)
        return token

    def covers(self, token: object, **facts: object) -> bool:
        """Whether this is our token, unchanged, and was signed over each of the facts given."""
        if not self._rules.verify_state:
            return True
        try:
            raw = base64.b64decode(token, validate=True)
        except (TypeError, ValueError):
            return False
        mac, claims = raw[:32], raw[32:]
        if mac != self._mac(claims) or base64.b64encode(raw).decode() != token:
            return False
        signed = json.loads(claims)
        return all(signed.get(name) == digest(value) for name, value in facts.items())

    def mint(self, prefix: str, marked: bool = False) -> str:
        """A fresh id. A marked one can be told later, as when its turn came with reasoning."""
        stem = prefix + secrets.token_hex(6)
        return stem + (self._mac(stem.encode()).hex()[:12] if marked else secrets.token_hex(6))

    def marked(self, id: object) -> bool:
        return isinstance(id, str) and id[-12:] == self._mac(id[:-12].encode(errors="replace")).hex()[:12]
