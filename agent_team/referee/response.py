"""Runs the eval with the editable code slowed down, to see whether the score follows that code's speed."""

import asyncio
import json
import re
import statistics
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_team.journal.events import Calibration
from agent_team.journal.ledger import BudgetScope
from agent_team.machine.git.repo import Entry, Repo
from agent_team.referee.ceiling import Clock, Slowed
from agent_team.referee.evaluator import EvalSession, Evaluator
from agent_team.runners.protocol import Measurement, RunOptions
from agent_team.task.definitions import C_SUFFIXES, definitions, only_code
from agent_team.task.task import Task

_PATH = "0/doctor"
_FIRST_FACTOR = 3.0
_MAX_FACTOR = 20.0
_MAX_PROBES = 3
_COMPILED = (*C_SUFFIXES, ".rs", ".go", ".pyx", ".zig", ".nim", ".swift", ".hs", ".ml", ".f", ".f90", ".s")
_LONG_CALL = 0.02  # seconds; ten of the probe's delays fall inside one


@dataclass(frozen=True)
class _Probed(RunOptions):
    script: str = ""
    factor: float = _FIRST_FACTOR

    @property
    def partial(self) -> bool:
        return True

    def variables(self) -> dict[str, str]:
        return super().variables() | {"BASH_ENV": self.script, "EAT_PROBE": f"{self.factor:g}"}


async def probe_response(
    evaluator: Evaluator,
    commit: str,
    calibration: Calibration,
    generated: Mapping[str, Any],
    budget: BudgetScope,
    is_settled: Callable[[Slowed], bool],
) -> Slowed | str:
    """The most hopeful of up to three probes, or why none could be made.

    `generated` is eat/measure.json, if `eat init` wrote the eval.
    """
    task = evaluator.workspace.task
    script = f"{task.folder}/.probe/start.sh"
    probes: list[Slowed] = []
    factor = _FIRST_FACTOR
    with_probe = await asyncio.to_thread(_with_probe, evaluator.workspace.repo, task, commit)
    async with (
        evaluator.built(with_probe, _PATH) as build,
        EvalSession(evaluator, _PATH, (budget,)) as session,
    ):
        while len(probes) < _MAX_PROBES:
            level = statistics.median(calibration.scores)
            if generated.get("reader"):
                # Under the probe a harness's means are scored, which exceed its usual medians by themselves.
                unslowed = await session.measure(build, options=_Probed(factor=1))
                level = unslowed.score or level
            result = await session.measure(build, options=_Probed(script=script, factor=factor))
            if not result.score or result.score < 0 or "eat_probe/wall" not in result.metrics:
                break
            probes.append(read_probe(result, factor, level, calibration, task.config.sign, generated))
            if is_settled(probes[-1]):
                return probes[-1]
            # A small share has to be slowed more to show through the noise, and that costs little time.
            slowed_share = probes[-1].slowed / max(calibration.seconds, 1e-3)
            factor = round(min(_MAX_FACTOR, max(_FIRST_FACTOR, 1 + 2 / max(slowed_share, 1e-3))))
    if not probes:
        return f"the eval gives no usable score while its code is slowed down ({result.as_failure().failure})"
    return max(probes, key=lambda probe: (probe.factor, probe.share))


def read_probe(
    result: Measurement,
    factor: float,
    level: float,
    calibration: Calibration,
    sign: int,
    generated: Mapping[str, Any],
) -> Slowed:
    """`level` is the score without the slowing."""
    seconds = {
        name: result.metrics[f"eat_probe/{name}"]
        for name in ("wall", "slowed", "paused", "added", "busy", "waiting")
    }
    clock: Clock = "unknown"
    whole = seconds["wall"]
    times = [value for name, value in result.metrics.items() if name.startswith("time/")]
    if generated and not (generated["reader"] or generated["figures"]):
        clock = "wall"
    elif generated:
        clock = "part" if _is_total(generated) else "repeat"
    if clock in ("wall", "part"):
        whole = sum(times)
    shortest = min(generated.get("cases", {}).values(), default=0)
    return Slowed(
        factor=factor,
        worsening=(level / (result.score or level)) ** sign,
        noise=statistics.pstdev(calibration.scores) / statistics.median(calibration.scores),
        slowed=seconds["slowed"],
        busy=seconds["busy"],
        waiting=seconds["waiting"],
        measured=max(whole - seconds["added"], whole / (2 * factor)),
        clock=clock,
        may_hide_delays=clock in ("part", "repeat") and (seconds["paused"] > 0 or shortest < _LONG_CALL),
    )


def _is_total(generated: Mapping[str, Any]) -> bool:
    """Whether the scored figures are the times of whole parts of the run, and not of one repeat."""
    kinds = {figure["kind"] for figure in generated["figures"].values()}
    return kinds == {"time"} and min(generated["cases"].values()) >= _LONG_CALL


def _with_probe(repo: Repo, task: Task, commit: str) -> str:
    """A child of the commit that also holds the probe."""
    files = {path: entry for path, entry in repo.files(commit).items() if entry.mode.startswith("100")}

    def text(path: str) -> str:
        return repo.blob(files[path].sha).decode(errors="replace")

    added = probe_files(task.folder, files, task.rules.may_edit, text)
    entries = {path: Entry("100644", repo.store(content)) for path, content in added.items()}
    return repo.commit(repo.overlay(commit, entries), "slowed down by eat doctor", commit)


def probe_files(
    folder: str, files: Collection[str], may_edit: Callable[[str], bool], text: Callable[[str], str]
) -> dict[str, bytes]:
    """The probe's code, and a plan that tells it which files and functions are editable."""
    editable = set(filter(may_edit, files))
    functions: dict[str, set[str]] = {"editable": set(), "fixed": set(), "called": set()}
    is_compiled = any(path.lower().endswith(_COMPILED) for path in editable)
    for path in (path for path in files if is_compiled and path.endswith(_COMPILED)):
        source = text(path)
        kind = "editable" if path in editable else "fixed"
        functions[kind] |= {function.name for function in definitions(path, source)}
        if kind == "fixed":
            functions["called"] |= set(re.findall(r"(\w+)\s*(?:<[^<>;]*>)?\(", only_code(source)))
    # Every symbol of a Go program begins with `main`, and an example may have a `main` of its own.
    if "main" in functions["fixed"]:
        functions["editable"].discard("main")
    plan = {
        "folder": folder,
        "editable": sorted(editable),
        "fixed": sorted(set(files) - editable),
        "is_compiled": is_compiled,
        "functions": {kind: sorted(names) for kind, names in functions.items()},
    }
    code = Path(__file__).with_name("probe").iterdir()
    added = {file.name: file.read_bytes() for file in code if file.is_file()}
    added["plan.json"] = json.dumps(plan).encode()
    return {f"{folder}/.probe/{name}": content for name, content in added.items()}
