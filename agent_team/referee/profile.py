"""Profiles a commit where its eval would run: in a clean checkout, built, confined and under a lease."""

import asyncio
import json
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from agent_team.errors import EatError, UsageError
from agent_team.machine.archive import unpack
from agent_team.machine.files import remove, walk
from agent_team.machine.gpu.devices import Gpu
from agent_team.profiling.recorder import MAX_LINES, SUMMARY
from agent_team.referee.evaluator import Evaluator, Waiting
from agent_team.runners.commands import RemoteCommand
from agent_team.task.task import Task
from agent_team.units import clip, printable

SCRIPT = "profile.sh"
_RAW = ".eat-profile"  # in the checkout, as only its files come back from a runner
_MAX_TEXT = 8000
_MAX_FAILURE_LINES = 20
_RUNS = 12  # a GPU profile runs the command several times, and each run is slower than an eval


def has_profile(task: Task) -> bool:
    """Whether the task says what to profile."""
    return bool(task.script(SCRIPT) or task.config.profile)


def profile_arguments(task: Task) -> list[str]:
    """What follows `eat profile` to profile the task. With no command of its own, that is its eval."""
    config = task.config
    # Without its secrets, nothing that is paid for can start unbooked.
    unpaid = ["env", *(f"-u{name}" for name in config.eval_env)] if config.eval_cost else []
    if script := task.script(SCRIPT):
        return ["--script", "--", *unpaid, *script]
    if config.profile:
        return ["--", *unpaid, "bash", "-c", config.profile]
    if config.eval_cost:
        raise UsageError(
            "This task's eval costs money, so it is not profiled. Name a command: `eat profile -- COMMAND`, "
            f"or `profile:` in {task.folder}/config.yaml."
        )
    return ["--", *task.script("eval.sh")]


async def profile_commit(
    evaluator: Evaluator,
    commit: str,
    path: str,
    folder: Path,
    among: Sequence[Gpu] = (),
    waiting: Waiting = nullcontext,
) -> str:
    """The summary, or why there is none. `folder` is replaced by the raw profile."""
    _, summary = await try_to_profile(evaluator, commit, path, folder, among, waiting)
    return summary


async def try_to_profile(
    evaluator: Evaluator, commit: str, path: str, folder: Path, among: Sequence[Gpu], waiting: Waiting
) -> tuple[int, str]:
    """The same, with the command's exit code."""
    redact = evaluator.journal.redact
    arguments = ["--into", _RAW, *profile_arguments(evaluator.workspace.task)]
    try:
        code, output = await _run(evaluator, commit, path, arguments, folder, among, waiting)
    except EatError as error:
        head, *rest = printable(redact(f"No profile: {error}")).splitlines()
        return 1, clip("\n".join([head, *rest[-_MAX_FAILURE_LINES:]]), _MAX_TEXT)
    for name in ("output.txt", SUMMARY):
        file = folder / name
        if file.is_file() and not file.is_symlink():
            file.write_text(redact(file.read_text("utf-8", errors="replace")), "utf-8")
    lines = printable(redact(output)).strip().splitlines()
    return code, clip("\n".join(lines[-MAX_LINES:]), _MAX_TEXT)


async def try_profilers(evaluator: Evaluator, commit: str) -> dict[str, str]:
    """Why each profiler fails under the agents' isolation; empty for one that works."""
    _, output = await _run(evaluator, commit, "0/profile", ["--try"], None, (), nullcontext)
    try:
        found: dict[str, str] = json.loads(output.splitlines()[-1])
    except (IndexError, ValueError):
        raise EatError(f"the trial failed: {clip(output.strip(), 500)}") from None
    return found


async def _run(
    evaluator: Evaluator,
    commit: str,
    path: str,
    arguments: Sequence[str],
    folder: Path | None,
    among: Sequence[Gpu],
    waiting: Waiting,
) -> tuple[int, str]:
    workspace = evaluator.workspace
    config = workspace.task.config
    known = evaluator.calibration
    limit = _RUNS * (config.eval_timeout or (known.seconds if known else 3600)) + 300
    argv = ["eat", "profile", "--limit", str(limit), *arguments]
    usable = among if len(among) >= config.eval_gpus else workspace.gpus
    need = evaluator.need(path, usable, config.eval_gpus, waiting)
    output = bytearray()

    def hear(_stream: int, data: bytes) -> None:
        output.extend(data)

    await evaluator.gate.passed()
    with tempfile.TemporaryDirectory(dir=workspace.places.work) as back, tempfile.TemporaryFile() as files:
        command = RemoteCommand(argv, str(workspace.repo.root), ".", commit, files, built=True)
        code, _ = await evaluator.runner.execute(command, path, need, hear)
        files.seek(0)
        await asyncio.to_thread(unpack, files, Path(back))
        await asyncio.to_thread(_keep, Path(back, _RAW), folder)
    return code, output.decode(errors="replace")


def _keep(raw: Path, folder: Path | None) -> None:
    """Agents' code wrote `raw`, and the harness is not confined, so only plain files are kept."""
    if folder is None or raw.is_symlink() or not raw.is_dir():
        return
    for _, entry in walk(raw):
        if not (entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)):
            remove(Path(entry.path))
    folder.parent.mkdir(parents=True, exist_ok=True)
    remove(folder)
    shutil.move(raw, folder)
