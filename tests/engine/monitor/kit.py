"""Reading a daemon as Prometheus and the live page do."""

import json
from contextlib import contextmanager

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.engine.gateway import body
from tests.engine.spend.books import client

KEYS = client("ops", "admin = true\n") + client("app")
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


def ask(daemon, model="up/m", headers=None, **fields):
    """Each on a new connection, so that one after another they meet every worker."""
    request = body("chat", model, **fields)
    return httpx.post(f"{daemon.url}/v1/chat/completions", json=request, headers=headers, timeout=60).status_code


class Metrics:
    def __init__(self, daemon, headers=None):
        response = httpx.get(f"{daemon.url}/metrics", headers=headers, timeout=60).raise_for_status()
        assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
        self.families = list(text_string_to_metric_families(response.text))

    def samples(self, name, **labels):
        named = (sample for family in self.families for sample in family.samples if sample.name == f"tailrace_{name}")
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def __call__(self, name, **labels):
        """The sum of the samples that have these labels, or None if there are none."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def by(self, label, name, **labels):
        values = {sample.labels[label] for sample in self.samples(name, **labels)}
        return {value: self(name, **labels, **{label: value}) for value in values}


class Viewer:
    def __init__(self, socket):
        self.socket = socket

    def update(self):
        return json.loads(self.socket.recv(timeout=30))

    def requests(self, count):
        requests = []
        while len(requests) < count:
            requests += self.update()["requests"]
        return requests

    def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            while True:
                self.update()
        return closed.value.rcvd.code


@contextmanager
def watching(daemon, key="", *, greet=True, **options):
    with connect(f"ws://127.0.0.1:{daemon.port}/live", max_size=None, close_timeout=1, **options) as socket:
        if greet:
            socket.send(json.dumps({"key": key}))
        yield Viewer(socket)
