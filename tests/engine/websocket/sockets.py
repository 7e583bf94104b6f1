"""A plain WebSocket client for the Responses endpoint."""

import json

from websockets.sync.client import connect

from tests.legal import check_stream

ENDINGS = ("response.completed", "response.incomplete", "response.failed")
WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}


class Socket:
    def __init__(self, daemon, path="/v1/responses", **options):
        self.raw = connect(f"ws://127.0.0.1:{daemon.port}{path}", max_size=None, **options)

    def __enter__(self):
        self.raw.__enter__()
        return self

    def __exit__(self, *_):
        self.raw.close()

    def create(self, model="demo/echo", input="Hello", **members):
        self.raw.send(json.dumps({"type": "response.create", "model": model, "input": input, "store": False} | members))

    def event(self):
        message = self.raw.recv(timeout=30)
        assert isinstance(message, str)
        return json.loads(message)

    def events(self):
        """Up to the end of a response, or to an error that stands in its place."""
        events = [self.event()]
        while not (events[-1]["type"] in ENDINGS or "status" in events[-1]):
            events.append(self.event())
        return events

    def response(self, *arguments, **members):
        """A whole turn, whose events must be in a legal order."""
        self.create(*arguments, **members)
        events = self.events()
        assert events[-1]["type"] == "response.completed", events[-1]
        check_stream("responses", as_sse(events))
        return events[-1]["response"]

    def refusal(self, *arguments, **members):
        self.create(*arguments, **members)
        event = self.event()
        assert event["type"] == "error", event
        return event


def as_sse(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def text_of(response):
    return "".join(part["text"] for item in response["output"] if item["type"] == "message" for part in item["content"])
