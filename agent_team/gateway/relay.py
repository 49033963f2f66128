"""Passing an answer from the API to the agent as it arrives, and noting what went wrong with it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from agent_team.gateway.billing import AdmittedRequest, Billing
from agent_team.gateway.faults import Fault, api_fault, fallback_warning
from agent_team.gateway.meter import Meter
from agent_team.gateway.replies import READERS
from agent_team.gateway.upstream import BROKEN, UNSENT, Connection

HOP_BY_HOP = frozenset(
    {"host", "connection", "keep-alive", "transfer-encoding", "content-length", "content-encoding"}
    | {"accept-encoding", "te", "trailer", "upgrade", "proxy-authorization", "proxy-connection"}
)

ExchangeTask = asyncio.Task[web.StreamResponse]


def error_response(status: int, message: str) -> web.Response:
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return web.json_response({"type": "error", "error": {"type": kind, "message": message}}, status=status)


async def relay_free(connection: Connection, method: str, path: str, body: bytes) -> web.Response:
    try:
        async with await connection.send(method, path, body) as answer:
            connection.upstream.ever_answered = True
            return web.Response(status=answer.status, headers=_passed_on(answer), body=await answer.read())
    except BROKEN as error:
        return _unreachable(error)


class PaidExchange:
    """One admitted request. However it ends, it is booked before the agent can act on its answer."""

    def __init__(self, meter: Meter, billing: Billing, admitted: AdmittedRequest) -> None:
        self._meter = meter
        self._billing = billing
        self._admitted = admitted
        self._token = admitted.token
        self._upstream = admitted.connection.upstream
        self._reader = READERS[self._upstream.provider.api](streaming=False)
        self._response: web.StreamResponse | None = None
        self._abandoned = False

    async def relay(self, incoming: web.Request, running: set[ExchangeTask]) -> web.StreamResponse:
        """Send the request and pass its answer on. An exchange that may outlive this call is kept in `running`."""
        if self._admitted.request.streams:
            return await self._exchange(incoming)
        # An unstreamed reply is finished and billed even if the agent hangs up. Waiting for it gives its exact cost.
        exchange = asyncio.create_task(self._exchange(incoming))
        running.add(exchange)
        exchange.add_done_callback(running.discard)
        try:
            return await asyncio.shield(exchange)
        except asyncio.CancelledError:
            self._abandoned = True
            self._upstream.suspect = True  # the agent gave up on a silent API
            raise

    async def _exchange(self, incoming: web.Request) -> web.StreamResponse:
        request = self._admitted.request
        began = time.monotonic()
        try:
            async with await self._admitted.connection.send("POST", request.endpoint, request.body) as answer:
                self._upstream.ever_answered = True
                if answer.status >= 300:
                    return await self._relay_error(answer)
                return await self._relay_reply(incoming, answer)
        except (asyncio.CancelledError, _AgentHungUp) as ending:
            self._upstream.suspect |= not self._reader.began  # the agent gave up on a silent API
            self._billing.book(self._admitted, self._reader, hung_up=True)
            if isinstance(ending, _AgentHungUp) and self._response is not None:
                return self._response
            raise
        except BROKEN as error:
            await self._billing.count_broken_text(self._admitted, self._reader)
            return self._broke(incoming, error, time.monotonic() - began)
        finally:
            self._billing.book(self._admitted, self._reader)

    async def _relay_error(self, answer: aiohttp.ClientResponse) -> web.Response:
        self._billing.book_free(self._admitted)
        body = await answer.read()
        self._note(self._upstream.status_fault(answer.status, body, answer.headers))
        return web.Response(status=answer.status, headers=_passed_on(answer), body=body)

    async def _relay_reply(self, incoming: web.Request, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        # ChatGPT's streams may come with no content type.
        stated = answer.headers.get("Content-Type") or incoming.headers.get("Accept", "")
        self._reader = reader = type(self._reader)(streaming=stated.startswith("text/event-stream"))
        if not self._admitted.request.streams:
            body = await answer.read()
            reader.feed(body)
            reader.end()
            await self._settle()
            return web.Response(status=answer.status, headers=_passed_on(answer), body=body)
        self._response = response = web.StreamResponse(status=answer.status, headers=_passed_on(answer))
        with _to_agent():
            await response.prepare(incoming)
        async for chunk in answer.content.iter_any():
            reader.feed(chunk)
            if reader.complete or reader.error:
                await self._settle()
            with _to_agent():
                await response.write(chunk)
        reader.end()
        await self._settle()
        with _to_agent():
            await response.write_eof()
        return response

    async def _settle(self) -> None:
        reader = self._reader
        await self._billing.count_broken_text(self._admitted, reader)
        self._billing.book(self._admitted, reader)
        if reader.error:
            self._note(
                api_fault(reader.error_status, reader.error, login_fix=self._upstream.provider.login_fix)
            )
        else:
            self._note(reader.refusal if reader.complete else api_fault(None, "the reply broke off"))

    def _note(self, fault: Fault | None) -> None:
        if self._abandoned:  # the token's state belongs to the agent's later requests
            return
        token = self._token
        model = self._admitted.request.model
        if fault and fault.kind == "refusal":
            self._meter.saw_refusal(token, fault)
        # After an error, an agent program may send the same request to another model.
        if not fault and token.fault and token.rejected_model not in (None, model):
            self._meter.journal.warn(fallback_warning(str(token.rejected_model), model, token.fault.detail))
        token.rejected_model = model if fault and fault.kind in ("crash", "fatal") else None
        token.fault = fault

    def _broke(self, incoming: web.Request, error: Exception, seconds: float) -> web.StreamResponse:
        if isinstance(error, UNSENT):
            self._billing.book_free(self._admitted)
        if not self._reader.complete and not self._reader.error and not self._abandoned:
            self._token.fault = self._upstream.connection_fault(error)
            self._upstream.suspect = True
            if self._token.on_loss:
                self._token.on_loss(seconds)
        if self._response is None:
            return _unreachable(error)
        if incoming.transport:  # the agent must see a broken stream, not a short one
            incoming.transport.abort()
        return self._response


class _AgentHungUp(Exception):
    """The connection to the agent broke. A plain ConnectionError would not say which side did."""


@contextmanager
def _to_agent() -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        raise _AgentHungUp from None


def _passed_on(answer: aiohttp.ClientResponse) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value) for name, value in answer.headers.items() if name.lower() not in HOP_BY_HOP
    )


def _unreachable(error: Exception) -> web.Response:
    return error_response(502, f"EAT could not reach the API: {str(error) or type(error).__name__}")
