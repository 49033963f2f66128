"""What the harness knows of one node: its connection, and how far it can be relied on."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agent_team.runners.protocol import Build, Need
from agent_team.runners.remote.nodes import Node
from agent_team.runners.remote.transport import Shell
from agent_team.runners.remote.wire import Peer

if TYPE_CHECKING:
    from agent_team.runners.remote.node_agent import NodeAgent

_SPARE_SECONDS = 10


@dataclass(eq=False)
class NodeConnection:
    """A running node agent, and the builds that it has."""

    host: "Host"
    shell: Shell
    peer: Peer
    is_set_up: bool = False
    has_run: bool = False
    builds: dict[Build, int] = field(default_factory=dict)
    users: set[Need] = field(default_factory=set)

    @property
    def agent(self) -> "NodeAgent":
        return self.peer.other  # type: ignore[no-any-return]

    @property
    def name(self) -> str:
        return self.shell.machine or self.host.node.name

    @property
    def machine(self) -> str:
        """The machine's identity, which stays the same from one connection to the next."""
        return self.shell.machine or self.host.node.id


@dataclass(eq=False)
class Host:
    """One node, for as long as the launch lasts."""

    node: Node
    connection: NodeConnection | None = None
    opening: asyncio.Task[NodeConnection] | None = None
    waits_for: str = ""
    """What `opening` is waiting for, in words for `eat status`."""
    claims: set[Need] = field(default_factory=set)
    """The measurements that work or wait here."""
    last_claimed: float = 0
    unfit: str = ""
    """Why the node is left out, or empty."""
    failed_starts: int = 0
    last_error: str = ""
    faults: int = 0
    """How many commits have failed here and passed elsewhere."""
    avoided_until: float = 0

    @property
    def ready(self) -> NodeConnection | None:
        connection = self.connection
        return connection if connection and connection.peer.open and connection.is_set_up else None

    @property
    def is_avoided(self) -> bool:
        return time.monotonic() < self.avoided_until

    def avoid(self, seconds: float) -> None:
        """For this long it gets work only if no other node can take it."""
        self.avoided_until = max(self.avoided_until, time.monotonic() + seconds)

    def load(self, need: Need, gpu_type: str | None) -> float:
        """The share of the node that this run's measurements would need, including this one."""
        has = self.node.devices(gpu_type) or 1
        needs = self.claims | {need}
        if gpu_type:
            return sum(other.count for other in needs) / has
        return sum(has if other.timed else 1 for other in needs) / has


def ends_too_soon(seconds_left: float, longest_step: float) -> bool:
    """Whether a job's time limit might cut the next build or eval short."""
    return seconds_left < 1.5 * longest_step + _SPARE_SECONDS
