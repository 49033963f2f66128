"""The runner for this machine: it builds a commit in a clean checkout, and runs the pinned eval there."""

import asyncio
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_team.errors import EatError
from agent_team.journal.events import Calibration
from agent_team.journal.journal import Journal
from agent_team.machine.archive import unpack
from agent_team.machine.disk import has_no_room, is_disk_full
from agent_team.machine.files import clean_bytes, remove, small_file_hash
from agent_team.machine.git.checkout import Checkout
from agent_team.machine.gpu.devices import LEASED, Gpu, showing_only
from agent_team.machine.gpu.leases import CPU, Blocker, Lease, Leases
from agent_team.machine.process.commands import MAX_OUTPUT, Command, Finished
from agent_team.runners.commands import RemoteCommand
from agent_team.runners.in_checkout import (
    command_build,
    moved_command,
    pack_changes,
    require_built,
    write_times,
)
from agent_team.runners.plugin import RunnerPlan, RunnerRequest
from agent_team.runners.protocol import (
    INVALID_CONTENT,
    NOTHING_TO_CORRUPT,
    RUN_VARIABLES,
    Build,
    Measurement,
    Need,
)
from agent_team.runners.rewind import Rewinder
from agent_team.runners.score import BadScore, read_metrics, read_score
from agent_team.task.paths import is_cache
from agent_team.units import clip, show_duration, some
from agent_team.workspace.workspace import Access, Workspace

COULD_NOT_MEASURE = 75
_KEPT_OUTPUT = 20_000
_MAX_LEFTOVERS = 500
_SIGNALLED = {
    code for s in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM) for code in (-s, 128 + s)
}


@dataclass
class _Made:
    checkout: Checkout
    rewinder: Rewinder = field(init=False)
    leftovers: dict[str, int] = field(default_factory=dict)
    """The editable files that the eval made, each with the time when it was written."""


def plugin(request: RunnerRequest) -> RunnerPlan:
    def open_runner(workspace: Workspace, journal: Journal, commit: str) -> "nullcontext[LocalRunner]":
        return nullcontext(LocalRunner(workspace, Leases(workspace.gpus, workspace.env)))

    return RunnerPlan(open_runner)


class LocalRunner:
    """Builds each commit as soon as it is admitted. A remote runner runs one of these on each node."""

    remote = None
    width = 1  # candidates would share this machine's cores and memory

    def __init__(self, workspace: Workspace, leases: Leases, heldout: Path | None = None) -> None:
        self.workspace = workspace
        self.leases = leases
        self._heldout = heldout or workspace.repo.root / workspace.task.heldout
        self.made: dict[Build, _Made] = {}

    @property
    def device_kind(self) -> str:
        return " + ".join(sorted({gpu.name for gpu in self.workspace.gpus})) or CPU

    async def admit(self, build: Build) -> None:
        self.made[build] = _Made(self.workspace.slots.take(build.kind))
        await self.rebuild(build)

    async def discard(self, build: Build) -> None:
        if made := self.made.pop(build, None):
            self.workspace.slots.release(made.checkout)

    def open_device(self, need: Need) -> "LocalDevice":
        return LocalDevice(self, need, self.leases)

    async def execute(
        self, command: RemoteCommand, path: str, need: Need, hear: Callable[[int, bytes], None]
    ) -> tuple[int, list[str]]:
        device = self.open_device(need)
        async with command_build(self, command, path, self.workspace.places.work) as build:
            require_built(build)
            try:
                await device.hold()
                done, remarks = await device.run_command(build, command, hear)
            finally:
                await device.close()
        return done.code, remarks

    async def rebuild(self, build: Build) -> None:
        workspace = self.workspace
        made = self.made[build]
        checkout = made.checkout
        await workspace.reset_for_scripts(checkout, build.commit)
        if build.heldout:
            _lay_heldout(self._heldout, checkout.root / workspace.task.heldout)
        if build.archive:
            with build.archive.open("rb") as archive:
                await asyncio.to_thread(unpack, archive, checkout.root)
        # Without a script to run, the fresh checkout is already the build, and one look at it is enough.
        has_scripts = workspace.task.has_build_scripts
        if has_scripts:
            made.rewinder = await asyncio.to_thread(Rewinder, checkout)
        try:
            env = await workspace.environment(checkout, build.path, "eval")
        except EatError as error:
            build.failure = Measurement(failure=str(error), unmeasured=is_disk_full(error, [checkout.root]))
            return
        # A score must depend on the commit alone, so the record and the memory that an eval gets are empty.
        (memory := checkout.scratch / "record/memory").mkdir(parents=True)
        withheld = {*workspace.withheld(env), *RUN_VARIABLES}
        if build.archive and workspace.task.config.eval_cost:  # or a paid eval could start unbooked
            withheld |= set(workspace.task.config.eval_env)
        build.env = {name: value for name, value in env.items() if name not in withheld}
        build.env |= {"EAT_RUN": str(memory.parent), "EAT_MEMORY": str(memory)}
        if (argv := workspace.task.script("build.sh")) and not build.archive:
            limit = max(workspace.task.config.shell_timeout, workspace.task.config.eval_timeout or 0)
            # Compilers ask the GPUs for their architecture, so a build sees them, though it holds none.
            command = await asyncio.to_thread(
                self.command, build, argv, showing_only(workspace.gpus, build.env | {LEASED: "1"})
            )
            done = await workspace.processes.run(command, limit)
            build.failure = _failure(done, "the build", limit, checkout.root)
        if has_scripts:
            await asyncio.to_thread(made.rewinder.built)
        else:
            made.rewinder = await asyncio.to_thread(Rewinder, checkout)
        if build.corrupt:
            _corrupt(build, made)

    def command(self, build: Build, argv: Sequence[str], env: Mapping[str, str]) -> Command:
        workspace = self.workspace
        checkout = self.made[build].checkout
        readable = [self._heldout] if build.heldout else []
        sandbox = workspace.sandbox(checkout, env, Access(readable=readable, hidden=workspace.logins()))
        cleanup = [] if build.archive else workspace.task.script("cleanup.sh")
        return Command([*sandbox, *argv], checkout.root, env, [*sandbox, *cleanup] if cleanup else ())


