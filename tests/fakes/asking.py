"""What the fakes' own tests ask of them."""

import ssl

import httpx

from tests.fakes import Call, Say, Usage

CLIENTS = ("chat", "responses", "anthropic")
CALLS = [Call("weather", {"city": "Tromsø", "days": None}), Call("weather")]
BUSY = Say("One moment.", reasoning="Look it up.", calls=CALLS, usage=Usage(1000, 50, 900, 90, 20))
USER = {"role": "user", "content": "Hi"}
ASKED = {"role": "user", "parts": [{"text": "Hi"}]}
BASE = {
    "chat": {"model": "m", "messages": [USER]},
    "responses": {"model": "m", "input": [USER], "store": False},
    "anthropic": {"model": "m", "messages": [USER], "max_tokens": 4096},
    "gemini": {"contents": [ASKED]},
}
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # saves loading the trust store for each request


def post(fake, streamed=False, verify=NO_TLS, headers=None, **fields):
    action = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    paths = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}
    url = f"{fake.base_url}/{paths.get(fake.wire, f'models/m:{action}')}"
    body = BASE[fake.wire] | fields | ({"stream": True} if streamed and fake.wire != "gemini" else {})
    return httpx.post(url, json=body, headers={"anthropic-version": "2023-06-01"} | (headers or {}), verify=verify)
