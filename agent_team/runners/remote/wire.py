"""Calls in both directions over one byte stream, between two processes of the same release of EAT.

Each message is one line of base64, since Slurm passes a job's output on line by line. An empty line is a
heartbeat.
"""

import asyncio
import base64
import inspect
import io
import itertools
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agent_team.errors import EatError
from agent_team.machine.git.repo import GitError
from agent_team.runners.remote.streams import CHUNK
from agent_team.units import show_duration

_BEATS = 10  # heartbeats in each timeout
# What a node may send. Unpickling anything else would let it run code on the machine that has the user's keys.
_FROM_NODES = (
    "agent_team.errors",
    "agent_team.runners.protocol",
    "agent_team.runners.remote.nodes",
    __name__,
)


class Broken(Exception):
    """The connection has ended, or could not be made."""


class Fault(Broken):
    """The connection works, but the other machine could not do what was asked, as with a full disk."""


@dataclass(frozen=True)
class _Callback:
    number: int
    awaited: bool


class Peer:
    """One end of the connection. `other.NAME(...)` calls a method of the other end's service.

    An argument may be a function, which the other end can call until the method returns.
    """

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        timeout: float,
        *,
        trusted: bool = False,
        hurried: Callable[[], bool] = lambda: False,
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._timeout = timeout
        self._unpickler = pickle.Unpickler if trusted else _PlainDataUnpickler
        self._hurried = hurried
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._callbacks: dict[int, Callable[..., Any]] = {}
        self._answering: dict[int, asyncio.Task[Any]] = {}
        self._silent_beats = 0
        self._ending = "the connection ended"
        self.open = True
        self.other: Any = _Proxy(self._call)

    @property
    def timed_out(self) -> bool:
        return self._silent_beats > _BEATS

    async def serve(self, service: object, on_end: Callable[[], None] = lambda: None) -> None:
        """Answer calls until the stream ends or falls silent. Calls that are still running are then cancelled."""
        beating = asyncio.create_task(self._beat())
        try:
            async for line in self._lines():
                self._receive(service, self._unpickler(io.BytesIO(base64.b64decode(line))).load())
        except OSError:
            pass
        except (ValueError, EOFError, pickle.UnpicklingError) as error:
            self._ending = f"it sent a message that cannot be read: {error}"
        finally:
            beating.cancel()
            self.close()
            on_end()
            for task in (tasks := list(self._answering.values())):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def close(self) -> None:
        self.open = False
        self._writer.transport.abort()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_exception(Broken(self._ending))

    async def _lines(self) -> AsyncIterator[bytes]:
        partial_line = bytearray()
        while data := await self._reader.read(CHUNK):
            self._silent_beats = 0
            *ends, rest = data.split(b"\n")
            for end in ends:
                line = bytes(partial_line) + end
                partial_line.clear()
                if line and self.open:
                    yield line
            partial_line += rest

    async def _beat(self) -> None:
        """Counts beats and not seconds, so that a pause of this process does not look like silence of the other."""
        while not self.timed_out and not self._writer.is_closing():
            self._writer.write(b"\n")
            await asyncio.sleep(self._timeout / _BEATS)
            self._silent_beats += 1
        if self.timed_out:
            self._ending = f"no answer in {show_duration(self._timeout)}"
            self.close()

    async def _call(self, target: str | int, *arguments: object) -> Any:
        if not self.open:
            raise Broken(self._ending)
        number = next(self._numbers)
        sent = [self._sendable(argument) for argument in arguments]
        answer = self._asked[number] = asyncio.get_running_loop().create_future()
        self._send("call", number, target, sent)
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            # Wait until the other side has stopped, even if cancelled again: the checkout and device will be reused.
            self._send("cancel", number)
            while not answer.done() and not self._hurried():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([answer], timeout=0.1)
            if not answer.cancel():
                answer.exception()  # marks it as seen
            raise
        finally:
            del self._asked[number]
            for callback in sent:
                if isinstance(callback, _Callback):
                    del self._callbacks[callback.number]

    def _sendable(self, argument: object) -> object:
        if not callable(argument):
            return argument
        callback = _Callback(next(self._numbers), inspect.iscoroutinefunction(argument))
        self._callbacks[callback.number] = argument
        return callback

    def _usable(self, argument: object) -> object:
        if not isinstance(argument, _Callback):
            return argument
        return (
            partial(self._call, argument.number)
            if argument.awaited
            else partial(self._send, "tell", argument.number)
        )

    def _send(self, *frame: object) -> None:
        if not self._writer.is_closing():
            _PortablePickler(data := io.BytesIO(), protocol=5).dump(frame)
            self._writer.write(base64.b64encode(data.getbuffer()) + b"\n")

    def _receive(self, service: object, frame: tuple[Any, ...]) -> None:
        match frame:
            case "call", number, target, arguments:
                task = self._answering[number] = asyncio.create_task(self._answer(service, target, arguments))
                task.add_done_callback(partial(self._reply, number))
            case "tell", number, *arguments if number in self._callbacks:
                self._callbacks[number](*arguments)
            case "cancel", number if number in self._answering:
                self._answering[number].cancel()
            case "done", number, result, None if number in self._asked:
                self._asked[number].set_result(result)
            case "done", number, _, error if number in self._asked:
                self._asked[number].set_exception(error)

    async def _answer(self, service: object, target: str | int, arguments: list[object]) -> object:
        if str(target).startswith("_"):
            raise Broken(f"{target} is private")
        function = getattr(service, target) if isinstance(target, str) else self._callbacks[target]
        return await function(*map(self._usable, arguments))

    def _reply(self, number: int, task: asyncio.Task[Any]) -> None:
        del self._answering[number]
        if task.cancelled():
            self._send("done", number, None, Broken("the work was ended"))
        elif not (error := task.exception()):
            self._send("done", number, task.result(), None)
        elif isinstance(error, EatError) and not isinstance(error, GitError):
            self._send("done", number, None, EatError(str(error)))
        else:
            plain = isinstance(error, OSError | GitError | Broken)
            self._send("done", number, None, Fault(str(error) if plain else repr(error)))


class _Proxy:
    def __init__(self, call: Callable[..., Awaitable[Any]]) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        return partial(self._call, name)


class _PortablePickler(pickle.Pickler):
    """The two sides may have different versions of Python, between which `Path` has changed its module."""

    def reducer_override(self, value: object) -> Any:
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name) if module in _FROM_NODES else None
        if not isinstance(found, type) or found.__module__ != module:
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return found
