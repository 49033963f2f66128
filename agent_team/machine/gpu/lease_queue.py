"""The machine-wide queue for devices: a folder of entries, each alive while its owner locks it."""

import json
import os
import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from agent_team.errors import EatError

SHARED_FOLDER = Path("/tmp/eat-leases")  # not TMPDIR, which differs between users and between jobs
ASLEEP_SECONDS = 60  # a waiter that is silent for so long (after Ctrl-Z, say) is passed over until it wakes
LASTING_SECONDS = 10  # a process that leaves sooner may only be the last lease's job ending


@dataclass(frozen=True)
class Stranger:
    """A process or a load that keeps a device busy without a lease."""

    key: str
    who: str
    pid: int | None
    since: float


@dataclass(frozen=True)
class QueueEntry:
    """A place in the queue, and then the lease. A device's key is a GPU's UUID, or "cpu"."""

    who: str
    wanted: tuple[str, ...]
    count: int
    holding: tuple[str, ...] = ()
    strangers: tuple[Stranger, ...] = ()
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    pid: int = field(default_factory=os.getpid)
    arrived: int = field(default_factory=time.monotonic_ns)  # one clock for all processes, never set back
    since: float = field(default_factory=time.time)
    awake: float = field(default_factory=time.time)

    def reserved(self, now: float) -> Collection[str]:
        """The devices that later arrivals must not take while this entry waits.

        Normally that is all that it could use, or a request for several devices would starve. But while
        unleased processes make the request impossible, which may last for days, the idle devices go to
        others.
        """
        busy = {stranger.key for stranger in self.strangers if now - stranger.since > LASTING_SECONDS}
        return self.wanted if len(self.wanted) - len(busy) >= self.count else busy


def ahead_of(entry: QueueEntry, others: Sequence[QueueEntry], now: float) -> list[QueueEntry]:
    """The waiters that come first, in their order."""
    waiting = (other for other in others if not other.holding and now - other.awake < ASLEEP_SECONDS)
    earlier = (other for other in waiting if (other.arrived, other.name) < (entry.arrived, entry.name))
    return sorted(earlier, key=lambda other: other.arrived)


def open_to(entry: QueueEntry, others: Sequence[QueueEntry], now: float) -> list[str]:
    """The wanted devices that nobody holds and no earlier waiter has reserved."""
    closed = {key for other in others for key in other.holding}
    closed.update(key for other in ahead_of(entry, others, now) for key in other.reserved(now))
    return [key for key in entry.wanted if key not in closed]


def _lock(path: Path) -> BaseFileLock:
    return FileLock(path, mode=0o666, blocking=False, thread_local=False)


class Queue:
    """The queue in one folder. No method waits: each is a few calls on small local files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: dict[str, tuple[QueueEntry, BaseFileLock]] = {}

    @contextmanager
    def joined(self, entry: QueueEntry) -> Iterator[None]:
        lock = _lock(self._folder / f"{entry.name}.lock")
        try:
            with self._explaining():
                make_folder(self._folder)
                lock.acquire()  # before the entry is written, or others would remove it as dead
            self._own[entry.name] = entry, lock
            self.update(entry)
            yield
        finally:
            self._own.pop(entry.name, None)
            self._remove(entry.name)
            lock.release()

    def restore(self) -> None:
        """Publish our entries again if somebody has cleared the folder away, as happens to /tmp."""
        for entry, lock in list(self._own.values()):
            if not (self._folder / f"{entry.name}.json").exists():
                with self._explaining():
                    make_folder(self._folder)
                    lock.release()
                    with suppress(Timeout):
                        lock.acquire()
                self.update(entry)

    def update(self, entry: QueueEntry) -> None:
        """Publish a new state of an entry that joined here."""
        draft = self._folder / f"{entry.name}.{secrets.token_hex(4)}.draft"
        with self._explaining():
            make_folder(self._folder)
            with draft.open("x") as file:
                os.fchmod(file.fileno(), 0o644)  # other users read it, whatever the umask
                file.write(json.dumps(asdict(entry)))
            draft.replace(self._folder / f"{entry.name}.json")
        self._own[entry.name] = entry, self._own[entry.name][1]

    def others(self, entry: QueueEntry) -> list[QueueEntry]:
        """Every other live entry. Those whose process has died are removed."""
        with self._explaining():
            names = [path.stem for path in self._folder.iterdir() if path.suffix == ".json"]
            found = [self._own[n][0] if n in self._own else self._read(n) for n in names if n != entry.name]
        return [other for other in found if other]

    def claim(self, entry: QueueEntry, keys: Sequence[str]) -> bool:
        """Turn the entry into a lease on these devices, if they are still open to it."""
        with self._explaining(), suppress(Timeout), _lock(self._folder / "claim.lock"):
            if set(keys) <= set(open_to(entry, self.others(entry), time.time())):
                self.update(replace(entry, holding=tuple(keys), strangers=(), since=time.time()))
                return True
        return False

    def _read(self, name: str) -> QueueEntry | None:
        try:
            fields = json.loads((self._folder / f"{name}.json").read_bytes())
            entry = QueueEntry(
                **{key: fields[key] for key in ("who", "count", "name", "pid", "arrived", "since", "awake")},
                wanted=tuple(fields["wanted"]),
                holding=tuple(fields["holding"]),
                strangers=tuple(Stranger(**stranger) for stranger in fields["strangers"]),
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None  # its owner has just left, or the file is not an entry
        try:
            with _lock(self._folder / f"{name}.lock"):
                self._remove(name)
        except Timeout:
            return entry
        return None

    def _remove(self, name: str) -> None:
        for suffix in ("json", "lock"):
            with suppress(OSError):  # an entry that stays behind is ignored, as it is unlocked
                (self._folder / f"{name}.{suffix}").unlink()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EatError(
                f"can't keep leases in {self._folder}: {error}. Make it a folder that you can write, "
                "or set EAT_LEASE_DIR to another that all runs on this machine share"
            ) from error


def lease_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("EAT_LEASE_DIR") or SHARED_FOLDER).expanduser().absolute()


def make_folder(folder: Path) -> Path:
    if folder == SHARED_FOLDER and folder.is_symlink():
        raise OSError(f"{folder} is a symbolic link, which any user could have left")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        # No sticky bit: every user removes dead entries, and opens the others' locks.
        folder.chmod(0o777)
    return folder
