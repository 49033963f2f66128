"""The allowlist proxy, between raw clients and servers on loopback."""

import asyncio
import http.client
import json
from contextlib import asynccontextmanager, closing

import pytest

from agent_team.cleanroom.sandbox.proxy import AllowlistProxy
from agent_team.cleanroom.sandbox.spec import allowed_hosts
from agent_team.errors import UsageError


@asynccontextmanager
async def listening(handler):
    server = await asyncio.start_server(handler, "127.0.0.1", 0, backlog=256)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


async def send(port, text):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(text.encode())
    return reader, writer


def logged(file):
    return [
        (line["method"], line["port"], line["allowed"])
        for line in map(json.loads, file.read_text().splitlines())
    ]


def test_only_the_exact_host_and_port_pass_and_every_request_is_logged(tmp_path):
    received = []

    async def upstream(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        received.append(head + await reader.readuntil(b"0\r\n\r\n" if b"chunked" in head else b"body"))
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok")
        writer.close()

    async def scenario():
        async with listening(upstream) as good, listening(upstream) as other:
            async with listening(AllowlistProxy([f"127.0.0.1:{good}"], tmp_path / "log", {}).handle) as proxy:
                answers = []
                for text in (
                    f"POST http://127.0.0.1:{good}/a?b HTTP/1.1\r\nHost: elsewhere\r\nContent-Length: 4\r\n\r\nbody",
                    f"POST http://127.0.0.1:{good}/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
                    f"GET http://127.0.0.1:{other}/ HTTP/1.1\r\nHost: 127.0.0.1:{good}\r\n\r\n",
                    f"CONNECT 127.0.0.1:{other} HTTP/1.1\r\n\r\n",
                    f"CONNECT localhost:{good} HTTP/1.1\r\n\r\n",
                    f"GET http://127.0.0.1:{good}@127.0.0.1:{other}/ HTTP/1.1\r\n\r\n",
                    f"GET http://127.0.0.1:{good}/ HTTP/1.1\n\nGET /second HTTP/1.1\r\n\r\n",
                    "nonsense\r\n\r\n",
                ):
                    reader, writer = await send(proxy, text)
                    answers.append(await reader.read())
                    writer.close()
                return good, other, answers

    good, other, answers = asyncio.run(scenario())
    assert [answer.split()[1] for answer in answers] == [b"200"] * 2 + [b"403"] * 6
    assert b"Connection: close" in answers[0]
    assert received[0].startswith(b"POST /a?b HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n" % good)
    assert (len(received), b"elsewhere" in received[0], received[1][-12:]) == (
        2,
        False,
        b"2\r\nhi\r\n0\r\n\r\n",
    )
    assert logged(tmp_path / "log") == [
        *[("POST", good, True)] * 2,
        *[("GET", other, False), ("CONNECT", other, False), ("CONNECT", good, False), ("GET", other, False)],
        *[("GET", 0, False), ("nonsense", 0, False)],
    ]


@pytest.mark.parametrize("chained", [False, True], ids=["direct", "through the machine's own proxy"])
def test_it_holds_fifty_streams_open_at_once(tmp_path, chained):
    async def echo(reader, writer):
        while line := await reader.readline():
            writer.write(line)
        writer.close()

    async def scenario():
        async with listening(echo) as port:
            hosts = [f"127.0.0.1:{port}"]
            async with listening(AllowlistProxy(hosts, tmp_path / "outer", {}).handle) as outer:
                env = {"HTTPS_PROXY": f"http://127.0.0.1:{outer}"} if chained else {}
                async with listening(AllowlistProxy(hosts, tmp_path / "log", env).handle) as proxy:
                    tunnels = [await send(proxy, f"CONNECT {hosts[0]} HTTP/1.1\r\n\r\n") for _ in range(50)]
                    for reader, _ in tunnels:
                        assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
                    for turn in range(5):
                        for number, (_, writer) in enumerate(tunnels):
                            writer.write(b"%d %d\n" % (turn, number))
                        assert [await r.readline() for r, _ in tunnels] == [
                            b"%d %d\n" % (turn, n) for n in range(50)
                        ]
                    for reader, writer in tunnels:
                        writer.write_eof()
                        assert await reader.read() == b""
                        writer.close()

    asyncio.run(scenario())
    assert (len(logged(tmp_path / "log")), (tmp_path / "outer").exists()) == (50, chained)


@pytest.mark.parametrize(
    ("env", "hosts"),
    [
        ({"ANTHROPIC_API_KEY": "k"}, ["api.anthropic.com:443"]),
        ({}, ["api.anthropic.com:443", "platform.claude.com:443", "claude.ai:443"]),
        ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:8080/v"}, ["127.0.0.1:8080"]),
        (
            {"ANTHROPIC_BASE_URL": "https://One.invalid", "EAT_ALLOWED_HOSTS": "a.invalid, b.invalid:8443"},
            ["one.invalid:443", "a.invalid:443", "b.invalid:8443"],
        ),
    ],
)
def test_the_allowed_hosts_follow_the_login_and_the_variables(env, hosts):
    assert list(allowed_hosts(env)) == hosts


def test_a_wildcard_is_refused():
    with pytest.raises(UsageError, match="not one exact host"):
        allowed_hosts({"EAT_ALLOWED_HOSTS": "*.invalid"})


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_is_still_sending_hears_why_it_was_refused(tmp_path, chunked):
    def post(proxy):
        with closing(http.client.HTTPConnection("127.0.0.1", proxy)) as connection:
            body = bytes(32 * 2**20)
            connection.request("POST", f"http://127.0.0.1:{proxy}/", body=iter([body]) if chunked else body)
            return connection.getresponse().status

    async def scenario():
        async with listening(AllowlistProxy([], tmp_path / "log", {}).handle) as proxy:
            return await asyncio.to_thread(post, proxy)

    assert asyncio.run(scenario()) == 403
