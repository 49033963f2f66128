"""Building a commit in a clean checkout, and running the pinned eval there once."""

import asyncio
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent_team.errors import EatError
from agent_team.journal.events import Calibration
from agent_team.machine.checkout import Checkout
from agent_team.machine.files import clean_bytes, remove
from agent_team.machine.gpus import LEASED, showing_only
from agent_team.machine.leases import Lease
from agent_team.machine.process import MAX_OUTPUT, Command, Finished
from agent_team.referee.rewind import Rewinder
from agent_team.referee.score import BadScore, read_score
from agent_team.task.site import Access, Site
from agent_team.units import clip, show_duration, some

COULD_NOT_MEASURE = 75
_KEPT_OUTPUT = 20_000


@dataclass(frozen=True)
class Measurement:
    score: float | None = None
    failure: str = ""
    unmeasured: bool = False
    """The failure says nothing about the commit."""
    output: str = ""
    seconds: float = 0

    def as_failure(self) -> "Measurement":
        """For a result that does not count: a score of 0 has no failure of its own."""
        return (
            self
            if self.failure
            else Measurement(failure="it scored 0, which means incorrect", output=self.output)
        )


@dataclass
class Build:
    """A checkout that is ready to be measured, many times over."""

    commit: str
    checkout: Checkout
    path: str
    heldout: bool = False
    env: dict[str, str] = field(default_factory=dict)
    failure: Measurement | None = None
    rewinder: Rewinder = field(init=False)
    installs: bool = False
    touched: set[str] = field(default_factory=set)
    """What the build and the runs created or changed in the tree."""


class LocalRunner:
    def __init__(self, site: Site) -> None:
        self._site = site

    async def build(self, commit: str, path: str, kind: str, *, heldout: bool = False) -> Build:
        build = Build(commit, self._site.slots.take(kind), path, heldout)
        try:
            await self.rebuild(build)
        except BaseException:
            self.discard(build)
            raise
        return build

    def discard(self, build: Build) -> None:
        self._site.slots.release(build.checkout)

    async def run(
        self,
        build: Build,
        lease: Lease | None,
        extra: Mapping[str, str],
        timeout: float,
        known: Calibration | None,
    ) -> Measurement:
        """`known` says what the eval itself writes. Until that is known, nothing counts as tampering."""
        if build.failure:
            return build.failure
        task = self._site.task
        argv = ["bash", f"{task.heldout}/eval.sh"] if build.heldout else task.script("eval.sh")
        env = showing_only(lease.gpus if lease else (), {**build.env, **extra, LEASED: "1"})
        command = await asyncio.to_thread(self._command, build, argv, env)
        done = await self._site.processes.run(command, timeout, lease.watch if lease else None)
        touched, planted = await asyncio.to_thread(build.rewinder.touched)
        build.touched |= touched
        build.installs |= bool(planted)
        if known and (
            tampered := planted * (not known.installs)
            + task.rules.tampered(touched, build.rewinder.existed, known.products)
        ):
            return _failed(done, f"protected paths were changed while it was built or run: {some(tampered)}")
        if failure := _failure(done, "the eval", timeout):
            return failure
        try:
            score = read_score(done.stdout.decode(errors="replace"))
        except BadScore as error:
            hint = "; it must go to standard output" if b"SCORE:" in done.stderr else ""
            return _failed(done, f"{error}{hint}")
        return Measurement(score, output=clip(done.output, _KEPT_OUTPUT), seconds=done.seconds)

    async def rebuild(self, build: Build) -> None:
        site, checkout = self._site, build.checkout
        await site.reset_for_scripts(checkout, build.commit)
        if build.heldout:
            _lay_heldout(site.repo.root / site.task.heldout, checkout.root / site.task.heldout)
        build.rewinder = await asyncio.to_thread(Rewinder, checkout)
        try:
            env = await site.environment(checkout, build.path, "eval")
        except EatError as error:
            build.failure = Measurement(failure=str(error))
            return
        # A score must depend on the commit alone, so the record and the memory that an eval gets are empty.
        (memory := checkout.scratch / "record/memory").mkdir(parents=True)
        withheld = site.withheld(env)
        build.env = {name: value for name, value in env.items() if name not in withheld}
        build.env |= {"EAT_RUN": str(memory.parent), "EAT_MEMORY": str(memory)}
        if argv := site.task.script("build.sh"):
            limit = max(site.task.config.shell_timeout, site.task.config.eval_timeout or 0)
            # Compilers ask the GPUs for their architecture, so a build sees them, though it holds none.
            command = await asyncio.to_thread(
                self._command, build, argv, showing_only(site.gpus, build.env | {LEASED: "1"})
            )
            build.failure = _failure(await site.processes.run(command, limit), "the build", limit)
        await asyncio.to_thread(build.rewinder.built)

    def _command(self, build: Build, argv: list[str], env: Mapping[str, str]) -> Command:
        site = self._site
        readable = [site.repo.root / site.task.heldout] if build.heldout else []
        wall = site.wall(build.checkout, env, Access(readable=readable, hidden=site.logins()))
        cleanup = site.task.script("cleanup.sh")
        return Command([*wall, *argv], build.checkout.root, env, [*wall, *cleanup] if cleanup else ())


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
    return Measurement(None, failure, unmeasured, clip(done.output, _KEPT_OUTPUT), done.seconds)


def _failure(done: Finished, what: str, timeout: float) -> Measurement | None:
    if done.cut == "timeout":
        return _failed(done, f"{what} timed out after {show_duration(timeout)}")
    if done.cut == "flood":
        return _failed(done, f"{what} printed more than {MAX_OUTPUT // 2**20} MiB")
    if done.code == COULD_NOT_MEASURE:
        return _failed(done, f"{what} could not measure (exit {COULD_NOT_MEASURE})", unmeasured=True)
    return _failed(done, f"{what} exited with code {done.code}") if done.code else None
