"""Choosing the transport for an upstream."""

import functools
import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import trio

from tailrace.config.schema import Options
from tailrace.routing.guards import is_loopback
from tailrace_streams.http.messages import Origin
from tailrace_streams.http.pool import Pool
from tailrace_streams.http.transport import Transport, TransportLimits

if TYPE_CHECKING:
    import httpx

    from tailrace_streams.http.httpx_transport import HttpxTransport


def transport_limits(options: Options) -> TransportLimits:
    return TransportLimits(
        options.upstream_dial_timeout,
        options.upstream_tls_handshake_timeout,
        options.idle_conn_timeout,
        options.max_conns_per_host,
        options.max_idle_conns_per_host,
        options.upstream_response_header_max,
    )


class Transports:
    def __init__(self, options: Options, client: "httpx.AsyncClient | None") -> None:
        """An embedder's `client` carries everything, and is not closed."""
        self.pool = Pool(transport_limits(options))
        self._client = client
        self._general: dict[tuple[bool, bool], HttpxTransport] = {}
        self._has_proxies = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ)

    def choose(self, origin: Origin, *, http2: bool) -> Transport:
        proxied = self._has_proxies and _is_proxied(origin)
        if not (self._client or http2 or proxied):
            return self.pool
        if (http2, proxied) not in self._general:
            from tailrace_streams.http.httpx_transport import HttpxTransport, open_client

            client = self._client or open_client(self.pool.limits, http2=http2, proxied=proxied)
            self._general[http2, proxied] = HttpxTransport(client, self.pool.limits)
        return self._general[http2, proxied]

    async def aclose(self) -> None:
        self.pool.reap(everything=True)
        with trio.move_on_after(5, shield=True):
            for transport in () if self._client else self._general.values():
                await transport.client.aclose()


@functools.lru_cache(1024)
def _is_proxied(origin: Origin) -> bool:
    from urllib.request import getproxies_environment, proxy_bypass

    proxies = getproxies_environment()
    if not (proxy := proxies.get(origin.scheme) or proxies.get("all")) or proxy_bypass(origin.authority):
        return False
    # A proxy on another machine cannot reach a server on this one, and has no business seeing its traffic.
    return not is_loopback(origin.host) or is_loopback(urlsplit(f"//{proxy.rpartition('://')[2]}").hostname or "")
