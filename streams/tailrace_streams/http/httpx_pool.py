"""Our own httpx clients, for HTTP/2 and outbound proxies. Each has one connection, and one request at a time.

httpcore does not reset an HTTP/2 stream that is left, so the provider would go on generating, and billing. Only closing
the connection stops it. And on a shared one, a request that is cancelled while it writes breaks all the others.
"""

from collections import Counter, deque
from http.cookiejar import DefaultCookiePolicy
from typing import NamedTuple

import httpx
import trio

from tailrace_streams.http.httpx_transport import CLOSE_TIMEOUT, HttpxResponse, HttpxTransport
from tailrace_streams.http.messages import Origin, Outbound
from tailrace_streams.http.transport import KEEP_ALIVE, TransportLimits, tls_context, unreachable

_BAD_PROXY = "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must be an http or https URL; SOCKS needs the socksio package"


class _Idle(NamedTuple):
    since: float
    origin: Origin
    client: httpx.AsyncClient
    last: HttpxResponse


class HttpxPool:
    def __init__(self, limits: TransportLimits, *, http2: bool, proxy: str | None) -> None:
        self.limits = limits
        self._http2 = http2
        self._proxy = proxy
        self._idle: deque[_Idle] = deque()
        """The newest is on the right."""
        self._busy: Counter[Origin] = Counter()
        self._waiting = trio.lowlevel.ParkingLot()

    async def send(self, request: Outbound) -> HttpxResponse:
        origin, client = request.origin, None

        async def release(finished: HttpxResponse | None) -> None:
            self._busy -= Counter([origin])
            self._waiting.unpark_all()
            if client and finished:
                self._idle.append(_Idle(trio.current_time(), origin, client, finished))
            elif client:
                await _close(client)

        while self._busy[origin] >= self.limits.max_connections > 0:
            await self._waiting.park()
        self._busy[origin] += 1
        try:
            client = await self._take_idle(origin) or self._open(origin)
            response = await HttpxTransport(client, self.limits).send(request)
        except BaseException:
            await release(None)
            raise
        response.release = release
        return response

    async def aclose(self) -> None:
        while self._idle:
            await _close(self._idle.pop().client)

    async def _take_idle(self, origin: Origin) -> httpx.AsyncClient | None:
        idle, oldest = self._idle, trio.current_time() - self.limits.idle_timeout
        while idle and (idle[0].since < oldest or len(idle) > self.limits.max_idle_connections):
            await _close(idle.popleft().client)
        while found := next((each for each in reversed(idle) if each.origin == origin), None):
            idle.remove(found)
            if found.last.connection_is_quiet():
                return found.client
            await _close(found.client)
        return None

    def _open(self, origin: Origin) -> httpx.AsyncClient:
        """Reads are timed by the caller's scope."""
        limits = self.limits
        try:
            transport = httpx.AsyncHTTPTransport(
                verify=tls_context("http/1.1", "h2") if self._http2 else tls_context("http/1.1"),
                http2=self._http2,
                limits=httpx.Limits(keepalive_expiry=None),
                proxy=self._proxy,
                socket_options=KEEP_ALIVE,
            )
        except (ImportError, ValueError, httpx.InvalidURL):  # its message may quote the proxy's password
            raise unreachable(origin, _BAD_PROXY, lasting=True) from None
        except OSError as error:
            raise unreachable(origin, error) from None
        timeout = httpx.Timeout(None, connect=limits.dial_timeout + limits.tls_handshake_timeout)
        client = httpx.AsyncClient(transport=transport, timeout=timeout, trust_env=False)
        client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # its next request is another caller's
        return client


async def _close(client: httpx.AsyncClient) -> None:
    with trio.move_on_after(CLOSE_TIMEOUT, shield=True):
        await client.aclose()
