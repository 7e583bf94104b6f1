"""Who may open a socket, and what is made of bytes that break the protocol."""

import json
from socket import create_connection

import pytest
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode

from tests.daemon import Daemon
from tests.engine.websocket.sockets import Socket

CREATE = json.dumps({"type": "response.create", "model": "demo/echo", "input": "Hi"}).encode()


def refused(daemon, *arguments, **options):
    with pytest.raises(InvalidStatus) as error, Socket(daemon, *arguments, **options):
        pass
    return error.value.response.status_code


def handshake(key="dGhlIHNhbXBsZSBub25jZQ==", version=13):
    return (
        "GET /v1/responses HTTP/1.1\r\nHost: localhost\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n"
        f"Sec-WebSocket-Key: {key}\r\nSec-WebSocket-Version: {version}\r\n\r\n"
    ).encode()


def exchange(daemon, data, until=None):
    """All that comes back, up to some bytes or to the end of the connection."""
    received = b""
    with create_connection(("127.0.0.1", daemon.port), timeout=30) as connection:
        connection.sendall(data)
        while not (until and until in received) and (more := connection.recv(65536)):
            received += more
    return received


def test_a_web_page_cannot_open_one(daemon):
    assert refused(daemon, origin="https://example.com") == 403


def test_other_paths_and_wires_have_none(daemon):
    assert refused(daemon, "/v1/messages") == 426
    assert refused(daemon, additional_headers={"X-Proxy-In-Format": "anthropic"}) == 400


def test_it_needs_a_client_key_for_as_long_as_it_is_open(tmp_path):
    with Daemon(tmp_path, '[clients.laptop]\nkey = "first-key"') as daemon:
        assert refused(daemon) == 401
        with Socket(daemon, additional_headers={"Authorization": "Bearer first-key"}) as socket:
            socket.response()
            assert daemon.records(1)[0]["client_key"] == "laptop"
            daemon.reload('[clients.laptop]\nkey = "second-key"')
            assert socket.refusal()["status"] == socket.refusal(generate=False)["status"] == 401


@pytest.mark.parametrize(("fault", "words"), [({"key": "short"}, b"Key must"), ({"version": 8}, b"Version must")])
def test_a_bad_handshake_is_an_http_error(daemon, fault, words):
    answer = exchange(daemon, handshake(**fault))
    assert answer.startswith(b"HTTP/1.1 400")
    assert words in answer


def test_a_message_in_the_same_packet_as_the_handshake_is_served(daemon):
    answer = exchange(daemon, handshake() + Frame(Opcode.TEXT, CREATE).serialize(mask=True), b"response.completed")
    assert b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in answer
    assert b"response.completed" in answer


@pytest.mark.parametrize(
    "frames",
    [
        Frame(Opcode.TEXT, CREATE).serialize(mask=False),
        Frame(Opcode.TEXT, b"\xff\xfe").serialize(mask=True),
        Frame(Opcode.CONT, b"x").serialize(mask=True),
        Frame(Opcode.CLOSE, b"").serialize(mask=True) + Frame(Opcode.PING, b"").serialize(mask=True),
        b"\xff" * 64,
    ],
    ids=["unmasked", "not text", "stray fragment", "ping after close", "noise"],
)
def test_a_broken_frame_ends_only_its_connection(daemon, socket, frames):
    assert b"response." not in exchange(daemon, handshake() + frames)
    socket.response()
    assert "Traceback" not in daemon.log


def test_pings_are_answered(socket):
    assert socket.raw.ping().wait(30)
