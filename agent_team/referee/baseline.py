"""Measuring the starting point and the eval's noise, at the first launch and whenever the task changes."""

import hashlib
import json
import os
import statistics
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath

from agent_team.errors import EatError
from agent_team.journal.events import Calibration, Charged, TaskPinned
from agent_team.journal.ledger import Share
from agent_team.machine.files import append, write_whole
from agent_team.machine.git import Entry
from agent_team.referee.boundary import pinned_tree
from agent_team.referee.branch import run_ref, sync_best
from agent_team.referee.noise import calibrated, calibration_runs
from agent_team.referee.runner import Build, Measurement
from agent_team.referee.station import Lab, Station
from agent_team.units import show_score

PATH = "0/eval"
_FRESH_FOR = 24 * 3600
_MOST_PRODUCTS = 500


class Unmeasurable(EatError):
    def __init__(self, what: str, result: Measurement, hint: str = "") -> None:
        self.result = result
        output = f" The eval printed:\n\n{result.output.rstrip()}\n" if result.output.strip() else ""
        super().__init__(f"{what} cannot be scored: {result.failure}.{output}\n{hint}".rstrip())


async def calibrate(
    lab: Lab, commit: str, path: str, budget: Share, *, may_be_zero: bool = False
) -> Calibration:
    """Run the eval on one commit until its noise is known."""
    config, ledger = lab.site.task.config, lab.journal.history.ledger
    results: list[Measurement] = []
    scores: list[float] = []
    before = ledger.spent(path)
    async with lab.built(commit, path) as build, Station(lab, path, (budget,)) as station:
        while True:
            result = await station.measure(build)
            if result.score is None:
                raise Unmeasurable("The starting commit", result, _hint(lab, result))
            if not lab.counts(result.score) and not (may_be_zero and not scores):
                zero = Measurement(failure="it scored 0, which means incorrect", output=result.output)
                hint = "If the task starts from nothing, set `allow_zero_baseline: true` in eat/config.yaml."
                raise Unmeasurable("The starting commit", zero, f"{_hint(lab, result)} {hint}".strip())
            results.append(result)
            scores.append(result.score)
            seconds = statistics.median(result.seconds for result in results)
            usd = (ledger.spent(path) - before) / len(results)
            planned = config.calibration_runs or calibration_runs(seconds, usd, budget.usd)
            if not lab.counts(result.score) or calibrated(scores, planned):
                break
    output = f"{commit}: {' '.join(map(show_score, scores))}\n\n{results[-1].output}\n"
    append(
        lab.site.places.record / f"iter_{path.partition('/')[0]}/official_eval.txt",
        lab.journal.redact(output),
    )
    products = _products(lab, build, from_nothing=not lab.counts(scores[0]))
    return Calibration(scores=tuple(scores), seconds=seconds, device=lab.device, usd=usd, products=products)


async def pin_task(lab: Lab, source: str, budget: Share) -> None:
    """Make sure that the journal's scores belong to the task as `source` holds it, on this device."""
    history, repo, task = lab.journal.history, lab.site.repo, lab.site.task
    if not history.epoch:
        baseline = best = source
    else:
        called = _called_files_changed(lab, source)
        if lab.calibration and lab.calibration.device == lab.device and not called:
            return
        baseline, best = (
            _updated(lab, commit, source, called)
            for commit in (history.pinned.baseline_commit, history.best_commit)
        )
        repo.set_ref(run_ref(history, f"baseline/{history.epoch + 1}"), baseline)
    calibration = _take_saved(lab, baseline) or await calibrate(
        lab, baseline, PATH, budget, may_be_zero=task.config.allow_zero_baseline
    )
    best_score = baseline_score = statistics.median(calibration.scores)
    if repo.tree(best) != repo.tree(baseline):
        try:
            again = await calibrate(lab, best, PATH, budget) if not lab.counts(baseline_score) else None
            score = (
                statistics.median(again.scores) if again else await _remeasure(lab, best, budget, calibration)
            )
        except Unmeasurable as error:
            if error.result.unmeasured:
                raise
            score = None
        if score is not None and (again or task.config.sign * (score - baseline_score) > 0):
            best_score, calibration = score, again or calibration
        else:
            best = repo.commit(repo.tree(baseline), "task updated", history.best_commit)
            lab.journal.warn(
                f"Under the updated task the earlier best ({history.best_commit[:12]}) "
                f"{'fails' if score is None else 'is no better than the baseline'}, "
                "so the run goes on from the baseline."
            )
    repo.set_ref(run_ref(history, "best"), best)
    lab.journal.append(
        TaskPinned(
            source_commit=source,
            fingerprint=task.fingerprint,
            baseline_commit=baseline,
            baseline_score=baseline_score,
            best_commit=best,
            best_score=best_score,
            calibration=calibration,
        )
    )
    sync_best(repo, lab.journal)


