"""A generator as a provider. It answers on all three wires."""

import json
from collections.abc import Iterator

import trio

import tailrace


def countdown(request: tailrace.Request) -> Iterator[str]:
    yield from ("three, ", "two, ", "one")


async def main() -> None:
    said = [{"role": "user", "content": "Count down."}]
    bodies = {
        "/v1/chat/completions": {"messages": said},
        "/v1/responses": {"input": said},
        "/v1/messages": {"messages": said, "max_tokens": 100},
    }
    async with tailrace.open_engine(sources={"mine": countdown}) as engine:
        for path, body in bodies.items():
            async with engine.handle(path, {}, json.dumps({"model": "mine/any", **body}).encode()) as reply:
                print(reply.status, (await reply.read()).decode())


trio.run(main)
