"""One provider's API, as the gateway calls it."""

import asyncio
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from yarl import URL

from agent_team.gateway.faults import Fault, api_fault
from agent_team.gateway.providers import Provider
from agent_team.gateway.replies import error_text, reset_time
from agent_team.gateway.requests import ApiRequest

BROKEN = (aiohttp.ClientError, ConnectionError, TimeoutError)
UNSENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_QUICK = aiohttp.ClientTimeout(total=20)


@dataclass
class Upstream:
    """A provider, and what this launch has learnt of it."""

    provider: Provider
    proxy: str | None
    ever_answered: bool = False
    suspect: bool = False
    """Whether its latest paid request was cut off."""
    counts_tokens: bool = True
    renews_cache: bool = True
    usual_speed: str = "standard"

    def connection_fault(self, error: Exception) -> Fault:
        cause = str(error) or type(error).__name__
        is_setting = isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientHttpProxyError)
        # If the API has answered before, a bad certificate is more likely a captive portal than a wrong setting.
        if is_setting and not self.ever_answered and getattr(error, "status", 0) < 500:
            fix = f"Check {self.provider.url_setting}, HTTPS_PROXY and NODE_EXTRA_CA_CERTS, then run `eat resume`."
            return Fault("fatal", f"The API can't be reached ({cause}). {fix}")
        return api_fault(None, cause)

    def status_fault(self, status: int, body: bytes, headers: Mapping[str, str]) -> Fault:
        if reset := reset_time(body):
            headers = {"retry-after": str(reset - time.time())}
        return api_fault(status, error_text(body), headers, login_fix=self.provider.login_fix)


@dataclass(frozen=True)
class Connection:
    """Sends requests to an upstream, with one caller's headers."""

    client: aiohttp.ClientSession
    upstream: Upstream
    headers: Mapping[str, str]
    query: str

    async def send(self, method: str, path: str, body: bytes) -> aiohttp.ClientResponse:
        return await self.client.request(
            method,
            URL(f"{self.upstream.provider.url}/{path}{self.query}", encoded=True),
            data=body or None,
            headers=self.headers,
            proxy=self.upstream.proxy,
            allow_redirects=False,
        )

    async def why_unreachable(self) -> Exception | None:
        """Probe the API with a free request. In an outage, each paid one would break and still have to be booked."""
        upstream = self.upstream
        models = "v1/models" if upstream.provider.api == "anthropic" else "models"
        url = f"{upstream.provider.url}/{models}"
        try:
            async with self.client.get(url, proxy=upstream.proxy, timeout=_QUICK, allow_redirects=False):
                upstream.suspect = False
        except BROKEN as error:
            return error
        return None

    async def count_tokens(self, request: ApiRequest) -> int | None:
        """The API's own count of a request's input, which is free; None if it gives none."""
        counting = request.for_counting()
        if not counting or not self.upstream.counts_tokens:
            return None
        with suppress(*BROKEN, ValueError, KeyError, TypeError):
            async with asyncio.timeout(_QUICK.total), await self.send("POST", *counting) as answer:
                self.upstream.counts_tokens = answer.status not in (404, 405, 501)
                return int(json.loads(await answer.read())["input_tokens"]) if answer.status == 200 else None
        return None
