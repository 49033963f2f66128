"""A task that takes a lease and keeps it until told, so that a test can stage a queue step by step."""

import asyncio
import functools

_RUNNING = set()  # asyncio holds tasks weakly, and a collected client would drop its lease


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 120))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


class Client:
    def __init__(self, leases, who, **request):
        self.lease, self.told = None, []
        self._task = asyncio.create_task(self._hold(leases, who, request))
        _RUNNING.add(self._task)
        self._task.add_done_callback(_RUNNING.discard)

    async def _hold(self, leases, who, request):
        async with leases.take(who, on_wait=self.told.append, **request) as self.lease:
            await asyncio.Event().wait()

    async def granted(self):
        await until(lambda: self.lease or self._task.done())
        if self._task.done():
            self._task.result()
        return self

    async def waiting_for(self, who):
        await until(lambda: self.lease or (self.told and any(holder.who == who for holder in self.told[-1])))
        assert self.lease is None, f"did not wait for {who}"
        return self

    async def leave(self):
        self._task.cancel()
        await asyncio.wait([self._task])
