"""What an agent may ask of the harness over its own socket: an eval, a GPU, a line of memory."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager

from agent_team.errors import EatError, UsageError
from agent_team.journal.events import AgentEvaluated
from agent_team.loop.protocols import Context
from agent_team.machine.clock import Stopwatch
from agent_team.machine.gpus import Gpu, showing_only
from agent_team.machine.sockets import Message
from agent_team.referee.boundary import Boundary
from agent_team.referee.local import LocalRunner
from agent_team.referee.runner import Build
from agent_team.referee.station import Station, Waiting
from agent_team.units import show_score, some

Send = Callable[[Message], None]


class Desk:
    def __init__(
        self, context: Context, boundary: Boundary, gpus: Sequence[Gpu], timer: Stopwatch, may_learn: bool
    ) -> None:
        self._context, self._boundary, self._gpus = context, boundary, gpus
        self._timer, self._may_learn = timer, may_learn
        self._lab = context.engine.lab
        self._one_eval = asyncio.Lock()
        self._kept = AsyncExitStack()
        self._built: tuple[str, Build] | None = None

    async def answer(self, request: Message, send: Send) -> None:
        match request["ask"]:
            case "eval":
                async with self._one_eval:
                    await self._evaluate(send)
            case "gpu":
                await self._lend(int(request["count"]), send)
            case "learn" if self._may_learn:
                self._context.engine.memory.learn(f"iter {self._context.path}", str(request["text"]))
                send({"done": True})
            case "learn":
                raise UsageError("Nothing that you change here is kept. Put it into your reflection.")
            case other:
                raise UsageError(f"An agent can ask for eval, gpu and learn, but not for {other!r}.")

    async def close(self) -> None:
        self._built = None
        await self._kept.aclose()

    async def _evaluate(self, send: Send) -> None:
        context, history, repo = self._context, self._context.history, self._context.site.repo
        collected = await asyncio.to_thread(self._boundary.collect)
        if not self._built or self._built[0] != collected.tree or self._built[1].failure:
            await self.close()
            commit = repo.commit(collected.tree, f"{context.path}, as evaluated", context.start)
            build = await self._kept.enter_async_context(self._lab.built(commit, context.path, "advice"))
            self._built = (collected.tree, build)
        async with Station(
            self._lab, context.path, context.shares, self._gpus, self._waiting(send)
        ) as station:
            result = await station.measure(self._built[1])
        context.journal.append(AgentEvaluated(path=context.path, score=result.score, failure=result.failure))
        remarks = [f"Left out, as you may not change them: {some(collected.restored)}."] * bool(
            collected.restored
        )
        remarks += [f"Left out as git-ignored or build output: {some(collected.left_out)}."] * bool(
            collected.left_out
        )
        better = "higher" if history.sign > 0 else "lower"
        remarks.append(
            f"One advisory run. The best so far is {show_score(history.best_score)}; {better} is better."
        )
        send({"output": result.output, "score": result.score, "failure": result.failure, "remarks": remarks})

    async def _lend(self, count: int, send: Send) -> None:
        if self._context.site.gpus and not self._gpus:
            raise EatError("Your role has no GPU. `eat eval` still works.")
        runner = self._lab.runner
        assert isinstance(runner, LocalRunner)
        bench = runner.bench(self._lab.need(self._context.path, self._gpus, count, self._waiting(send)))
        try:
            await bench.hold()
            send({"env": showing_only(bench.among, {})})
            await asyncio.Event().wait()  # until the asker hangs up, or dies
        finally:
            await bench.close()

    def _waiting(self, send: Send) -> Waiting:
        @contextmanager
        def waiting(behind: Sequence[str]) -> Iterator[None]:
            send({"waiting": some(behind)})
            with self._timer.held():
                yield

        return waiting
