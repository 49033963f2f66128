"""Moving bytes between pipes, sockets, files and the callbacks that cross the wire."""

import asyncio
import socket
import tempfile
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from agent_team.machine.archive import unpack
from agent_team.machine.files import remove

CHUNK = 2**20
Read = Callable[[], Awaitable[bytes]]
Write = Callable[[bytes], Awaitable[None]]
T = TypeVar("T")


async def open_pipes(source: int, sink: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """One stream over two descriptors, which it takes over. They may be pipes, or both the same socket."""
    ours, theirs = socket.socketpair()

    def receive(into: socket.socket) -> None:
        with into, open(source, "rb", buffering=0) as file:
            with suppress(OSError):
                while data := file.read(CHUNK):
                    with suppress(OSError):  # read on, so that the writer never meets a broken pipe
                        into.sendall(data)
            with suppress(OSError):
                into.shutdown(socket.SHUT_WR)

    def send() -> None:
        with theirs, suppress(OSError), open(sink, "wb") as file:
            while data := theirs.recv(CHUNK):
                file.write(data)
                file.flush()

    threading.Thread(target=receive, args=(theirs.dup(),), daemon=True).start()
    threading.Thread(target=send, daemon=True).start()
    return await asyncio.open_connection(sock=ours, limit=CHUNK)


async def send_file(file: IO[bytes], write: Write) -> None:
    file.seek(0)
    while chunk := file.read(CHUNK):
        await write(chunk)


def writing_to(file: IO[bytes]) -> Write:
    async def write(chunk: bytes) -> None:
        file.write(chunk)
        file.flush()

    return write


async def send_made(make: Callable[[IO[bytes]], T], write: Write, folder: Path) -> T:
    """Let `make` fill a temporary file in `folder`, in a thread, and send that file. Returns what `make` does."""
    with tempfile.TemporaryFile(dir=folder) as file:
        result = await asyncio.to_thread(make, file)
        await send_file(file, write)
    return result


async def receive_folder(fetch: Callable[[Write], Awaitable[None]], folder: Path) -> None:
    """Replace `folder` with the archive that `fetch` sends."""
    remove(folder)
    folder.mkdir()
    with tempfile.TemporaryFile(dir=folder.parent) as archive:
        await fetch(writing_to(archive))
        archive.seek(0)
        await asyncio.to_thread(unpack, archive, folder)


def as_callbacks(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[Read, Write]:
    async def write(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    return partial(reader.read, CHUNK), write


async def pump(read: Read, write: Write) -> None:
    while data := await read():
        await write(data)
