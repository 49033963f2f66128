"""Running a command in a clean room.

Three processes share the job. This one stands for the command: it lends its standard streams, passes
signals on and returns the exit code. The *parent process* keeps the proxy and the sandbox up, and the *init process*
starts the command inside. Those two stay on for as long as a detached run does.
"""

import json
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from agent_team.cleanroom.sandbox.agents import uses_codex_login
from agent_team.cleanroom.sandbox.mounts import build_mounts, require_bubblewrap
from agent_team.cleanroom.sandbox.spec import log_opening, read_spec
from agent_team.errors import EatError, UsageError
from agent_team.home import PYTHON
from agent_team.machine.files import read_utf8, remove
from agent_team.machine.git.repo import Repo
from agent_team.machine.gpu.devices import chosen_gpus
from agent_team.machine.gpu.lease_queue import lease_folder, make_folder
from agent_team.machine.room import MARKER, Room, this_room
from agent_team.machine.state import home_folder


def run_in_room(repo: Repo, command: Sequence[str], env: Mapping[str, str], called_from: Path) -> int:
    if this_room():
        raise UsageError("This is already inside a clean room. Run the command without sandbox.sh.")
    spec = read_spec(repo, env, command)
    require_bubblewrap()
    gpus = chosen_gpus(None, env)
    for folder in (spec.home, spec.work):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    # A socket needs a short path. /var/tmp is safer, since a mount can't be restored if someone clears /tmp.
    short = "/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp"
    sockets = Path(tempfile.mkdtemp(prefix="eat-room-", dir=short))
    try:
        room = Room(
            str(spec.folder),
            str(sockets),
            list(map(str, spec.sources)),
            str(repo.root),
            [g.uuid for g in gpus],
            str(home_folder(env).resolve()),
        )
        (sockets / MARKER.name).write_text(json.dumps(asdict(room)))
        mounts = build_mounts(spec, called_from, sockets, make_folder(lease_folder(env)), gpus)
        log_opening(spec, command, mounts.visible, sockets.name)
    except BaseException:
        remove(sockets)
        raise
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    orders = {
        "argv": mounts.argv,
        "env": mounts.env,
        "hosts": spec.hosts,
        "room": asdict(room),
        "command": command,
        "codex_login": uses_codex_login(spec.agents, env),
    }
    errors = spec.folder / "errors.log"
    with near, errors.open("wb") as log:
        with far:
            parent_process = subprocess.Popen(
                [*PYTHON, "-m", "agent_team.cleanroom.sandbox.parent_process", str(far.fileno())],
                env=env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[far.fileno()],
                start_new_session=True,
            )
        assert parent_process.stdin
        with parent_process.stdin:
            parent_process.stdin.write(json.dumps(orders).encode())
        answer = _stand_in(near)
    if not answer or not answer["stays"]:
        parent_process.wait()
    if not answer:
        raise EatError(f"The clean room did not open, or broke down: {read_utf8(errors).strip()[-2000:]}")
    return answer["code"]


def _stand_in(line: socket.socket) -> dict[str, int] | None:
    def pass_on(signum: int, _frame: object) -> None:
        with suppress(OSError):
            line.send(bytes([signum]))

    with suppress(OSError, ValueError):
        socket.send_fds(line, [b"."], [0, 1, 2])
        for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(signum) != signal.SIG_IGN:
                signal.signal(signum, pass_on)
        answer: dict[str, int] = json.loads(line.recv(4096))
        return answer
    return None
