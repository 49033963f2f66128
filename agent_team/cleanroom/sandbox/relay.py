"""Copying bytes between two connections."""

import asyncio
from contextlib import suppress

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(2**16):
        writer.write(data)
        await writer.drain()


async def relay(near: Connection, far: Connection) -> None:
    """Copy both ways until the far side closes. If the near side stops sending first, it still gets the answer."""

    async def outward() -> None:
        try:
            await pump(near[0], far[1])
            far[1].write_eof()
        except (OSError, NotImplementedError):
            far[1].close()

    task = asyncio.create_task(outward())
    try:
        with suppress(OSError):
            await pump(far[0], near[1])
    finally:
        task.cancel()
        near[1].close()
        far[1].close()
