"""Embedded, the bridge needs no processes."""

import json

import psutil
import trio

import tailrace
from tailrace_streams.request import Request
from tests.bridge.fake_cursor import FakeCursor
from tests.bridge.fake_cursor_wire import encode
from tests.bridge.harness import QUESTION, TOKEN, WEATHER, answered, calls, eventually


def config(cursor):
    return {"providers": {"cursor": {"base_url": cursor.url, "api_key": TOKEN}}}


def tasks_alive():
    return trio.lowlevel.current_statistics().tasks_living


async def test_a_tool_loop_in_the_ir_uses_one_stream_and_leaves_no_task():
    children = psutil.Process().children()
    async with FakeCursor(calls("a", "b")).serving() as cursor, tailrace.open_engine(config(cursor)) as engine:
        await trio.testing.wait_all_tasks_blocked()
        before = tasks_alive()
        asked = await engine.complete(Request("cursor/auto", [QUESTION], tools=[WEATHER]))
        assert [call.id for call in asked.blocks] == ["a", "b"]
        reply = await engine.complete(Request("cursor/auto", [QUESTION, *answered(a="1", b="2")], tools=[WEATHER]))
        assert (reply.blocks[0].text, len(cursor.runs)) == ("resumed with {'a': '1', 'b': '2'}", 1)
        assert psutil.Process().children() == children
        await eventually(lambda: tasks_alive() == before and cursor.connections == 0)


async def test_leaving_the_engine_closes_its_parked_runs():
    body = json.dumps({"model": "auto", "messages": [{"role": "user", "content": "Hi"}], "stream": True}).encode()
    async with FakeCursor(calls("a"), token=TOKEN).serving() as cursor:
        headers = {"x-proxy-base-url": cursor.url, "x-proxy-format": "cursor", "x-proxy-key": TOKEN}
        async with tailrace.open_engine() as engine, engine.handle("/v1/chat/completions", headers, body) as reply:
            assert b'"finish_reason":"tool_calls"' in await reply.read()
            assert cursor.connections == 1
        await eventually(lambda: cursor.connections == 0)


async def test_the_configs_heartbeat_and_context_window_reach_the_bridge():
    options = {"cursor_heartbeat_interval": "1ms", "cursor_default_context_window": 123}
    async with (
        FakeCursor(calls("a"), models=encode({1: {1: "auto"}})).serving() as cursor,
        tailrace.open_engine(options | config(cursor)) as engine,
    ):
        await engine.complete(Request("cursor/auto", [QUESTION], tools=[WEATHER]))
        await eventually(lambda: cursor.runs[0].heartbeats > 50)
        async with engine.handle("/v1/models", {}, b"", method="GET") as reply:
            listed = json.loads(await reply.read())["data"][0]
    assert (listed["id"], listed["context_window"]) == ("cursor/auto", 123)
