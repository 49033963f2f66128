"""The watchdog: runs one command and sees to it that none of its descendants outlives it.

It is a process of its own, and imports nothing else of EAT. It ends the whole tree when the command exits, when
it is told to (SIGTERM, or SIGUSR1 for a short grace), and when the harness dies. On Linux it adopts orphans, so
`setsid` and double forks stay in its tree; elsewhere it finds them by a variable that they inherit.

An agent's watchdog gets its one command in a variable (`main`). Evals and hooks are sent to a watchdog that is
already running (`serve`).

Its start is paid for every agent, so it does without json, signal, ctypes, contextlib and, on Linux, psutil:
importing those takes several times as long as all the rest.
"""

import _ctypes
import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any
else:
    import _signal as signal

ORDERS = "EAT_WATCHDOG"
MARK = "EAT_KEPT_BY"
SHORT_GRACE = 2.0
CLEANUP_LIMIT = 120.0
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)
_RESET_SIGNALS = (*_ENDING_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores the last two
_LINUX = sys.platform == "linux"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def marked(prefix: str) -> list[int]:
    """The processes that were started under a watchdog whose mark begins with `prefix`."""
    if _LINUX:
        entry = os.fsencode(f"\0{MARK}={prefix}")
        return [pid for pid, text in _of_others("environ") if entry in b"\0" + text]
    import psutil

    others = (process for process in psutil.process_iter(["environ"]) if process.pid != os.getpid())
    return [
        process.pid for process in others if (process.info["environ"] or {}).get(MARK, "").startswith(prefix)
    ]


def _of_others(name: str) -> list[tuple[int, bytes]]:
    """One file of /proc for each process but this one."""
    found = []
    for pid in (int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        try:
            with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
                found.append((pid, file.read()))
        except OSError:
            continue
    return [(pid, text) for pid, text in found if pid != os.getpid()]


def _descendants() -> dict[int, str]:
    """With their names."""
    if not _LINUX:
        import psutil

        return {process.pid: "" for process in psutil.Process().children(recursive=True)}
    children: dict[int, dict[int, str]] = {}
    for pid, text in _of_others("stat"):
        before, _, after = text.rpartition(b") ")
        if after:
            children.setdefault(int(after.split()[1]), {})[pid] = os.fsdecode(before.partition(b"(")[2])
    found: dict[int, str] = {}
    waiting = [os.getpid()]
    while waiting:
        own = children.pop(waiting.pop(), {})
        found |= own
        waiting += own
    return found


def send(pids: list[int], signum: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, signum)
        except (ProcessLookupError, PermissionError):
            continue


class Watchdog:
    """Becomes the parent of all that its commands start, and listens for signals."""

    def __init__(self, parent: int) -> None:
        if os.getpgrp() != os.getpid():
            os.setsid()  # so that a signal to the harness's group leaves the watchdog to do its job
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGCHLD)  # only wakes it, at once, when the harness dies
        self.parent = parent
        self.grace = 0.0
        self.mark = ""
        self.told: set[int] = set()
        self.statuses: dict[int, int] = {}
        self.wake, write_end = os.pipe()
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for signum in _ENDING_SIGNALS:
            signal.signal(signum, lambda number, _: self.told.add(number))

    def orphaned(self) -> bool:
        return os.getppid() != self.parent

    def watch(self, orders: "dict[str, Any]", env: "dict[Any, Any]") -> int:
        """Run one command until none of its descendants is left, and return its exit code as a shell would."""
        self.grace = orders["grace"]
        self.mark = orders["mark"]
        self.statuses.clear()
        pid = self.start(orders["command"], env, orders.get("terminal", False))
        while self.reap() and pid not in self.statuses and not self.told and not self.orphaned():
            self.nap(0.25)
        aborted = self.statuses.get(pid, -1) < 0
        self.end_all()
        if aborted and orders["after_abort"]:
            self.clean_up(orders["after_abort"], env)
        code = self.statuses[pid]
        return code if code >= 0 else 128 - code

    def start(self, command: "list[Any]", env: "dict[Any, Any]", terminal: bool = False) -> int:
        """Words and variables may be text or bytes."""
        env = env | {MARK: self.mark}
        if not terminal and os.path.basename(os.fsdecode(command[0])) == "bwrap":
            # A sandbox dies with its parent by itself, so it needs no copy of this Python to arrange that.
            try:
                return os.posix_spawn(command[0], command, env, setsid=True, setsigdef=_RESET_SIGNALS)
            except (OSError, ValueError, NotImplementedError):
                pass  # the way below says what is wrong
        # Until the child has dropped this process's handlers, they would swallow a signal that is meant for it.
        blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
            return pid
        try:
            die_with_parent()
            take_terminal() if terminal else os.setsid()  # so that the command's `kill 0` can't reach its watchdog
            for signum in _RESET_SIGNALS:
                signal.signal(signum, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
            os.execvpe(command[0], command, env)
        except (OSError, ValueError) as error:
            os.write(2, f"cannot run {os.fsdecode(command[0])}: {error}\n".encode(errors="replace"))
        finally:
            os._exit(127)

    def nap(self, seconds: float) -> None:
        if select.select([self.wake], [], [], seconds)[0]:
            os.read(self.wake, 4096)

    def reap(self) -> bool:
        """Collect exit codes, and say whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self.statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def alive(self, spare: str = "") -> list[int]:
        found = [pid for pid, name in _descendants().items() if not spare or name != spare]
        return found if _LINUX else found + marked(self.mark)

    def has_descendants(self) -> bool:
        """On Linux orphans become its children, so it need not look through all processes."""
        has_children = self.reap()
        return has_children if _LINUX else bool(self.alive())

    def end_all(self) -> None:
        if not self.told and self.has_descendants():
            self.nap(0.02)  # a sandbox's first process ends a moment after its command
        if not self.has_descendants():
            return
        # bubblewrap would answer SIGTERM by killing its whole namespace, with no grace.
        send(self.alive(spare="bwrap"), signal.SIGTERM)
        began = time.monotonic()
        while self.has_descendants():
            hurried = signal.SIGUSR1 in self.told or self.orphaned()
            if time.monotonic() - began >= (min(self.grace, SHORT_GRACE) if hurried else self.grace):
                send(self.alive(), signal.SIGKILL)
            self.nap(0.05)

    def clean_up(self, command: "list[Any]", env: "dict[Any, Any]") -> None:
        _detach(1, 2)  # nobody may be left to read them
        self.mark = f"cleanup/{self.mark}"  # so that a quick resume does not take it for a leftover
        pid = self.start(command, env)
        began = time.monotonic()
        while self.reap() and pid not in self.statuses and time.monotonic() - began < CLEANUP_LIMIT:
            self.nap(0.25)
        self.end_all()


def _detach(*streams: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in streams:
        os.dup2(nowhere, stream)
    os.close(nowhere)


def take_terminal() -> None:
    """Become the terminal's foreground job, which hears of its size."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.tcsetpgrp(0, os.getpid())
    signal.signal(signal.SIGTTOU, signal.SIG_DFL)
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # no shell is there to undo a Ctrl-Z


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if _LINUX:
        prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[attr-defined, arg-type, unused-ignore]
        _ctypes.call_function(prctl, (option, int(value), 0, 0, 0))


def _from_json(text: str) -> "Any":
    from _json import make_scanner

    class Settings:
        strict, parse_float, parse_int = True, float, int
        object_hook = object_pairs_hook = parse_constant = None

    return make_scanner(Settings())(text, 0)[0]  # type: ignore[arg-type]


def main() -> int:
    """Run the command in the variable `ORDERS`, with this process's arguments added."""
    orders = _from_json(os.environ.pop(ORDERS))
    env = {name: value for name, value in os.environ.items() if name not in orders["drop"]}
    watchdog = Watchdog(orders["parent"])
    pid_file = os.open(orders["pid_file"] or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(pid_file, b"%d" % os.getpid())
    code = watchdog.watch(orders | {"command": orders["command"] + sys.argv[1:]}, env | orders["env"])
    if orders["pid_file"]:
        os.ftruncate(pid_file, 0)  # which tells the harness that there is nothing left to look for
    return code


def serve() -> int:
    """Run the commands that arrive on standard input, which is a socket, until that closes or a signal comes.

    Each is one byte that carries three descriptors (the folder, the output and the error output), and then
    its orders. The answer is one byte, the exit code. After a signal, the process exits with that code instead.
    """
    import socket

    channel = socket.socket(fileno=os.dup(0))
    _detach(0)
    watchdog = Watchdog(os.getppid())
    while not watchdog.told:
        if channel.fileno() not in select.select([channel.fileno(), watchdog.wake], [], [])[0]:
            watchdog.nap(0)
            continue
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 3)
        if not descriptors:
            return 0
        os.fchdir(descriptors[0])
        os.dup2(descriptors[1], 1)
        os.dup2(descriptors[2], 2)
        for descriptor in descriptors:
            os.close(descriptor)
        with channel.makefile("rb") as incoming:
            orders = marshal.load(incoming)
        watchdog.parent = orders["parent"]
        code = watchdog.watch(orders, orders["env"])
        if watchdog.told:
            return code
        _detach(1, 2)
        os.chdir("/")
        channel.sendall(bytes([code]))
    return 128 + min(watchdog.told)


def start() -> None:
    os._exit(main() if ORDERS in os.environ else serve())
