"""Each example of the docs, run as a user would run it."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
from websockets.sync.client import connect

from tests.daemon import bare_env
from tests.fakes import FakeProvider, Say
from tests.legal import check_stream

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def run(name, home, stdin=b""):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name], input=stdin, env=bare_env(home), cwd=home, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode()


def test_embed_prints_the_reply_and_writes_nothing(tmp_path):
    assert run("embed.py", tmp_path) == "[simulated] You said: Hello, tailrace\n"
    assert list(tmp_path.iterdir()) == []


def test_custom_provider_answers_on_three_wires(tmp_path):
    lines = run("custom_provider.py", tmp_path).splitlines()
    chat, responses, anthropic = (json.loads(line.removeprefix("200 ")) for line in lines)
    texts = chat["choices"][0]["message"]["content"], responses["output"][0]["content"][0]["text"]
    assert {*texts, anthropic["content"][0]["text"]} == {"three, two, one"}


def test_translate_stream_gives_a_legal_stream_and_reports_a_cut_one(tmp_path):
    with FakeProvider("chat", default=Say("Saved words.")) as fake:
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        saved = httpx.post(f"{fake.base_url}/chat/completions", json=body).content
    events = check_stream("anthropic", run("translate_stream.py", tmp_path, saved))
    assert "".join(event.data.get("delta", {}).get("text", "") for event in events) == "Saved words."
    check_stream("anthropic", run("translate_stream.py", tmp_path, saved[: len(saved) // 2]), error=True)


def test_websocket_chat_holds_a_conversation(tmp_path):
    command = [sys.executable, EXAMPLES / "websocket_chat.py", "demo/echo", "0"]
    with subprocess.Popen(command, env=bare_env(tmp_path), stdout=subprocess.PIPE, text=True) as server:
        try:
            with connect(server.stdout.readline().strip()) as socket:
                for words in ("one", "and two"):
                    socket.send(words)
                    assert "".join(iter(lambda: socket.recv(30), "")) == f"[simulated] You said: {words}"
        finally:
            server.kill()
