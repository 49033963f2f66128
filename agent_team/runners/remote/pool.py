"""The nodes of a remote runner: choosing one, connecting to it, setting it up, and giving it back."""

import asyncio
import re
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from agent_team.errors import EatError
from agent_team.journal.journal import Journal
from agent_team.machine.files import write_whole
from agent_team.runners.protocol import Build, Need
from agent_team.runners.remote.host import Host, NodeConnection
from agent_team.runners.remote.install import start_node_agent
from agent_team.runners.remote.nodes import choose_gpu_type
from agent_team.runners.remote.supply import Supply, brief
from agent_team.runners.remote.transport import Transport
from agent_team.runners.remote.wire import Broken, Fault, Peer
from agent_team.units import some
from agent_team.workspace.workspace import Workspace

AVOIDED_SECONDS = 60  # Ray goes on listing a dead node until its health checks have failed
_UNFIT_SECONDS = 300
_MAX_FAILED_STARTS = 5
_MAX_PAUSE = 30  # between attempts to connect; servers ban a client that tries every second
_CLOSING_SECONDS = 10
_TEMPORARY = re.compile(
    r"(?<=/)(work|draft)-\w{8}\b"
)  # random folder names, which would make each warning look new


class Pool:
    """Shared by all the devices of one runner."""

    def __init__(self, transport: Transport, workspace: Workspace, journal: Journal) -> None:
        self.transport = transport
        self.workspace = workspace
        self.config = workspace.task.config
        self.journal = journal
        self.supply = Supply(workspace)
        self.hosts: list[Host] = []
        """Those that the transport listed last."""
        self.gpu_type: str | None = None
        """What the run measures on; None for the CPU."""
        self.proven: set[str] = set()
        """The machines on which an eval has passed."""
        self.longest_step = 0.0
        self.connections: set[NodeConnection] = set()
        self._known: dict[str, Host] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._gpus_seen: set[str] = set()
        self._ever_open = False
        self._idle_watch: asyncio.Task[None] | None = None

    async def start(self, commit: str) -> None:
        """Learn what the nodes have, and choose the run's device."""
        try:
            await self._list_nodes()
        except Broken as error:
            raise EatError(str(error)) from None
        await asyncio.gather(*(self._learn_devices(host) for host in self.hosts if host.node.cpus is None))
        if self.hosts and all(host.node.cpus is None for host in self.hosts):
            raise self.no_node_error()
        history = self.journal.history
        before = history.calibration.device if history.epoch else ""
        nodes = [host.node for host in self.hosts]
        self.gpu_type = choose_gpu_type(nodes, self.config, self.transport.label, before)
        shared_by = self.transport.label if self.transport.shares_setup else ""
        self._briefing = await asyncio.to_thread(brief, self.workspace, commit, self.gpu_type, shared_by)
        self._idle_watch = asyncio.create_task(self._give_back_idle_hosts())

    async def close(self) -> None:
        running = [
            task for task in (self._idle_watch, *(host.opening for host in self._known.values())) if task
        ]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        if not self.hurried():
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    closings = [asyncio.shield(connection.agent.close()) for connection in self.connections]
                    await asyncio.gather(*closings, return_exceptions=True)
        for connection in self.connections:
            connection.peer.close()
        await self.transport.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def hurried(self) -> bool:
        """Whether to stop without waiting for nodes. A node agent tidies up by itself once its connection ends."""
        return self.workspace.processes.hurry

    def usable(self, gpus: int) -> list[Host]:
        """The hosts that have enough devices, or have not yet said what they have."""
        least = gpus if self.gpu_type else 1
        fit = (host for host in self.hosts if not host.unfit)
        return [host for host in fit if host.node.cpus is None or host.node.devices(self.gpu_type) >= least]

    async def choose(self, need: Need, builds: Collection[Build]) -> Host:
        """The best host for now. With none this waits, as one may join or be fixed."""
        while True:
            try:
                await self._list_nodes()
                behind = f"a node to join {self.transport.name}"
            except Broken:
                self.hosts = []
                behind = f"{self.transport.name} to answer again"
            if hosts := self.usable(need.count):
                need.on_wait(())
                return min(hosts, key=lambda host: self._rank(host, need, builds))
            if unfit := [host for host in self.hosts if host.unfit]:
                if not self._ever_open:
                    raise self.no_node_error()
                behind = f"a node that can run the task ({unfit[0].node.name}: {unfit[0].unfit})"
                for host in unfit:
                    if not host.is_avoided:
                        host.unfit = ""
            need.on_wait((behind,))
            await asyncio.sleep(1)

    async def others(self, need: Need, than: Host) -> list[Host]:
        """The other hosts that are not known to be in trouble, the best first."""
        with suppress(Broken):
            await self._list_nodes()
        hosts = (host for host in self.usable(need.count) if host is not than and not host.is_avoided)
        return sorted(hosts, key=lambda host: self._rank(host, need, ()))

    def no_node_error(self) -> EatError:
        troubled = (host for host in self.hosts if host.last_error)
        reasons = "".join(f"\nOn {host.node.name}, {host.last_error}." for host in troubled)
        return EatError(f"No node can run the task.{reasons}")

    def opening(self, host: Host) -> asyncio.Task[NodeConnection]:
        """The one task that connects to the host and sets it up. It finishes even if nobody waits for it any more."""
        if not host.opening or (host.opening.done() and not host.ready):
            host.opening = asyncio.create_task(self._open(host))
            host.opening.add_done_callback(lambda done: done.cancelled() or done.exception())
        return host.opening

    def retire(self, connection: NodeConnection) -> None:
        """Give it no more work. It ends when its last user has left."""
        if connection.host.connection is connection:
            connection.host.connection = None
        if not connection.users:
            connection.peer.close()

    async def _list_nodes(self) -> None:
        hosts = []
        for node in await self.transport.nodes():
            hosts.append(host := self._known.setdefault(node.id, Host(node)))
            if node.cpus is not None:
                host.node = node
        self.hosts = hosts

    def _rank(self, host: Host, need: Need, builds: Collection[Build]) -> tuple[object, ...]:
        """Prefer a host that is not avoided, then one with a free device, with the builds, or that is set up."""
        load = host.load(need, self.gpu_type)
        built = sum(build in host.ready.builds for build in builds) if host.ready else 0
        avoided_until = host.avoided_until if host.is_avoided else 0
        return avoided_until, max(load, 1), -built, not host.ready, not host.opening, load, host.node.name

    async def _learn_devices(self, host: Host) -> None:
        try:
            await self._connect(host)
        except (Broken, EatError) as error:
            self._could_not_open(host, error)

    async def _open(self, host: Host) -> NodeConnection:
        connection = host.connection
        try:
            if not connection or not connection.peer.open:
                host.waits_for = f"node {host.node.name}"
                if host.failed_starts:
                    host.waits_for += f" to answer again ({host.last_error})"
                    await asyncio.sleep(min(2 ** (host.failed_starts - 1), _MAX_PAUSE))
                connection = await self._connect(host)
            if not host.node.devices(self.gpu_type):
                raise EatError(f"it has no {self.gpu_type}, which the run is measured on")
            host.waits_for = f"the set-up of node {connection.name}"
            warnings, gpus = await connection.agent.open(self._briefing, partial(self._log, connection.name))
        except BaseException as error:
            if connection:
                connection.peer.close()
            if isinstance(error, Broken | EatError):
                self._could_not_open(host, error)
                raise Broken(str(error)) from None
            raise
        for warning in warnings:
            self.journal.warn(f"Node {connection.name}: {warning}.")
        self._note_gpus(gpus)
        connection.is_set_up = True
        self._ever_open = True
        host.failed_starts = 0
        return connection

    async def _connect(self, host: Host) -> NodeConnection:
        shell = await self.transport.connect(host.node, partial(setattr, host, "waits_for"))
        host.waits_for = f"EAT to start on node {shell.machine or host.node.name}"
        try:
            await start_node_agent(shell, self.config.remote_python, self.config.remote_timeout)
        except BaseException:
            shell.close()
            raise
        peer = Peer(shell.reader, shell.writer, self.config.remote_timeout, hurried=self.hurried)
        connection = host.connection = NodeConnection(host, shell, peer)
        self.connections.add(connection)
        self._tasks.add(serving := asyncio.create_task(self._serve(connection)))
        serving.add_done_callback(self._tasks.discard)
        if host.node.cpus is None:
            cpus, gpus = await connection.agent.devices()
            host.node = replace(host.node, cpus=cpus, gpus=gpus)
        return connection

    async def _serve(self, connection: NodeConnection) -> None:
        try:
            await connection.peer.serve(self.supply)
        finally:
            self.connections.discard(connection)
            connection.shell.close(by_force=connection.peer.timed_out)

    def _could_not_open(self, host: Host, error: Exception) -> None:
        host.avoid(AVOIDED_SECONDS)
        host.failed_starts += 1
        host.last_error = _TEMPORARY.sub(r"\1-*", self.journal.redact(str(error))).rstrip(".")
        if isinstance(error, EatError) or (host.failed_starts >= _MAX_FAILED_STARTS and not self._ever_open):
            host.unfit = host.last_error
            host.avoid(_UNFIT_SECONDS)
            self.journal.warn(f"Node {host.node.name} is left out: {host.unfit}.")
        elif isinstance(error, Fault):
            self.journal.warn(f"Node {host.node.name} cannot be set up for now: {host.last_error}.")
        elif host.failed_starts == 1:
            self.journal.warn(f"Node {host.node.name} cannot be reached for now: {host.last_error}.")

    def _note_gpus(self, names: Collection[str]) -> None:
        if self._gpus_seen and not self._gpus_seen.issuperset(names):
            self.journal.warn(
                f"The evals have been given several types of GPU: {some(sorted({*self._gpus_seen, *names}))}. "
                "Each comparison keeps to one, but single scores differ. Ask for one type in config.yaml."
            )
        self._gpus_seen.update(names)

    def _log(self, name: str, output: str) -> None:
        file = self.workspace.places.record / "nodes" / f"{name.replace('/', '_')}.setup.txt"
        write_whole(file, self.journal.redact(output))

    async def _give_back_idle_hosts(self) -> None:
        """Close idle connections, and cancel queued jobs that nobody waits for. A running set-up may finish."""
        while True:
            await asyncio.sleep(min(self.transport.idle_seconds / 4, 15))
            for host in self._known.values():
                if host.claims or time.monotonic() - host.last_claimed < self.transport.idle_seconds:
                    continue
                if host.ready:
                    self.retire(host.ready)
                elif host.opening and not (host.connection and host.connection.peer.open):
                    host.opening.cancel()
                    host.opening = None
