"""Profiles a command where it is called. The caller holds the lease."""

import resource
import secrets
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.home import PYTHON
from agent_team.profiling import amd, native, nvidia, python, tiny_kernel
from agent_team.profiling.target import Target, Unavailable, show_seconds
from agent_team.units import clip, printable

MAX_LINES = 38  # and one more says where the raw profile is
SUMMARY = "summary.txt"
RAW_FOLDER = "EAT_PROFILE_DIR"
_MAX_WIDTH = 200
_MAX_FAILURE_LINES = 12
_GPU_PROFILERS = {"nvidia": nvidia, "amd": amd}


@dataclass(frozen=True)
class CpuRun:
    """One run of the command under the Python sampler and perf."""

    code: int
    output: str
    seconds: float
    cpu_seconds: float
    python: python.Samples
    native: native.Samples
    remarks: tuple[str, ...] = ()


def leased_vendor(env: Mapping[str, str]) -> str | None:
    """Whose GPU the lease shows, if any."""
    if not env.get("EAT_GPUS", "").strip():
        return None
    return "amd" if env.get("ROCR_VISIBLE_DEVICES") else "nvidia"


def new_folder_name(who: str) -> str:
    """For one profile's raw files, among the run's artifacts."""
    return f"profile_{time.strftime('%Y%m%d_%H%M%S')}_{who}_{secrets.token_hex(2)}"


def record(target: Target, root: Path, *, is_script: bool) -> tuple[int, str]:
    """Profile a command, and return its exit code and the summary.

    For a task's own script, the summary begins with what it prints. No GPU profiler is put around such a
    script, since it may start one, and they do not nest.
    """
    if not shutil.which(target.argv[0], path=target.env.get("PATH")):
        raise UsageError(f"Cannot run {target.argv[0]}: there is no such program.")
    target.folder.mkdir(parents=True, exist_ok=True)
    target = replace(target, env={**target.env, RAW_FOLDER: str(target.folder)})
    run = _run_on_cpu(target)
    gpu_lines = []
    if (vendor := leased_vendor(target.env)) and not is_script and not run.code:
        try:
            gpu_lines = _GPU_PROFILERS[vendor].profile(target)
        except Unavailable as error:
            gpu_lines = [f"No GPU profile: {error}."]
    lines = summarise(shlex.join(target.argv), run, gpu_lines, root, shows_output=is_script)
    summary = printable("\n".join(lines))
    (target.folder / SUMMARY).write_text(f"{summary}\n", encoding="utf-8", errors="replace")
    return run.code, summary


def summarise(
    command: str, run: CpuRun, gpu_lines: list[str], root: Path, *, shows_output: bool
) -> list[str]:
    """At most MAX_LINES. The two CPU tables share what the rest leaves."""
    times = f"{show_seconds(run.seconds)} ({show_seconds(run.cpu_seconds)} of CPU time)"
    lines = [f"`{clip(' '.join(command.split()), 120)}` took {times} under the profilers."]
    printed = [clip(line, _MAX_WIDTH) for line in run.output.splitlines() if line.strip()]
    if run.code:
        lines.append(f"It failed with exit code {run.code}.")
        lines += printed[-_MAX_FAILURE_LINES:]
    elif shows_output and len(printed) >= MAX_LINES:
        return [*lines, *printed[: MAX_LINES - 2], "The rest is in output.txt."]
    elif shows_output:
        lines += printed
    lines += gpu_lines
    left = MAX_LINES - len(lines) - len(run.remarks)
    kept_for_native = len(native.summarise(run.native, left // 3))
    python_lines = python.summarise(run.python, root, left - kept_for_native)
    native_lines = native.summarise(run.native, left - len(python_lines))
    return [*lines, *python_lines, *native_lines, *run.remarks][:MAX_LINES]


def _run_on_cpu(target: Target) -> CpuRun:
    remarks = []
    try:
        perf = native.recorder(target)
    except Unavailable as error:
        perf = []
        remarks.append(f"No profile of native code: {error}.")
    with tempfile.TemporaryDirectory(prefix="eat-sampler-") as hook:
        sampled = replace(target, env=python.sampling(target.env, Path(hook)))
        cpu_before = _cpu_seconds()
        started = time.perf_counter()
        # perf ends itself with the signal that ended its command. The shell makes that an exit code.
        code, output = sampled.run_under([*perf, "sh", "-c", '"$@"; exit', "sh"], "output.txt")
        seconds = time.perf_counter() - started
        cpu_seconds = _cpu_seconds() - cpu_before
        stacks = python.read_samples(Path(hook))
    if stacks:
        (target.folder / "python.folded").write_text(python.folded(stacks), "utf-8", errors="replace")
    functions = native.read_samples(target, perf[0]) if perf else native.Samples()
    if not stacks and native.interpreter_share(functions) > 0.5:
        remarks.append(
            "Python's functions were not sampled. `python -I`, `-E` and `-S` shut the sampler out."
        )
    return CpuRun(code, output, seconds, cpu_seconds, stacks, functions, tuple(remarks))


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def try_profilers(env: Mapping[str, str]) -> dict[str, str]:
    """For each profiler that this machine calls for, why it fails; empty if it works."""
    with tempfile.TemporaryDirectory(prefix="eat-profile-") as folder:
        busy = Target([sys.executable, "-c", "for _ in range(10**6): pass"], env, Path(folder))
        run = _run_on_cpu(busy)
        found = {
            "Python": "" if run.python else "its sampler recorded nothing",
            "perf": "" if run.native else " ".join(run.remarks) or "it recorded nothing",
        }
        if vendor := leased_vendor(env):
            profiler = _GPU_PROFILERS[vendor]
            try:
                launches = profiler.time_kernels(replace(busy, argv=[*PYTHON, tiny_kernel.__file__, vendor]))
                found[profiler.NAME] = "" if launches else "it did not see a kernel that was launched"
            except Unavailable as error:
                found[profiler.NAME] = f"No GPU profile: {error}."
    return found
