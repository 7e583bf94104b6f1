"""Opening a connection that speaks HTTP/2: by ALPN for https, by prior knowledge for http."""

import logging
import os
import ssl
from functools import lru_cache
from urllib.parse import quote, urlsplit

import certifi
import trio
from attrs import frozen

from tailrace_streams.faults import Fault, TailraceError, bad_request

CONNECT_TIMEOUT = 30.0
HANDSHAKE_TIMEOUT = 10.0

_DEFAULT_PORTS = {"http": 80, "https": 443}

# At DEBUG, hpack logs each header block that it encodes, and the token is easily read from that.
logging.getLogger("hpack").setLevel(logging.INFO)


@frozen
class Address:
    scheme: str
    host: str
    port: int
    authority: str
    path: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            parts = urlsplit(url)
            host = (parts.hostname or "").encode("idna").decode()
            port = parts.port
        except ValueError:
            host = ""
        if not host or parts.scheme not in _DEFAULT_PORTS:
            raise bad_request("Cursor's base URL must be an http or https URL")
        authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
        path = quote(parts.path, safe="/%:@!$&'()*+,;=")
        return cls(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme], authority, path)


def default_tls() -> ssl.SSLContext:
    return _trusting(os.environ.get("SSL_CERT_FILE") or certifi.where())


@lru_cache(maxsize=1)
def _trusting(authorities_file: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=authorities_file)


def unreachable(reason: str) -> TailraceError:
    return TailraceError(Fault(502, "unreachable", f"could not reach Cursor: {reason}", "api_error"))


async def dial(address: Address, tls: ssl.SSLContext | None) -> trio.abc.Stream:
    """The ALPN list of `tls` is overwritten."""
    try:
        with trio.fail_after(CONNECT_TIMEOUT):
            tcp = await trio.open_tcp_stream(address.host, address.port)
        if address.scheme == "http":
            return tcp
        try:
            return await _secure(tcp, address.host, tls or default_tls())
        except BaseException:
            tcp.socket.close()
            raise
    except trio.TooSlowError:
        raise unreachable("connecting took too long") from None
    except trio.BrokenResourceError as error:
        raise unreachable(f"the TLS handshake failed: {error.__cause__}") from None
    except OSError as error:
        raise unreachable(str(error)) from None


async def _secure(tcp: trio.SocketStream, host: str, tls: ssl.SSLContext) -> trio.abc.Stream:
    tls.set_alpn_protocols(["h2"])
    # HTTP/2 marks the end of a stream itself, so a missing close_notify cannot hide a truncation.
    stream = trio.SSLStream(tcp, tls, server_hostname=host, https_compatible=True)
    with trio.fail_after(HANDSHAKE_TIMEOUT):
        await stream.do_handshake()
    if stream.selected_alpn_protocol() != "h2":
        raise unreachable("the server does not offer HTTP/2")
    return stream
