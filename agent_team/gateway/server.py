"""The loopback server that every model request passes on its way to the API."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from agent_team.gateway.billing import Billing
from agent_team.gateway.meter import GatewayToken, Meter, Refused
from agent_team.gateway.providers import Provider, anthropic
from agent_team.gateway.relay import HOP_BY_HOP, ExchangeTask, PaidExchange, error_response, relay_free
from agent_team.gateway.requests import FREE, METERED, read_request
from agent_team.gateway.upstream import Connection, Upstream
from agent_team.machine.network import proxy_for, tls_context

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_NOT_SENT = 422
"""The status of a request that the gateway holds back. On a 400, Claude Code would try an older model."""


class Gateway:
    """Gives each token an address, and passes on what the meter admits."""

    def __init__(
        self, meter: Meter, env: Mapping[str, str], *, web: bool = True, now: Callable[[], float] = time.time
    ) -> None:
        """Without `web`, it refuses requests that would have the API fetch something. `now` times the cache."""
        self.billing = Billing(meter, now)
        self._meter = meter
        self._web = web
        self._keys = {name: env[name] for name in _KEYS if env.get(name)}
        self._env = env
        self._tls = tls_context(env)
        self._upstreams: dict[str, Upstream] = {}
        self._exchanges: set[ExchangeTask] = set()
        self._route(anthropic(env))

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application(client_max_size=256 * 2**20)
        app.router.add_route("*", "/{token}/{rest:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.2)
        await runner.setup()
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=590)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            timeout=timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as self._client:
            renewing = asyncio.create_task(self.billing.renewals.keep_renewing())
            try:
                await web.TCPSite(runner, "127.0.0.1", 0).start()
                self._port = runner.addresses[0][1]
                yield
            finally:
                renewing.cancel()
                await runner.cleanup()
                for exchange in self._exchanges:
                    exchange.cancel()
                await asyncio.gather(*self._exchanges, return_exceptions=True)

    def variables(self, token: GatewayToken, env: Mapping[str, str]) -> dict[str, str]:
        """The variables that route a process's requests through the gateway, with stand-in keys that work only here."""
        return {name: _stand_in(name, token) for name in self._keys} | self.variables_for(
            anthropic(self._env), token, env
        )

    def variables_for(
        self, provider: Provider, token: GatewayToken, env: Mapping[str, str]
    ) -> dict[str, str]:
        """The variables that route a process's requests for one provider through the gateway."""
        direct = ",".join(filter(None, ["127.0.0.1", env.get("no_proxy") or env.get("NO_PROXY")]))
        url = f"http://127.0.0.1:{self._port}/{token.secret}{self._route(provider)}"
        found = {f"{provider.api.upper()}_BASE_URL": url, "NO_PROXY": direct, "no_proxy": direct}
        if provider.api == "openai":
            found["OPENAI_API_BASE"] = url
        if provider.key is not None:
            variable = "OPENAI_API_KEY" if provider.api == "openai" else "ANTHROPIC_AUTH_TOKEN"
            found[variable] = f"eat-{token.secret}"
        return found

    def _route(self, provider: Provider) -> str:
        """The suffix that selects this provider in a token's address. Registers the provider if it is new."""
        for route, upstream in self._upstreams.items():
            if upstream.provider == provider:
                return route
        route = f"-{len(self._upstreams)}" if self._upstreams else ""
        self._upstreams[route] = Upstream(provider, proxy_for(URL(provider.url), self._env))
        return route

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        secret, dash, route = request.match_info["token"].partition("-")
        token = self._meter.tokens.get(secret)
        upstream = self._upstreams.get(dash + route)
        if not token or not upstream:
            return error_response(403, "This gateway serves the agents of one EAT run only.")
        path, mark, query = request.raw_path.split("/", 2)[2].partition("?")
        headers = self._headers(request, upstream.provider, token)
        connection = Connection(self._client, upstream, headers, mark + query)
        endpoint = request.match_info["rest"].strip("/")
        body = await request.read()
        if request.method in ("GET", "HEAD") or endpoint in FREE:
            return await relay_free(connection, request.method, path, body)
        if endpoint not in METERED[upstream.provider.api]:
            return error_response(404, f"EAT cannot meter /{endpoint}, so it does not pass it on.")
        return await self._handle_paid(request, token, connection, endpoint, body)

    async def _handle_paid(
        self, request: web.Request, token: GatewayToken, connection: Connection, endpoint: str, body: bytes
    ) -> web.StreamResponse:
        upstream = connection.upstream
        try:
            asked = read_request(upstream.provider, endpoint, body)
            if not self._web and asked.reaches_web:
                return error_response(
                    400, "This is a clean room: web tools, remote tools and URL sources are off."
                )
            if upstream.suspect and (broken := await connection.why_unreachable()):
                token.fault = upstream.connection_fault(broken)
                return error_response(502, f"EAT could not reach the API: {token.fault.detail}")
            admitted = await self.billing.admit(token, asked, connection)
        except Refused as refused:
            token.fault = refused.fault
            return error_response(_NOT_SENT, f"EAT refused this request: {refused.fault.detail}")
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
            return error_response(400, f"EAT cannot meter this request: {error}")
        return await PaidExchange(self._meter, self.billing, admitted).relay(request, self._exchanges)

    def _headers(self, request: web.Request, provider: Provider, token: GatewayToken) -> CIMultiDict[str]:
        headers = CIMultiDict({"Accept-Encoding": "identity"})
        for header, value in request.headers.items():
            if header.lower() in ("x-api-key", "authorization"):
                if provider.key is not None:  # don't show this provider a login meant for another
                    continue
                for name, key in self._keys.items() if provider.api == "anthropic" else ():
                    value = value.replace(_stand_in(name, token), key.strip())
            if header.lower() not in HOP_BY_HOP:
                headers.add(header, value)
        if provider.key:
            headers["Authorization"] = f"Bearer {provider.key}"
            if provider.api == "anthropic":  # compatible servers read either of the two headers
                headers["x-api-key"] = provider.key
        return headers


def _stand_in(name: str, token: GatewayToken) -> str:
    return f"eat-{_KEYS.index(name)}-{token.secret}"