class LocalDevice:
    """A lease on this machine's GPUs or on its CPU slot. After the first, it keeps to the same GPUs."""

    place = ""

    def __init__(self, runner: LocalRunner, need: Need, leases: Leases) -> None:
        self._runner = runner
        self._workspace = runner.workspace
        self._need = need
        self._leases = leases
        self.among = need.among
        self.lease: Lease | None = None
        self._held = AsyncExitStack()

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.lease.gpus if self.lease else ()

    async def prepare(self, build: Build, beside: Build | None = None) -> None:
        if not await asyncio.to_thread(self._runner.made[build].rewinder.rewind):
            await self.release()
            await self._runner.rebuild(build)

    async def hold(self) -> None:
        need = self._need
        if self.lease or not (self.among or need.timed):
            return

        def on_wait(blockers: tuple[Blocker, ...]) -> None:
            need.on_wait(tuple(f"{blocker.who} on {blocker.device}" for blocker in blockers))

        taking = self._leases.take(need.who, among=self.among, count=need.count, on_wait=on_wait)
        try:
            self.lease = await self._held.enter_async_context(taking)
        finally:
            need.on_wait(())
        self.among = self.lease.gpus
        if gpus := tuple(gpu.index for gpu in self.lease.gpus):
            need.on_hold("", gpus, True)
            self._held.callback(need.on_hold, "", gpus, False)

    async def release(self, *, wholly: bool = False) -> None:
        self.lease = None
        await self._held.aclose()

    async def close(self) -> None:
        await self.release()

    async def run(
        self, build: Build, extra: Mapping[str, str], timeout: float, known: Calibration | None
    ) -> Measurement:
        task = self._workspace.task
        lease = self.lease
        argv = ["bash", f"{task.heldout}/eval.sh"] if build.heldout else task.script("eval.sh")
        command = await asyncio.to_thread(self._command, build, argv, extra)
        done = await self._workspace.processes.run(
            command, timeout, lease.watch if lease and lease.gpus else None
        )
        result = await self._judge(build, done, timeout, known)
        return replace(result, disturbed=lease.disturbed, unwatched=lease.unwatched) if lease else result

    async def execute(
        self, build: Build, argv: Sequence[str], hear: Callable[[int, bytes], None]
    ) -> Finished:
        """Run any command where the eval would run."""
        command = await asyncio.to_thread(self._command, build, argv, {})
        return await self._workspace.processes.run(replace(command, hear=hear), None)

    async def run_command(
        self, build: Build, command: RemoteCommand, hear: Callable[[int, bytes], None]
    ) -> tuple[Finished, list[str]]:
        """Run it, give the device back, and fill its archive with what it changed. Returns remarks too."""
        made = self._runner.made[build]
        tree = made.checkout.root
        built, _ = await asyncio.to_thread(made.rewinder.touched)
        stamps = await asyncio.to_thread(write_times, tree, built)
        done = await self.execute(build, moved_command(command.argv, command.root, command.cwd, tree), hear)
        await self.release()
        touched, _ = await asyncio.to_thread(made.rewinder.touched)
        later = await asyncio.to_thread(write_times, tree, built)
        touched -= {path for path in built if later[path] == stamps[path]}
        left = await asyncio.to_thread(
            pack_changes, tree, touched, self._workspace.task.links, command.archive
        )
        remarks = [f"Too large to bring back: {some(left)}."] if left else []
        if done.cut:
            remarks.append("It printed too much, and was ended.")
        return done, remarks

    async def keep_leftovers(self, build: Build) -> dict[str, str]:
        made = self._runner.made[build]
        rules = self._workspace.task.rules
        root = made.checkout.root
        rewinder = made.rewinder
        new = {
            path for path in build.touched - rewinder.existed if rules.may_edit(path) and not is_cache(path)
        }
        new -= {str(file.relative_to(root)) for file in rewinder.products() if file.is_relative_to(root)}
        hashes = {
            path: digest for path in sorted(new)[:_MAX_LEFTOVERS] if (digest := small_file_hash(root / path))
        }
        if hashes:
            made.leftovers = {path: (root / path).stat().st_mtime_ns for path in hashes}
            rewinder.built()
        return hashes

    async def untouched_leftovers(self, build: Build) -> list[str]:
        made = self._runner.made[build]
        files = ((path, made.checkout.root / path, written) for path, written in made.leftovers.items())
        return [
            path for path, file, written in files if file.is_file() and file.stat().st_mtime_ns == written
        ]

    def _command(self, build: Build, argv: Sequence[str], extra: Mapping[str, str]) -> Command:
        env = showing_only(self.gpus, {**build.env, **extra, LEASED: "1"})
        return self._runner.command(build, argv, env)

    async def _judge(
        self, build: Build, done: Finished, timeout: float, known: Calibration | None
    ) -> Measurement:
        rewinder = self._runner.made[build].rewinder
        touched, planted = await asyncio.to_thread(rewinder.touched)
        build.touched |= touched
        build.installs |= bool(planted)
        if known:
            rules = self._workspace.task.rules
            tampered = rules.tampered(touched, rewinder.existed, known.products)
            if not known.installs:
                tampered = planted + tampered
            if tampered:
                return _failed(
                    done, f"protected paths were changed while it was built or run: {some(tampered)}"
                )
        if failure := _failure(done, "the eval", timeout, self._runner.made[build].checkout.root):
            return failure
        stdout = done.stdout.decode(errors="replace")
        try:
            score = read_score(stdout)
        except BadScore as error:
            hint = "; it must go to standard output" if b"SCORE:" in done.stderr else ""
            return _failed(done, f"{error}{hint}")
        return Measurement(
            score, output=clip(done.output, _KEPT_OUTPUT), seconds=done.seconds, metrics=read_metrics(stdout)
        )


