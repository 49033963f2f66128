"""An HTTP proxy that passes a few exact hosts and ports, and logs every request before it acts on it."""

import asyncio
import base64
import json
import os
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from yarl import URL

from agent_team.cleanroom.sandbox.relay import pump, relay
from agent_team.cleanroom.sandbox.spec import endpoint
from agent_team.errors import UsageError
from agent_team.machine.network import proxy_for

_END_OF_HEAD = b"\r\n\r\n"
_HEAD_SECONDS = 60
_REFUSED_BODY_SECONDS = 5
_OWN_HEADERS = (
    b"host",
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
    b"upgrade",
)
_BROKEN = (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter


class AllowlistProxy:
    """Logs each request, and passes only those for the allowed hosts."""

    def __init__(self, hosts: Collection[str], log: Path, env: Mapping[str, str], opening: str = "") -> None:
        """`env` may name a further proxy through which this machine reaches the outside."""
        self._hosts = hosts
        self._log = log
        self._env = env
        self._opening = opening

    async def handle(self, reader: Reader, writer: Writer) -> None:
        try:
            with suppress(*_BROKEN):
                await self._serve(reader, writer)
        finally:
            writer.close()

    async def _serve(self, reader: Reader, writer: Writer) -> None:
        try:
            head = await asyncio.wait_for(reader.readuntil(_END_OF_HEAD), _HEAD_SECONDS)
        except asyncio.IncompleteReadError as error:
            if not (head := error.partial):
                return
        except (asyncio.LimitOverrunError, TimeoutError):
            head = b""
        first, *headers = head.removesuffix(_END_OF_HEAD).split(b"\r\n")
        method, target, *_ = [*first.decode("latin-1").split(" "), ""]
        tunnel = method == "CONNECT"
        where = ""
        # A lone CR or LF could hide a second request from the log.
        if head.endswith(_END_OF_HEAD) and not any(
            b"\n" in line or b"\r" in line for line in (first, *headers)
        ):
            with suppress(UsageError):
                where = endpoint(target, "") if tunnel or target.startswith("http://") else ""
        host, _, port = where.rpartition(":")
        allowed = where in self._hosts
        self._record(method[:20], host, int(port or 0), target[:500], allowed)
        if not allowed:
            await _skip_body(headers, reader)
            writer.write(_answer(403, f"The clean room does not allow {where or 'this request'}."))
            return
        url = URL.build(scheme="https" if tunnel else "http", host=host, port=int(port))
        try:
            far = await asyncio.wait_for(self._connect(url), 30)
        except _BROKEN as error:
            await _skip_body(headers, reader)
            writer.write(_answer(502, f"The clean room's proxy could not reach {where}: {error}"))
            return
        if tunnel:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await relay((reader, writer), far)
            return
        parts = urlsplit(target)
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        onward = proxy_for(url, self._env)
        line = f"{method} {str(url) + path if onward else path} HTTP/1.1\r\nHost: {url.host_port_subcomponent}\r\n"
        await _exchange(line.encode("latin-1") + _credentials(onward), headers, (reader, writer), far)

    async def _connect(self, url: URL) -> tuple[Reader, Writer]:
        if not (onward := proxy_for(url, self._env)):
            return await asyncio.open_connection(url.host, url.port)
        through = URL(onward)
        reader, writer = await asyncio.open_connection(
            through.host, through.port, ssl=through.scheme == "https"
        )
        if url.scheme == "https":
            where = url.authority.encode()
            writer.write(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (where, where, _credentials(onward)))
            status = (await reader.readuntil(_END_OF_HEAD)).partition(b"\r\n")[0]
            if status.split()[1:2] != [b"200"]:
                writer.close()
                raise OSError(f"this machine's own proxy answered {status.decode('latin-1')}")
        return reader, writer

    def _record(self, method: str, host: str, port: int, target: str, allowed: bool) -> None:
        """If this fails, so does the request: nothing leaves unlogged."""
        line = {
            "at": time.time(),
            "method": method,
            "host": host,
            "port": port,
            "target": target,
            "allowed": allowed,
            "opening": self._opening,
        }
        with self._log.open("ab", buffering=0) as file:
            file.write(json.dumps(line).encode() + b"\n")
            os.fsync(file.fileno())


async def _exchange(
    opening: bytes, headers: list[bytes], near: tuple[Reader, Writer], far: tuple[Reader, Writer]
) -> None:
    """One plain request and its answer. The connection then closes, so that the next one is logged too."""

    async def ask() -> None:
        with suppress(*_BROKEN):
            far[1].write(opening + _closing(headers))
            async for data in _body(headers, near[0]):
                far[1].write(data)
                await far[1].drain()
            await near[0].read(1)  # the client hangs up, or sends a request that it must send anew

    async def answer() -> None:
        with suppress(*_BROKEN):
            while (head := await far[0].readuntil(_END_OF_HEAD)).startswith(b"HTTP/1.1 1"):
                near[1].write(head)
            status, *fields = head.removesuffix(_END_OF_HEAD).split(b"\r\n")
            near[1].write(status + b"\r\n" + _closing(fields))
            await pump(far[0], near[1])

    tasks = [asyncio.create_task(ask()), asyncio.create_task(answer())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        far[1].close()


async def _skip_body(headers: list[bytes], reader: Reader) -> None:
    """A client that is still sending when the connection closes sees a reset, and not the reason."""
    with suppress(*_BROKEN):
        async with asyncio.timeout(_REFUSED_BODY_SECONDS):
            async for _ in _body(headers, reader):
                continue


def _fields(headers: list[bytes]) -> dict[bytes, bytes]:
    return {name.strip().lower(): value for name, _, value in (line.partition(b":") for line in headers)}


async def _body(headers: list[bytes], reader: Reader) -> AsyncIterator[bytes]:
    """One request's body in pieces, as it is to be sent on."""
    fields = _fields(headers)
    if b"chunked" not in fields.get(b"transfer-encoding", b"").lower():
        async for data in _pieces(reader, int(fields.get(b"content-length", 0))):
            yield data
        return
    while size := int((await reader.readline()).partition(b";")[0], 16):
        yield b"%x\r\n" % size
        async for data in _pieces(reader, size + 2):
            yield data
    while (await reader.readline()).strip():
        continue
    yield b"0\r\n\r\n"


async def _pieces(reader: Reader, count: int) -> AsyncIterator[bytes]:
    while count > 0:
        data = await reader.readexactly(min(count, 2**16))
        count -= len(data)
        yield data


def _closing(headers: list[bytes]) -> bytes:
    kept = [line for line in headers if line.partition(b":")[0].strip().lower() not in _OWN_HEADERS]
    return b"\r\n".join([*kept, b"Connection: close"]) + _END_OF_HEAD


def _credentials(proxy: str | None) -> bytes:
    if not proxy or not (url := URL(proxy)).user:
        return b""
    return b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(
        f"{url.user}:{url.password or ''}".encode()
    )


def _answer(status: int, text: str) -> bytes:
    body = text.encode(errors="replace") + b"\n"
    return b"HTTP/1.1 %d Refused\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (
        status,
        len(body),
        body,
    )
