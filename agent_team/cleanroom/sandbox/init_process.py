"""The first process inside a clean room: it bridges loopback to the proxy, and starts the command."""

import asyncio
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from agent_team.cleanroom.sandbox.relay import relay
from agent_team.home import NAMED_RUNS, RECORD
from agent_team.journal.durable import durable_folder
from agent_team.journal.lock import lock_holder
from agent_team.machine.gpu.devices import list_gpus
from agent_team.machine.room import Room, this_room

PROXY_SOCKET = "proxy.sock"


async def init_process(room: Room, line: socket.socket, command: list[str]) -> None:
    async def bridge(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            await relay(
                (reader, writer), await asyncio.open_unix_connection(Path(room.sockets, PROXY_SOCKET))
            )
        writer.close()

    loop = asyncio.get_running_loop()
    # When this process exits, the room's process namespace ends, and every process in it.
    loop.add_reader(sys.stdin.fileno(), os._exit, 1)
    server = await asyncio.start_server(bridge, "127.0.0.1", 0, backlog=1024)
    proxy = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    env = dict(os.environ) | dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy)
    if room.gpus:
        numbers = {gpu.uuid: gpu.index for gpu in list_gpus(env)}
        if missing := [uuid for uuid in room.gpus if uuid not in numbers]:
            sys.exit(f"the driver does not find {', '.join(missing)} inside the room")
        env["EAT_GPUS"] = " ".join(str(numbers[uuid]) for uuid in room.gpus)
    streams = socket.recv_fds(line, 1, 3)[1]
    # Through bash, so that a command that can't be run gives the usual message and exit code.
    launcher = ["bash", "-c", 'exec "$@"', "sandbox.sh"]
    child = await asyncio.create_subprocess_exec(
        *launcher,
        *command,
        env=env,
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        start_new_session=True,
    )
    for stream in streams:  # or a pipe that the caller reads would stay open under a detached run
        os.close(stream)

    def pass_on() -> None:
        if not (signum := line.recv(1)):
            os._exit(1)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signum[0] if signum[0] in signal.valid_signals() else signal.SIGTERM)

    loop.add_reader(line, pass_on)
    code = await child.wait()
    loop.remove_reader(line)
    line.send(json.dumps({"code": code if code >= 0 else 128 - code, "stays": _run_inside(room)}).encode())
    while _run_inside(room):
        await asyncio.sleep(0.2)
    os._exit(0)


def _run_inside(room: Room) -> bool:
    """Whether one of the repository's runs is alive in this very room."""
    unnamed = Path(room.repository, RECORD)
    named = (durable_folder(unnamed) / NAMED_RUNS).glob("*")
    records = [unnamed, *(unnamed / NAMED_RUNS / folder.name for folder in named)]
    return any(room.sockets in lock_holder(record) for record in records)


if __name__ == "__main__":
    inside = this_room()
    assert inside
    asyncio.run(init_process(inside, socket.socket(fileno=int(sys.argv[1])), sys.argv[2:]))