def was_killed(done: Finished) -> bool:
    return not done.cut and done.code in _SIGNALLED


def _corrupt(build: Build, made: _Made) -> None:
    products = [file for file in made.rewinder.products() if not file.is_relative_to(made.checkout.shims)]
    # The sandbox leaves empty files behind, as places to mount on.
    if not any(file.lstat().st_size for file in products):
        build.failure = NOTHING_TO_CORRUPT
        return
    for file in (*products, *(made.checkout.root / path for path in build.corrupt)):
        file.unlink(missing_ok=True)
        file.write_bytes(INVALID_CONTENT)
    made.rewinder.built()


def _lay_heldout(source: Path, target: Path) -> None:
    """Copies, so that a script that looks around from its own place finds the checkout. Bulk is linked."""

    def copy(original: str, copied: str) -> None:
        if original.endswith(".sh"):
            Path(copied).write_bytes(clean_bytes(Path(original).read_bytes()))
            Path(copied).chmod(0o755)
        elif Path(original).stat().st_size > 2**20:
            Path(copied).symlink_to(original)
        else:
            shutil.copy2(original, copied)

    remove(target)
    shutil.copytree(source, target, symlinks=True, copy_function=copy)


def _failed(done: Finished, failure: str, unmeasured: bool = False) -> Measurement:
    return Measurement(
        None, failure, unmeasured, clip(done.output, _KEPT_OUTPUT), done.seconds, was_killed(done)
    )


def _failure(done: Finished, what: str, timeout: float, folder: Path) -> Measurement | None:
    if done.cut == "timeout":
        return _failed(done, f"{what} timed out after {show_duration(timeout)}")
    if done.cut == "flood":
        return _failed(done, f"{what} printed more than {MAX_OUTPUT // 2**20} MiB")
    if done.code == COULD_NOT_MEASURE:
        return _failed(done, f"{what} could not measure (exit {COULD_NOT_MEASURE})", unmeasured=True)
    if done.code and has_no_room(folder):  # that says nothing about the commit
        return _failed(done, f"{what} failed while the disk was full", unmeasured=True)
    return _failed(done, f"{what} exited with code {done.code}") if done.code else None
