"""The general transport: HTTP/2, outbound proxies, or an embedder's own client. Importing httpx is slow."""

import ssl
from contextlib import suppress
from http.cookiejar import DefaultCookiePolicy

import httpx
import trio

from tailrace_streams.faults import TailraceError, too_large, truncated
from tailrace_streams.http.gzipped import Inflater, inflater_for
from tailrace_streams.http.messages import Outbound
from tailrace_streams.http.transport import TransportLimits, tls_context, unreachable

_CLOSE_TIMEOUT = 5
_ENDING_TIMEOUT = 0.05


def open_client(limits: TransportLimits, *, http2: bool, proxied: bool) -> httpx.AsyncClient:
    """A `proxied` client takes its proxies from the environment. Reads are timed by the caller's scope."""
    client = httpx.AsyncClient(
        http2=http2,
        trust_env=proxied,
        verify=tls_context("http/1.1", "h2") if http2 else tls_context("http/1.1"),
        timeout=httpx.Timeout(None, connect=limits.dial_timeout + limits.tls_handshake_timeout),
        limits=httpx.Limits(
            max_connections=None,
            max_keepalive_connections=limits.max_idle_connections,
            keepalive_expiry=limits.idle_timeout,
        ),
    )
    client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # one client serves every caller
    return client


class HttpxTransport:
    def __init__(self, client: httpx.AsyncClient, limits: TransportLimits) -> None:
        self.client = client
        self._limits = limits

    async def send(self, request: Outbound) -> "HttpxResponse":
        origin = request.origin
        url = httpx.URL(
            scheme=origin.scheme, host=origin.host, port=origin.port, raw_path=request.target.encode("latin-1")
        )
        headers = [
            (name.encode(), value.encode("latin-1")) for name, value in (*request.headers, ("accept-encoding", "gzip"))
        ]
        try:
            built = self.client.build_request(request.method, url, headers=headers, content=request.body)
            response = HttpxResponse(await self.client.send(built, stream=True, follow_redirects=False))
        except (httpx.HTTPError, OSError) as error:
            cause = _root_cause(error)
            why = str(cause) or type(error).__name__
            raise unreachable(origin, why, lasting=isinstance(cause, ssl.SSLCertVerificationError)) from None
        try:
            if sum(len(name) + len(value) for name, value in response.headers) > self._limits.max_header_bytes:
                raise too_large("the upstream's header block", self._limits.max_header_bytes)
            response.inflater = inflater_for(dict(response.headers).get("content-encoding"))
        except TailraceError:
            await response.aclose()
            raise
        return response


def _root_cause(error: BaseException) -> BaseException:
    """On trio, httpx's own errors often have no words."""
    while not str(error) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


class HttpxResponse:
    connect_seconds: float | None = None
    tls_seconds: float | None = None
    inflater: Inflater | None = None

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        self.headers = [
            (name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in response.headers.raw
        ]
        self._response = response
        # httpx's own decoding has no bound on size, and does not notice a cut.
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._pieces = aiter(response.stream)
        self._done_with = False

    async def read(self) -> bytes:
        return await (self.inflater.read(self._read_plain) if self.inflater else self._read_plain())

    async def _read_plain(self) -> bytes:
        try:
            async for piece in self._pieces:
                if piece:
                    return piece
            return b""
        except (httpx.HTTPError, OSError) as error:
            raise truncated(f"the upstream reply broke off: {str(error) or type(error).__name__}") from None

    def done_with(self) -> None:
        self._done_with = True

    async def aclose(self) -> None:
        # httpx keeps a connection only if its body was read to the end, and tidies up only if that read is ended.
        with trio.move_on_after(_ENDING_TIMEOUT if self._done_with else 0, shield=True), suppress(TailraceError):
            while await self._read_plain():
                pass
        with trio.move_on_after(_CLOSE_TIMEOUT, shield=True):
            await self._response.aclose()
