"""What the remote runner needs of SSH, Slurm or Ray: a list of nodes, and a shell on one of them."""

import asyncio
import json
import math
import os
import subprocess
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_team.runners.remote.bootstrap import MARK
from agent_team.runners.remote.nodes import Node
from agent_team.runners.remote.streams import open_pipes
from agent_team.runners.remote.wire import Broken
from agent_team.task.config import Config

_KEPT_ERRORS = 600


@dataclass
class Shell:
    """The input and output of an `sh` on a node."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    errors: Callable[[], str] = str
    """Returns the end of the error output, of the shell and of the program that leads to it."""
    terminate: Callable[[], None] = lambda: None
    """Ends the local program. Needed only if the node no longer answers; otherwise closing the input does it."""
    python: str = ""
    """An interpreter to try first."""
    machine: str = ""
    """The machine's name, if a scheduler chose it."""
    ends_at: float = math.inf
    """When the scheduler will end it, by `time.time`."""

    async def greet(self) -> None:
        """Wait until the shell answers."""
        self.writer.write(f"echo; echo '{MARK}{{}}'\n".encode())
        await self.message()

    async def message(self) -> dict[str, Any]:
        """The next line that is meant for us. Login scripts may print anything else."""
        while True:
            try:
                line = await self.reader.readline()
            except ValueError:  # longer than any line of ours
                continue
            except OSError:
                line = b""
            if not line:
                raise Broken(self.errors() or "the connection ended")
            if line.startswith(MARK.encode()):
                return dict(json.loads(line[len(MARK) :]))

    def close(self, *, by_force: bool = False) -> None:
        self.writer.transport.abort()
        if by_force:
            self.terminate()


@dataclass(frozen=True)
class Reservation:
    """Devices that the scheduler gives to nobody else until they are released."""

    visible: Mapping[str, str] = field(default_factory=dict)
    """The variables that name the GPUs. With none, any GPU of the node will do."""
    release: Callable[[], None] = lambda: None


class Transport(ABC):
    """Any method may raise `Broken`, after which it is tried again."""

    label: str
    """Follows the device's name, as in `H100 (Ray)`."""
    name: str
    """For messages, as in `the Ray cluster at HOST:6379`."""
    idle_seconds: float = math.inf
    """A connection that has been unused for this long is closed."""
    shares_setup = False
    """Whether nodes with the same home folder and devices may use one set-up."""

    def __init__(self) -> None:
        self.avoided: set[str] = set()
        """The machines that the scheduler should not choose."""

    @abstractmethod
    async def nodes(self) -> list[Node]: ...

    @abstractmethod
    async def connect(self, node: Node, on_wait: Callable[[str], None]) -> Shell:
        """Start a shell, and wait until it answers. `on_wait` gets a description of any queue that it waits in."""

    async def reserve(self, node: Node, gpus: int) -> Reservation:
        """Wait for this many GPUs, or with 0 for a CPU."""
        return Reservation()

    async def has_another_machine(self, than: str) -> bool:
        """Whether the scheduler could put the next shell elsewhere."""
        return False

    async def close(self) -> None:
        return


async def start_shell(argv: Sequence[str], env: Mapping[str, str]) -> Shell:
    """Run a command that leads to a shell. It may outlive the harness, while the node tidies up."""
    log = tempfile.TemporaryFile()  # noqa: SIM115  # closed with the Shell that refers to it
    their_input, our_output = os.pipe()
    our_input, their_output = os.pipe()
    try:
        # In its own session, so that Ctrl-C reaches only the harness.
        process = subprocess.Popen(
            argv, env=env, stdin=their_input, stdout=their_output, stderr=log, start_new_session=True
        )
    except OSError as error:
        os.close(our_input)
        os.close(our_output)
        raise Broken(f"cannot run {argv[0]}: {error.strerror}") from None
    finally:
        os.close(their_input)
        os.close(their_output)
    threading.Thread(target=process.wait, daemon=True).start()

    def errors() -> str:
        start = max(0, os.fstat(log.fileno()).st_size - _KEPT_ERRORS)
        return " ".join(os.pread(log.fileno(), _KEPT_ERRORS, start).decode(errors="replace").split())

    reader, writer = await open_pipes(our_input, our_output)
    return Shell(reader, writer, errors, process.terminate)


def is_for_models(variable: str, config: Config) -> bool:
    """Whether a variable configures a model or holds its key. These stay on the launching machine."""
    return (
        variable.startswith(("ANTHROPIC_", "CLAUDE", "OPENAI_", "CODEX_")) or variable in config.key_variables
    )
