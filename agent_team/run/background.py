"""Waiting for a launch that runs in a thread of its own, so that the caller's signals and event loop stay theirs."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from agent_team.run.stop_switch import StopSwitch

T = TypeVar("T")
CallSoon = Callable[[Callable[[], None]], object]
"""Has a function called in the caller's own thread."""
Job = Callable[[StopSwitch, CallSoon], T]


def wait_for(job: Job[T]) -> T:
    """The job's result. An interruption, such as Ctrl-C, stops the run before it is passed on."""
    switch = StopSwitch()
    calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
    result = _start(job, switch, calls.put)
    result.add_done_callback(lambda _: calls.put(None))
    try:
        while call := calls.get():
            call()
    except BaseException:
        switch.press(now=True)
        result.exception()  # waits
        raise
    return result.result()


async def await_for(job: Job[T]) -> T:
    """The job's result. Cancelling stops the run, and waits until it has ended."""
    switch = StopSwitch()
    loop = asyncio.get_running_loop()

    def call_soon(call: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the caller's loop has closed
            loop.call_soon_threadsafe(call)

    result = asyncio.wrap_future(_start(job, switch, call_soon))
    try:
        await asyncio.wait([result])
    except BaseException as interruption:
        switch.press(now=True)
        result.add_done_callback(lambda ended: ended.exception())  # the cancellation is what gets reported
        if isinstance(interruption, asyncio.CancelledError):
            await asyncio.wait([result])
        raise
    return result.result()


def _start(job: Job[T], switch: StopSwitch, call_soon: CallSoon) -> "Future[T]":
    result: Future[T] = Future()

    def work() -> None:
        try:
            result.set_result(job(switch, call_soon))
        except BaseException as error:
            result.set_exception(error)

    # A daemon, so that a run never goes on spending after its program has ended.
    threading.Thread(target=work, name="eat-run", daemon=True).start()
    return result
