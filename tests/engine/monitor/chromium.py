"""One tab of a headless Chromium, driven over its DevTools socket."""

import base64
import itertools
import json
import os
import signal
import subprocess
from contextlib import contextmanager

import httpx
from websockets.sync.client import connect

from tests.daemon import bare_env, eventually

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-port=0"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def open_tab(program, folder):
    folder.mkdir()
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # it will not start otherwise
    command = [program, *_FLAGS, *as_root, f"--user-data-dir={folder}", "about:blank"]
    log, port_file = folder / "log", folder / "DevToolsActivePort"
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=bare_env(folder), stdout=output, stderr=output, process_group=0)
    try:
        port = eventually(lambda: port_file.exists() and port_file.read_text().split()[:1], 60, log.read_text)[0]
        target = httpx.put(f"http://127.0.0.1:{port}/json/new", timeout=60).json()
        with connect(target["webSocketDebuggerUrl"], max_size=None, max_queue=None) as socket:
            yield Tab(socket)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self._numbers = itertools.count(1)
        self._events = []
        for domain in ("Runtime", "Network", "Log"):
            self.command(f"{domain}.enable")
        self.command("Emulation.setDeviceMetricsOverride", width=1280, height=800, deviceScaleFactor=1, mobile=False)

    def command(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=60))).get("id") != number:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def visit(self, url):
        self.command("Page.navigate", url=url)

    def evaluate(self, expression):
        result = self.command("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def texts(self, selector):
        """Of the visible elements that match."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent)")

    def wait_for(self, selector, text="", count=1):
        def enough():
            return sum(text in found for found in self.texts(selector)) >= count

        eventually(enough, 30, lambda: f"{self.texts('body')} {self.problems}")

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def type(self, selector, text):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
        self.command("Input.insertText", text=text)

    def prefer(self, scheme):
        self.command("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self):
        return base64.b64decode(self.command("Page.captureScreenshot")["data"])

    @property
    def problems(self):
        """Uncaught exceptions, and what the content security policy blocked."""
        logged = [event for event in self._heard("Log.entryAdded") if event["entry"]["source"] != "network"]
        return self._heard("Runtime.exceptionThrown") + [
            event for event in logged if event["entry"]["level"] == "error"
        ]

    @property
    def urls(self):
        fetched = [event["request"] for event in self._heard("Network.requestWillBeSent")]
        urls = {event["url"] for event in fetched + self._heard("Network.webSocketCreated")}
        return {url for url in urls if not url.startswith("data:")}

    def _heard(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]
