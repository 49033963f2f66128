"""The gateway, between a plain HTTP client and the scripted server."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest

from agent_team.gateway.meter import Meter
from agent_team.gateway.prices import Prices
from agent_team.gateway.server import Gateway
from agent_team.journal.journal import Journal, read_history
from agent_team.journal.ledger import BudgetScope
from agent_team.loop.control import Control
from agent_team.machine.clock import Clock
from agent_team.testing.server import Reply, scripted_server
from tests.support.project import MODEL

BODY = {"model": MODEL, "max_tokens": 400, "stream": True, "messages": [{"role": "user", "content": "Hello"}]}


@asynccontextmanager
async def gateway_to(folder, script, env=None):
    with scripted_server(script) as server, closing(Journal(folder)) as journal, Clock() as clock:
        meter = Meter(journal, Prices({}), Control(journal, clock))
        gateway = Gateway(
            meter, {"ANTHROPIC_BASE_URL": f"{server.url}/prefix/", "ANTHROPIC_API_KEY": "real"} | (env or {})
        )
        async with gateway.serving(), aiohttp.ClientSession() as client:
            with meter.token("1/a", (BudgetScope("", 10),), agent=False) as token:
                yield client, gateway.variables(token, {}), server


def post(client, variables, body=BODY, endpoint="v1/messages?beta=true", **headers):
    headers["x-api-key"] = variables["ANTHROPIC_API_KEY"]
    return client.post(f"{variables['ANTHROPIC_BASE_URL']}/{endpoint}", json=body, headers=headers)


def test_it_journals_first_streams_at_once_and_passes_headers_both_ways(tmp_path):
    first_part_arrived, open_at_the_server = threading.Event(), []

    def script(request):
        open_at_the_server.append(len(read_history(tmp_path).ledger.open))
        return Reply("Hi", headers={"request-id": "r1"}, midway=lambda: first_part_arrived.wait(60))

    async def scenario():
        async with (
            gateway_to(tmp_path, script) as (client, variables, server),
            post(client, variables, custom="kept") as answer,
        ):
            assert await answer.content.readline() == b"event: message_start\n"
            assert read_history(tmp_path).ledger.open
            first_part_arrived.set()
            assert b"message_stop" in await answer.read()
            return answer.headers, server.exchanges[0][0]

    headers, request = asyncio.run(scenario())
    assert (headers["request-id"], request.headers["custom"], request.headers["x-api-key"]) == (
        "r1",
        "kept",
        "real",
    )
    assert (request.path, open_at_the_server) == ("/prefix/v1/messages?beta=true", [1])
    assert read_history(tmp_path).ledger.spent() == pytest.approx(0.012)


def test_a_request_that_is_cut_off_is_booked_as_an_estimate_and_an_error_is_free(tmp_path):
    hung_up = threading.Event()
    replies = [Reply("Hi"), Reply("No", status=529), Reply("Hi", midway=lambda: hung_up.wait(60))]

    async def scenario():
        async with gateway_to(tmp_path, lambda request: replies.pop(0)) as (client, variables, _):
            for status in (200, 529):
                async with post(client, variables, BODY | {"stream": False}) as answer:
                    assert (answer.status, bool(await answer.json())) == (status, True)
            async with post(client, variables) as answer:
                answer.close()
            while read_history(tmp_path).ledger.open:
                await asyncio.sleep(0.01)
            hung_up.set()

    asyncio.run(scenario())
    ledger = read_history(tmp_path).ledger
    assert ledger.spent() - ledger.estimated_usd == pytest.approx(0.012)
    # The cut request is booked with the output that the time until its end allows, so that part varies.
    assert ledger.estimated_usd >= 0.012


def test_the_text_of_a_broken_stream_is_booked_by_the_apis_count_and_not_by_its_bytes(tmp_path):
    def cut():
        raise ConnectionError

    reply = Reply("word" * 10_000, usage={"input_tokens": 0, "output_tokens": 10_000}, midway=cut)

    async def scenario():
        async with (
            gateway_to(tmp_path, lambda request: reply) as (client, variables, _),
            post(client, variables, BODY | {"max_tokens": 64_000}) as answer,
        ):
            with pytest.raises(aiohttp.ClientPayloadError):
                await answer.read()

    asyncio.run(scenario())
    bill = 10_000 * 15e-6
    assert bill < read_history(tmp_path).ledger.estimated_usd < 1.3 * bill


@pytest.mark.parametrize("arrives", [True, False])
def test_an_unstreamed_reply_is_awaited_after_its_agent_has_hung_up(tmp_path, arrives):
    asked, hung_up = threading.Event(), threading.Event()

    def script(request):
        asked.set()
        hung_up.wait(60)
        return Reply("Hi")

    async def scenario():
        async with gateway_to(tmp_path, script) as (client, variables, _):
            asking = asyncio.ensure_future(
                post(client, variables, BODY | {"stream": False, "max_tokens": 9000})
            )
            await asyncio.to_thread(asked.wait, 60)
            asking.cancel()
            await asyncio.sleep(0.05)
            assert read_history(tmp_path).ledger.open
            if arrives:
                hung_up.set()
                while read_history(tmp_path).ledger.open:
                    await asyncio.sleep(0.01)
        hung_up.set()

    asyncio.run(scenario())
    ledger = read_history(tmp_path).ledger
    assert not ledger.open
    if arrives:
        assert (ledger.spent(), ledger.estimated_usd) == (pytest.approx(0.012), 0)
    else:  # the gateway closed first
        assert ledger.estimated_usd > 9000 * 15e-6


def test_it_refuses_strangers_unpriced_models_and_what_it_cannot_meter(tmp_path):
    async def scenario():
        async with gateway_to(tmp_path, lambda request: Reply("Hi")) as (client, variables, server):
            stranger = variables | {"ANTHROPIC_BASE_URL": variables["ANTHROPIC_BASE_URL"][:-1] + "x"}
            found = []
            for asking in (
                post(client, stranger),
                post(client, variables, BODY | {"model": "mystery"}),
                post(client, variables, endpoint="v1/messages/batches"),
                post(client, variables, endpoint="v1/messages/count_tokens"),
            ):
                async with asking as answer:
                    found.append(answer.status)
            return found, server.exchanges

    assert asyncio.run(scenario()) == ([403, 422, 404, 200], [])
    assert read_history(tmp_path).ledger.requests == 0


def test_it_honours_https_proxy(tmp_path):
    seen = []

    async def proxy(reader, writer):
        seen.append(await reader.readline())
        writer.write(b"HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def scenario():
        async with await asyncio.start_server(proxy, "127.0.0.1", 0) as listener:
            port = listener.sockets[0].getsockname()[1]
            env = {"HTTPS_PROXY": f"127.0.0.1:{port}", "ANTHROPIC_BASE_URL": f"https://localhost:{port}"}
            async with (
                gateway_to(tmp_path, None, env) as (client, variables, _),
                post(client, variables) as answer,
            ):
                return port, answer.status, json.dumps(await answer.json())

    port, status, text = asyncio.run(scenario())
    assert seen == [b"CONNECT localhost:%d HTTP/1.1\r\n" % port]
    assert (status, "could not reach the API" in text) == (502, True)
    assert read_history(tmp_path).ledger.spent() == 0


def test_an_outage_costs_one_input_however_often_agents_retry(tmp_path):
    async def hang_up(reader, writer):
        await reader.readline()
        writer.close()

    async def scenario():
        async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as listener:
            env = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"}
            async with gateway_to(tmp_path, None, env) as (client, variables, _):
                for _ in range(5):
                    async with post(client, variables) as answer:
                        assert answer.status == 502

    asyncio.run(scenario())
    ledger = read_history(tmp_path).ledger
    assert (ledger.requests, 0 < ledger.estimated_usd < 0.01) == (1, True)
