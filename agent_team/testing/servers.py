"""Real servers on loopback, for tests and benchmarks of remote runners. They start only in a closed network."""

import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from agent_team.machine.clock import Clock
from agent_team.machine.process import watchdog
from agent_team.machine.process.commands import WATCHDOG, Command, Processes

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_START_SECONDS = 240


def ways_out() -> list[str]:
    """The network interfaces by which a server could reach, or be reached by, anything but this machine."""
    return [name for name, about in psutil.net_if_stats().items() if about.isup and name != "lo"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Daemon:
    """A server under a watchdog, so that it and all that it starts end with this process, however that ends."""

    def __init__(self, argv: Sequence[str], folder: Path, env: Mapping[str, str], log: str) -> None:
        if interfaces := ways_out():
            raise RuntimeError(
                f"{log} starts only in a network namespace with no way out, not with {interfaces[0]}"
            )
        self.log = folder / f"{log}.log"
        orders = Processes(f"server-{log}", Clock(), 1).orders(Command(argv, folder, env))
        with self.log.open("wb") as output:
            self._watchdog = subprocess.Popen(
                WATCHDOG, cwd=folder, env=orders, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    @property
    def alive(self) -> bool:
        return self._watchdog.poll() is None

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if not self.alive or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.05)

    def processes(self) -> list[psutil.Process]:
        return psutil.Process(self._watchdog.pid).children(recursive=True) if self.alive else []

    def running(self, word: str) -> list[psutil.Process]:
        """Those of its processes that have this word among their arguments."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if word in process.cmdline():
                    found.append(process)
        return found

    def kill(self) -> None:
        """Kill all its processes at once, as a power cut would, so that none can react to another's end."""
        pids = [process.pid for process in self.processes()]
        watchdog.send(pids, signal.SIGSTOP)
        watchdog.send(pids, signal.SIGKILL)
        self._watchdog.wait(timeout=60)


class SshHost:
    """An `sshd` with keys of its own. Its sessions get `env`, and cannot see the folder `unseen`."""

    def __init__(self, name: str, folder: Path, env: Mapping[str, str], unseen: Path | None = None) -> None:
        self.name = name
        self.folder = folder
        self.port = free_port()
        self._unseen = unseen
        folder.mkdir(parents=True, exist_ok=True)
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text(
            f"[127.0.0.1]:{self.port} {(folder / 'host_key.pub').read_text()}"
        )
        variables = " ".join(f'"{name}={value}"' for name, value in env.items())
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host_key\nPidFile none\nUsePAM no\n"
            f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\nAuthenticationMethods publickey\n"
            f"PermitUserRC no\nAcceptEnv *\nSetEnv {variables}\n"
        )

    @property
    def client_config(self) -> str:
        """Its entry in a user's SSH config."""
        return (
            f"Host {self.name}\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n"
            f" IdentityFile {self.folder}/user_key\n IdentitiesOnly yes\n KexAlgorithms curve25519-sha256\n"
            f" UserKnownHostsFile {self.folder}/known_hosts\n GlobalKnownHostsFile {os.devnull}\n"
        )

    def start(self) -> None:
        # Run by root, sshd needs the empty folder /run/sshd, which its service would have made.
        mounts = ["--tmpfs", "/run", "--dir", "/run/sshd"]
        if self._unseen:
            mounts += ["--tmpfs", str(self._unseen)]
        sshd = shutil.which("sshd", path=SYSTEM_PATH) or "sshd"
        argv = [
            "bwrap",
            "--dev-bind",
            "/",
            "/",
            *mounts,
            sshd,
            "-D",
            "-e",
            "-f",
            f"{self.folder}/sshd_config",
        ]
        self.daemon = Daemon(argv, self.folder, {"PATH": SYSTEM_PATH}, "sshd")
        self.daemon.wait_until(lambda: "Server listening" in self.daemon.log.read_text())

    def sessions(self) -> list[psutil.Process]:
        """The server's process for each connection."""
        found = []
        for process in self.daemon.processes():
            with suppress(psutil.Error):
                if process.name().startswith("sshd") and "@notty" in " ".join(process.cmdline()):
                    found.append(process)
        return found


def write_ssh_client(folder: Path, config: str) -> None:
    """Put an `ssh` into `folder` that reads this config. The real one ignores HOME when it looks for its own."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ssh_config").write_text(config)
    command = shlex.join([shutil.which("ssh", path=SYSTEM_PATH) or "ssh", "-F", f"{folder}/ssh_config"])
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "ssh").chmod(0o755)
