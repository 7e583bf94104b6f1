"""A chat server. Each message is a user's turn; the reply comes back in pieces, and then an empty message.

python websocket_chat.py [MODEL [PORT]]
"""

import sys
from contextlib import suppress
from functools import partial

import trio
from trio_websocket import ConnectionClosed, WebSocketRequest, serve_websocket

import tailrace


async def chat(engine: tailrace.Engine, model: str, handshake: WebSocketRequest) -> None:
    if any(name == b"origin" for name, _ in handshake.headers):  # or any web page could spend your keys
        await handshake.reject(403)
        return
    socket, turns = await handshake.accept(), []
    with suppress(ConnectionClosed):
        while True:
            turns.append(tailrace.Turn("user", str(await socket.get_message())))
            seen = []
            try:
                async with engine.stream(tailrace.Request(model, turns)) as events:
                    async for event in events:
                        seen.append(event)
                        if isinstance(event, tailrace.Delta):
                            await socket.send_message(event.text)
                turns.append(tailrace.fold(seen).turn)
            except tailrace.TailraceError as error:
                await socket.send_message(f"[{error}]")
            await socket.send_message("")


async def main(model: str = "demo/echo", port: str = "8765") -> None:
    async with tailrace.open_engine() as engine, trio.open_nursery() as nursery:
        server = await nursery.start(serve_websocket, partial(chat, engine, model), "127.0.0.1", int(port), None)
        print(f"ws://127.0.0.1:{server.port}", flush=True)


trio.run(main, *sys.argv[1:])
