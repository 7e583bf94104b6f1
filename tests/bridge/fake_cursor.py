"""A fake of Cursor's agent service, on loopback.

Each Run call is played by a script, an async function of a FakeRun; the last script plays all further calls.

    async def script(run):
        await run.accept()
        await run.call(("call_1", "weather", {"city": "Oslo"}))
        results = await run.results()
        await run.finish(text(results["call_1"]))

    with FakeCursor(script).in_thread() as cursor:      # or: async with FakeCursor(script).serving()
        ...  # point a provider at cursor.url

An assertion that fails in a script, or in the fake's own checks, is raised when the block ends.
"""

import json
import threading
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from itertools import count

import trio

from tests.bridge.fake_cursor_http2 import ClientGone, Peer
from tests.bridge.fake_cursor_wire import TURN_ENDED, Fields, encode, envelope, to_value

MODELS_PATH = "/agent.v1.AgentService/GetUsableModels"


class FakeRun:
    def __init__(self, peer):
        self.peer = peer
        self.request = None
        self.history = []
        self.context = None
        self.servers = None
        self.heartbeats = 0
        self.inbox = []
        self._exec_numbers = count()  # from 0, which is absent on the wire
        self._awaited = {}

    @property
    def question(self):
        """The user message that opened the run, or None for the resume action."""
        action = self.request[2]
        return None if action.numbers == [2] else action[1, 1, 1].text

    async def accept(self):
        """Answer 200, then ask for what the real server asks for before it generates anything."""
        self.request = (await self.receive())[1]
        assert self.request[5].text == self.request[16].text
        await self.peer.respond(200, {"content-type": "application/connect+proto"})
        for number, blob_id in enumerate(self.request[1].every(1)):
            reply = (await self.ask({4: {1: number, 2: {1: blob_id.data}}}))[3]
            assert reply.get(1, 0) == number
            assert sha256(reply[2, 1].data).digest() == blob_id.data
            self.history.append(json.loads(reply[2, 1].data))
        self.context = (await self.exec(10))[10, 1, 1]
        if self.request[4].every(1):
            self.servers = (await self.exec(36))[36, 1].every(1)

    async def refuse(self, status, body=b"", headers=None):
        await self.peer.respond(status, headers or {})
        await self.peer.write(body)
        await self.peer.end_stream()

    async def send(self, *messages):
        """Messages of one call go in one write, so that they arrive together."""
        await self.peer.write(b"".join(map(envelope, messages)))

    async def receive(self):
        await self.peer.until(lambda: self.inbox)
        return self.inbox.pop(0)

    async def ask(self, message):
        await self.send(message)
        return await self.receive()

    async def exec(self, kind, arguments=None):
        number = next(self._exec_numbers)
        reply = (await self.ask({2: {1: number, 15: f"exec-{number}", 19: {1: "trace"}, kind: arguments or {}}}))[2]
        assert (reply.get(1, 0), reply[15].text) == (number, f"exec-{number}")
        return reply

    def call_message(self, call_id, name, arguments):
        number = next(self._exec_numbers)
        self._awaited[number] = call_id
        entries = [{1: key, 2: to_value(value)} for key, value in arguments.items()]
        return {2: {1: number, 15: f"exec-{number}", 11: {1: name, 2: entries, 3: call_id, 4: "openai", 5: name}}}

    async def call(self, *calls):
        """Each call is an id, a tool's name and its arguments."""
        await self.send(*(self.call_message(*call) for call in calls))

    async def results(self, how_many=None):
        """Wait for the results of all calls, by id. An error is given as `{"error": text}`."""
        results = {}
        for _ in range(how_many or len(self._awaited)):
            reply = (await self.receive())[2]
            number, result = reply.get(1, 0), reply[11]
            assert reply[15].text == f"exec-{number}"
            if 1 in result:
                assert result[1].numbers == [1]
                results[self._awaited.pop(number)] = result[1, 1, 1].get(1, Fields(b"")).text
            else:
                results[self._awaited.pop(number)] = {"error": result[2, 1].text}
        return results

    async def finish(self, *messages):
        await self.send(*messages, TURN_ENDED)
        await self.end({})

    async def fail(self, code, message="it failed"):
        await self.end({"error": {"code": code, "message": message}})

    async def end(self, ending):
        await self.peer.write(envelope(json.dumps(ending).encode(), flags=2))
        await self.peer.end_stream()

    def take_envelopes(self):
        body = self.peer.body
        while len(body) >= 5 and len(body) >= (end := 5 + int.from_bytes(body[1:5], "big")):
            assert body[0] == 0
            message = Fields(body[5:end])
            del body[:end]
            if message.data == b"\x3a\x00":
                self.heartbeats += 1
            else:
                self.inbox.append(message)


class FakeCursor:
    """`models` is the reply to discovery, as a message or as bytes. With `token`, any other token gets a 401."""

    def __init__(self, *scripts, models=b"", token=None, tls=None):
        self.url = None
        self.runs = []
        self.requests = []
        self.connections = 0
        self.models = models
        self.token = token
        self._scripts = scripts
        self._tls = tls
        self._errors = []

    def play(self, *scripts):
        """Start afresh, for a fake that several tests share."""
        self._scripts, self.runs, self.requests, self.token = scripts, [], [], None

    def check(self):
        """Raise what has failed in a script so far."""
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]

    @asynccontextmanager
    async def serving(self):
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{listener.socket.getsockname()[1]}"
        async with listener, trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, self._connection, [listener])
            yield self
            nursery.cancel_scope.cancel()
        self.check()

    @contextmanager
    def in_thread(self):
        started, stopped = Future(), Future()

        async def serve():
            stop = trio.Event()
            async with self.serving():
                token = trio.lowlevel.current_trio_token()
                started.set_result(lambda: token.run_sync_soon(stop.set))
                await stop.wait()

        def main():
            try:
                stopped.set_result(trio.run(serve))
            except BaseException as error:
                (stopped if started.done() else started).set_exception(error)

        threading.Thread(target=main, daemon=True).start()
        stop = started.result()
        try:
            yield self
        finally:
            stop()
            stopped.result()

    async def _connection(self, socket):
        if self._tls:
            socket = trio.SSLStream(socket, self._tls, server_side=True, https_compatible=True)
        run = FakeRun(Peer(socket))
        self.connections += 1
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run.peer.pump, run.take_envelopes)
                with suppress(ClientGone):
                    await self._request(run)
        except Exception as error:
            self._errors.append(error)
        finally:
            self.connections -= 1

    async def _request(self, run):
        await run.peer.until(lambda: run.peer.headers)
        headers = run.peer.headers
        self.requests.append(headers)
        unary = headers[":path"].endswith(MODELS_PATH)
        assert headers[":method"] == "POST"
        assert headers["content-type"] == ("application/proto" if unary else "application/connect+proto")
        assert (headers["connect-protocol-version"], headers["te"]) == ("1", "trailers")
        assert headers.get("authorization", "Bearer ").startswith("Bearer ")
        assert "connect-accept-encoding" not in headers

        if "authorization" not in headers or (self.token and headers["authorization"] != f"Bearer {self.token}"):
            await run.refuse(401, b'{"code":"unauthenticated","message":"bad token"}')
        elif unary:
            await run.peer.until(lambda: run.peer.body_ended)
            assert not run.peer.body
            await run.peer.respond(200, {"content-type": "application/proto"})
            await run.peer.write(encode(self.models) if isinstance(self.models, dict) else self.models)
            await run.peer.end_stream()
        else:
            script = self._scripts[min(len(self.runs), len(self._scripts) - 1)]
            self.runs.append(run)
            await script(run)