def save_calibration(lab: Lab, commit: str, calibration: Calibration, unbooked_usd: float) -> None:
    """Leave `eat doctor`'s measurements, and their bill, for the launch."""
    saved = {"at": time.time(), "usd": unbooked_usd, "calibration": calibration.model_dump()}
    with suppress(OSError, ValueError, KeyError):
        saved["usd"] = unbooked_usd + json.loads(_saved_file(lab, commit).read_bytes())["usd"]
    write_whole(_saved_file(lab, commit), json.dumps(saved))


def _take_saved(lab: Lab, commit: str) -> Calibration | None:
    try:
        saved = json.loads(_saved_file(lab, commit).read_bytes())
        calibration = Calibration.model_validate(saved["calibration"])
    except (OSError, ValueError, KeyError):
        return None
    if saved["usd"]:
        lab.journal.append(Charged(path="0/doctor", usd=saved["usd"], source="eval"))
    _saved_file(lab, commit).unlink()
    return calibration if time.time() - saved["at"] < _FRESH_FOR else None


def _saved_file(lab: Lab, commit: str) -> Path:
    site = lab.site
    key = (site.repo.root, site.repo.tree(commit), site.task.fingerprint, lab.device, os.uname().nodename)
    return site.places.state / "calibrations" / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:24]}.json"


async def _remeasure(lab: Lab, commit: str, budget: Share, calibration: Calibration) -> float:
    scores = []
    async with lab.built(commit, PATH) as build, Station(lab, PATH, (budget,)) as station:
        for _ in range(1 if len(set(calibration.scores)) == 1 else min(5, len(calibration.scores))):
            result = await station.measure(build)
            if result.score is None or not lab.counts(result.score):
                raise Unmeasurable("The best commit", result)
            scores.append(result.score)
    return statistics.median(scores)


def _called_files_changed(lab: Lab, source: str) -> dict[str, Entry | None]:
    """With nothing protected, the files that eval.sh calls are still the user's eval when the user edits them."""
    history, repo, task = lab.journal.history, lab.site.repo, lab.site.task
    if not task.rules.unguarded:
        return {}
    ours = [it.advanced.best_commit for it in history.iterations.values() if it.advanced and it.promoted]
    return {
        change.path: change.after
        for change in repo.changes(history.pinned.source_commit, source)
        if change.path in task.called
        and not any(repo.files(commit, change.path).get(change.path) == change.after for commit in ours)
    }


def _updated(lab: Lab, commit: str, source: str, called: dict[str, Entry | None]) -> str:
    repo = lab.site.repo
    tree = repo.overlay(pinned_tree(repo, commit, source, lab.site.task.rules), called)
    return commit if tree == repo.tree(commit) else repo.commit(tree, "task updated", commit)


def _products(lab: Lab, build: Build, from_nothing: bool) -> tuple[str, ...]:
    # A task that starts from nothing may have its eval create the very file that agents are to write.
    paths = {path for path in build.touched if not (from_nothing and lab.site.task.rules.may_edit(path))}
    topmost = (path for path in sorted(paths) if paths.isdisjoint(map(str, PurePosixPath(path).parents)))
    return tuple(topmost)[:_MOST_PRODUCTS]


def _hint(lab: Lab, result: Measurement) -> str:
    """Name what a clean checkout lacks, going by the eval's own words."""
    repo, task = lab.site.repo, lab.site.task
    listing = repo.git("ls-files", "-z", "--others", "--directory", "--no-empty-directory").split("\0")
    absent = [p.rstrip("/") for p in listing if p and not p.startswith((f"{task.folder}/log", task.heldout))]
    absent = [path for path in absent if path not in task.links and "__pycache__" not in path]
    text = result.output + "".join(script.decode(errors="replace") for script in task.scripts.values())
    named = [path for path in absent if PurePosixPath(path).name in text]
    hints = []
    if paths := (named or absent)[:8]:
        hints.append(
            f"The eval runs in a clean checkout, which lacks {', '.join(paths)}. "
            "Commit what it needs, or list git-ignored paths under `link:` in eat/config.yaml."
        )
    if lab.site.isolated and ("Read-only file system" in result.output or str(repo.root) in text):
        hints.append(
            "Isolation hides your own checkout from the eval and lets it write only to its own. "
            "Use paths relative to $EAT_ROOT, and list other folders that it writes under `writable:`."
        )
    return " ".join(hints)
