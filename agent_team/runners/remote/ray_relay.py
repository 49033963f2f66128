"""The only code that imports Ray: a process that starts shells on nodes, and reserves devices.

It is a process of its own because Ray ends a driver whose head or node is lost, and the run must go on.
A connection to its socket carries one JSON request and one answer. The shell or the reservation that it asked for
lasts until that connection closes. The relay ends with the harness, and Ray then frees all that it held.
"""

import asyncio
import json
import logging
import os
import re
import socket
import subprocess
import sys
import threading
import uuid
from collections import defaultdict
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_CHUNK = 2**20
_TYPE = "accelerator_type:"
_FILTERS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
# The path of the token stays, so that the node agent can hide that file.
_SET_BY_RAY = r"RAY_(?!AUTH_TOKEN_PATH)|SPT_NOENV$|OMP_NUM_THREADS$|PYTHONBREAKPOINT$"


class Tunnel:
    """The actor on a node. It is sent by value and imports nothing of EAT's, which the node may lack."""

    def __init__(self) -> None:
        self._granted: defaultdict[str, asyncio.Future[dict[str, str]]] = defaultdict(asyncio.Future)
        self._freed: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def start(self) -> str:
        """Start a shell. Returns the Python that Ray runs in here."""
        env = {
            name: value
            for name, value in os.environ.items()
            if not re.match(_SET_BY_RAY, name) and (value or name not in _FILTERS)
        }
        ours, theirs = socket.socketpair()
        with theirs:
            # Detached, since Ray kills a dead actor's children at once and the node agent must tidy up first.
            detach = ["sh", "-c", "exec 3<&0; sh <&3 >&3 3<&- &"]
            await asyncio.to_thread(
                subprocess.run, detach, cwd="/", env=env, stdin=theirs.fileno(), start_new_session=True
            )
        self._reader, self._writer = await asyncio.open_connection(sock=ours)
        return sys.executable

    async def read(self) -> bytes:
        return await self._reader.read(_CHUNK)

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def held(self, key: str, visible: dict[str, str]) -> None:
        self._granted[key].set_result(visible)
        await self._freed[key].wait()
        del self._granted[key], self._freed[key]

    async def granted(self, key: str) -> dict[str, str] | None:
        grant: asyncio.Future[Any] = self._granted[key]
        freed: asyncio.Future[Any] = asyncio.ensure_future(self._freed[key].wait())
        await asyncio.wait([grant, freed], return_when=asyncio.FIRST_COMPLETED)
        freed.cancel()
        return grant.result() if grant.done() else None

    async def free(self, key: str) -> None:
        self._freed[key].set()


def hold(tunnel: Any, key: str) -> None:
    """A Ray task that only holds resources. It avoids `ray.get`, during which Ray would give its CPU to others."""
    visible = {name: os.environ[name] for name in _FILTERS if name in os.environ}
    tunnel.held.remote(key, visible).future().result()


class Relay:
    """Answers the requests of the Ray transport."""

    def __init__(self) -> None:
        self._tunnels: dict[str, Any] = {}
        self._tunnel: Any = ray.remote(num_cpus=0)(Tunnel)
        self._hold: Any = ray.remote(max_retries=0, max_calls=0)(hold)

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def send(**answer: object) -> None:
            writer.write(json.dumps(answer).encode() + b"\n")

        try:
            # To the harness, a connection that just ends is a lost node.
            with suppress(ray.exceptions.RayError, OSError, KeyError, ValueError):
                request = json.loads(await reader.readline())
                if request["ask"] == "nodes":
                    send(nodes=await asyncio.to_thread(_nodes))
                elif request["ask"] == "shell":
                    await self._shell(request, reader, writer, send)
                else:
                    await self._reserve(request, reader, send)
        finally:
            writer.close()

    async def _shell(
        self, request: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter, send: Any
    ) -> None:
        tunnel = self._tunnel.options(**_on(request["node"])).remote()
        self._tunnels[request["node"]] = tunnel

        async def down() -> None:
            send(python=await tunnel.start.remote())
            while data := await tunnel.read.remote():
                writer.write(data)
                await writer.drain()

        async def up() -> None:
            while data := await reader.read(_CHUNK):
                await tunnel.write.remote(data)

        try:
            await _first(down(), up())
        finally:
            ray.kill(tunnel)

    async def _reserve(self, request: dict[str, Any], reader: asyncio.StreamReader, send: Any) -> None:
        tunnel = self._tunnels[request["node"]]
        key = uuid.uuid4().hex
        gpus = request["gpus"]
        options = self._hold.options(num_cpus=int(not gpus), num_gpus=gpus, **_on(request["node"]))
        task = options.remote(tunnel, key)
        granted = False

        async def grant() -> None:
            nonlocal granted
            send(visible=await tunnel.granted.remote(key))
            granted = True
            await asyncio.Event().wait()

        try:
            await _first(grant(), task, reader.read(1))
        finally:
            tunnel.free.remote(key)
            if not granted:
                ray.cancel(task)


def _on(node: str) -> dict[str, object]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


async def _first(*jobs: Awaitable[object]) -> None:
    async def run(job: Awaitable[object]) -> None:
        await job

    tasks = [asyncio.create_task(run(job)) for job in jobs]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _gpu_type(resources: dict[str, float]) -> str:
    return next((name.removeprefix(_TYPE) for name in resources if name.startswith(_TYPE)), "GPU")


def _nodes() -> list[dict[str, object]]:
    return [
        {
            "id": node["NodeID"],
            "name": node.get("NodeName") or node["NodeManagerAddress"],
            "cpus": int(node["Resources"].get("CPU", 0)),
            "gpus": [_gpu_type(node["Resources"])] * int(node["Resources"].get("GPU", 0)),
        }
        for node in ray.nodes()  # type: ignore[no-untyped-call, unused-ignore]
        if node["Alive"]
    ]


async def _serve(path: str, ready: int) -> None:
    async with await asyncio.start_unix_server(Relay().answer, path, limit=_CHUNK) as server:
        os.write(ready, b"ready\n")
        await server.serve_forever()


def _end_with_the_harness() -> None:
    os.read(0, 1)
    os._exit(0)


def main(address: str, path: str) -> None:
    threading.Thread(target=_end_with_the_harness, daemon=True).start()
    ready = os.dup(1)
    os.dup2(2, 1)
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    asyncio.run(_serve(path, ready))


if __name__ == "__main__":
    main(*sys.argv[1:])
