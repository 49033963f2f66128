"""One request and its stream of answers, as JSON lines over a unix socket."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from agent_team.errors import EatError

Message = dict[str, Any]
Handler = Callable[[Message, Callable[[Message], None]], Awaitable[None]]


@asynccontextmanager
async def serving(path: Path, handler: Handler, longest: int = 2**20) -> AsyncIterator[None]:
    """Answer requests at `path`. A handler is cancelled when its client goes away."""
    running: set[asyncio.Task[None]] = set()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def send(message: Message) -> None:
            if not writer.is_closing():
                writer.write(json.dumps(message).encode() + b"\n")

        task = asyncio.current_task()
        assert task
        hangup: asyncio.Task[None] | None = None

        async def cancel_on_hangup() -> None:
            with suppress(OSError):
                await reader.read(1)
            task.cancel()

        try:
            request = json.loads(await reader.readline())
            hangup = asyncio.create_task(cancel_on_hangup())
            await handler(request, send)
        except EatError as error:
            send({"error": str(error), "code": error.exit_code})
        except (ValueError, KeyError, TypeError, OSError) as error:
            send({"error": f"The harness could not answer: {error!r}", "code": 1})
        finally:
            if hangup:
                hangup.cancel()
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(answer(reader, writer))
        running.add(task)
        task.add_done_callback(running.discard)

    path.unlink(missing_ok=True)
    server = await asyncio.start_unix_server(accept, path, limit=longest)
    try:
        yield
    finally:
        server.close()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        path.unlink(missing_ok=True)
