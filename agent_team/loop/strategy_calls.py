"""Asking a strategy and its worker, and saying what is wrong when a plug-in answers with something else."""

import inspect
from collections.abc import Callable
from typing import Any

from agent_team.errors import EatError
from agent_team.loop.protocols import Context, Strategy, Work, Worker


async def next_worker(strategy: Strategy, context: Context) -> Worker | None:
    worker: Worker | None = await _answer(strategy.next, context)
    if worker is not None and not hasattr(worker, "work"):
        raise _wrong(strategy.next, worker, "a worker, which has a method `work`, or None")
    return worker


async def work_of(worker: Worker, context: Context) -> Work:
    work = await _answer(worker.work, context)
    if not isinstance(work, Work):
        raise _wrong(worker.work, work, "`Work(candidates)`")
    return work


async def reflect(strategy: Strategy, context: Context) -> None:
    await _answer(strategy.reflect, context)


async def _answer(method: Callable[[Context], Any], context: Context) -> Any:
    answer = method(context)
    if not inspect.isawaitable(answer):
        raise EatError(f"`{method.__qualname__}` must be an `async def`. Fix that, then run `eat resume`.")
    return await answer


def _wrong(method: Callable[[Context], Any], answer: object, expected: str) -> EatError:
    return EatError(
        f"`{method.__qualname__}` returned a value of type {type(answer).__name__}, and must return {expected}. "
        "Fix that, then run `eat resume`."
    )
