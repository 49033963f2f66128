"""The loopback server that every model request passes on its way to the API."""

import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from agent_team.agents.faults import Fault, api_fault
from agent_team.agents.metering import Meter, Refused, Ticket
from agent_team.agents.prices import Usage
from agent_team.agents.replies import ReplyReader, error_text
from agent_team.errors import UsageError
from agent_team.machine.network import proxy_for, tls_context

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_HOP_BY_HOP = frozenset(
    {"host", "connection", "keep-alive", "transfer-encoding", "content-length", "content-encoding"}
    | {"accept-encoding", "te", "trailer", "upgrade", "proxy-authorization", "proxy-connection"}
)
_LONG_ANSWER = 8192  # tokens; for the reservation of a request that comes before any has a price
_BROKEN = (aiohttp.ClientError, ConnectionError, TimeoutError)
_UNSENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Gateway:
    def __init__(self, meter: Meter, env: Mapping[str, str], *, web: bool = True) -> None:
        """Without `web`, it refuses requests that would have the API fetch something."""
        self._meter, self._web = meter, web
        self._keys = {name: env[name] for name in _KEYS if env.get(name)}
        self._upstream = (env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com").strip().rstrip("/")
        if not self._upstream.startswith(("http://", "https://")):
            raise UsageError(f"ANTHROPIC_BASE_URL is {self._upstream!r}; it must begin with https://.")
        self._proxy = proxy_for(URL(self._upstream), env)
        self._tls = tls_context(env)
        self._ever_answered = self._suspect = False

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
            try:
                await web.TCPSite(runner, "127.0.0.1", 0).start()
                self._port = runner.addresses[0][1]
                yield
            finally:
                await runner.cleanup()

    def variables(self, ticket: Ticket, env: Mapping[str, str]) -> dict[str, str]:
        """What sends a process's requests here. It gets stand-in keys, which are worthless elsewhere."""
        direct = ",".join(filter(None, ["127.0.0.1", env.get("no_proxy") or env.get("NO_PROXY")]))
        return {name: _stand_in(name, ticket) for name in self._keys} | {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self._port}/{ticket.token}",
            "NO_PROXY": direct,
            "no_proxy": direct,
        }

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        ticket = self._meter.tickets.get(request.match_info["token"])
        if not ticket:
            return _refusal(403, "This gateway serves the agents of one EAT run only.")
        endpoint = request.match_info["rest"].strip("/")
        body = await request.read()
        if request.method in ("GET", "HEAD") or endpoint == "v1/messages/count_tokens":
            return await self._forward(request, ticket, body, None)
        if endpoint != "v1/messages":
            return _refusal(404, f"EAT cannot meter /{endpoint}, so it does not pass it on.")
        try:
            asked = json.loads(body)
            model, most = str(asked["model"]), abs(int(asked.get("max_tokens") or 0))
        except (ValueError, KeyError, TypeError):
            return _refusal(400, "The request is not JSON with a model.")
        if not self._web and _reaches_web(asked):
            return _refusal(400, "This is a clean room: web tools, remote tools and URL sources are off.")
        if self._suspect and (error := await self._unreachable()):
            ticket.fault = self._connection_fault(error)
            return _refusal(502, f"EAT could not reach the API: {ticket.fault.detail}")
        try:
            guess = Usage(cache_write=len(body) // 3, output=min(most, _LONG_ANSWER))
            number = await self._meter.open(ticket, model, guess)
        except Refused as refused:
            ticket.fault = refused.fault
            return _refusal(400, f"EAT refused this request: {refused.fault.detail}")
        return await self._forward(request, ticket, body, number)

    async def _unreachable(self) -> Exception | None:
        """A free request. In an outage each paid one would be cut off too, and booked at its reservation."""
        try:
            timeout = aiohttp.ClientTimeout(total=20)
            async with self._client.get(
                f"{self._upstream}/v1/models", proxy=self._proxy, timeout=timeout, allow_redirects=False
            ):
                self._suspect = False
        except _BROKEN as error:
            return error
        return None

    def _connection_fault(self, error: Exception) -> Fault:
        cause = str(error) or type(error).__name__
        # Once the way has worked, a bad certificate is more likely a hotel's login page than a wrong setting.
        if not self._ever_answered and isinstance(
            error, aiohttp.ClientSSLError | aiohttp.ClientHttpProxyError
        ):
            fix = "Check ANTHROPIC_BASE_URL, HTTPS_PROXY and NODE_EXTRA_CA_CERTS, then run `eat resume`."
            if getattr(error, "status", 0) < 500:
                return Fault("fatal", f"The API can't be reached ({cause}). {fix}")
        return api_fault(None, cause)

    async def _forward(
        self, request: web.Request, ticket: Ticket, body: bytes, number: int | None
    ) -> web.StreamResponse:
        """Relay one exchange. `number` is its id in the ledger; None if it is free."""
        reader = ReplyReader(streaming=False)
        response: web.StreamResponse | None = None
        metered, began = number is not None, time.monotonic()

        def book(*, free: bool = False) -> None:
            nonlocal number
            if number is not None:
                complete = free or reader.complete or reader.uncharged
                self._meter.close(ticket, number, reader.usage, complete=complete, answered_by=reader.model)
                number = None

        try:
            async with self._client.request(
                request.method,
                URL(f"{self._upstream}/{request.raw_path.split('/', 2)[2]}", encoded=True),
                data=body or None,
                headers=self._headers(request, ticket),
                proxy=self._proxy,
                allow_redirects=False,
            ) as answer:
                headers = CIMultiDict(
                    (k, v) for k, v in answer.headers.items() if k.lower() not in _HOP_BY_HOP
                )
                self._ever_answered = True
                if answer.status >= 300:
                    book(free=True)
                    text = await answer.read()
                    if metered:
                        ticket.fault = api_fault(answer.status, error_text(text), answer.headers)
                    return web.Response(status=answer.status, headers=headers, body=text)
                reader = ReplyReader(streaming=answer.content_type == "text/event-stream")
                response = web.StreamResponse(status=answer.status, headers=headers)
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    reader.feed(chunk)
                    if reader.complete:  # booked before the agent can act on it
                        book()
                    await response.write(chunk)
                reader.end()
                book()
                if metered:
                    cut = None if reader.complete else api_fault(None, reader.error or "the reply broke off")
                    ticket.fault = cut
                await response.write_eof()
                return response
        except _BROKEN as error:
            book(free=isinstance(error, _UNSENT))
            cause = str(error) or type(error).__name__
            if metered and not reader.complete:
                ticket.fault, self._suspect = self._connection_fault(error), True
                if ticket.on_loss:
                    ticket.on_loss(time.monotonic() - began)
            if response is None:
                return _refusal(502, f"EAT could not reach the API: {cause}")
            with suppress(AttributeError):  # the client must see a broken stream, not a short one
                request.transport.abort()  # type: ignore[union-attr]
            return response
        finally:
            self._suspect |= number is not None and not reader.began  # the client gave up on a silent API
            book()

    def _headers(self, request: web.Request, ticket: Ticket) -> CIMultiDict[str]:
        headers = CIMultiDict({"Accept-Encoding": "identity"})
        for header, value in request.headers.items():
            if header.lower() in ("x-api-key", "authorization"):
                for name, key in self._keys.items():
                    value = value.replace(_stand_in(name, ticket), key.strip())
            if header.lower() not in _HOP_BY_HOP:
                headers.add(header, value)
        return headers


def _reaches_web(part: object) -> bool:
    if isinstance(part, list):
        return any(map(_reaches_web, part))
    if not isinstance(part, dict):
        return False
    kind = str(part.get("type"))
    remote = kind == "url" or kind.startswith(("web_search_2", "web_fetch_2", "code_execution_2"))
    return remote or any(
        _reaches_web(part.get(key)) for key in ("tools", "mcp_servers", "messages", "content", "source")
    )


def _stand_in(name: str, ticket: Ticket) -> str:
    return f"eat-{_KEYS.index(name)}-{ticket.token}"


def _refusal(status: int, message: str) -> web.Response:
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return web.json_response({"type": "error", "error": {"type": kind, "message": message}}, status=status)
