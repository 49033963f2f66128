"""`eat doctor`: checks of the machine and the task, made before any money goes to a model."""

import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent_team.agents.claude.login import launch_environment
from agent_team.agents.profiles import Profile, Wishes, billing_advice, describe_models, find_profiles
from agent_team.errors import UsageError
from agent_team.journal.events import Calibration
from agent_team.journal.history import History
from agent_team.journal.ledger import BudgetScope
from agent_team.machine.git.repo import run_git
from agent_team.machine.gpu.devices import chosen_gpus, list_gpus
from agent_team.machine.process.isolation import why_unavailable
from agent_team.referee.baseline import PATH, Unmeasurable, calibrate, save_calibration
from agent_team.referee.evaluator import Evaluator, noise_of
from agent_team.referee.heldout import run_heldout
from agent_team.referee.noise_watch import describe_noise, provable_gain
from agent_team.referee.rules import pair_limit
from agent_team.referee.sabotage import editable_files, sabotage
from agent_team.run.doctor_speed import check_speed, judge_noise
from agent_team.run.offline import belongs_to_run, side_evaluator
from agent_team.run.plan import profiles_for
from agent_team.run.preflight import Preflight
from agent_team.run.profile import check_profilers
from agent_team.run.settings import agent_names
from agent_team.task.config import Config
from agent_team.task.config.agents import BUILT_IN
from agent_team.units import show_dollars, show_duration, show_score, some

_EXACT_RUNS = 3  # the candidate, and then once more beside the best


@dataclass(frozen=True)
class Finding:
    """One line of doctor's report."""

    level: Literal["ok", "warn", "fail"]
    topic: str
    text: str


Report = Callable[[Finding], None]


def check_machine(preflight: Preflight | None, wanted_gpus: str | None, agents: str, report: Report) -> None:
    env: Mapping[str, str] = preflight.env if preflight else launch_environment()
    git = run_git(Path("/"), "--version").decode().strip()
    report(Finding("ok", "tools", f"Python {sys.version.split()[0]}, {git}"))
    _check_agents(preflight, env, agent_names(agents), report)
    if not (reason := preflight.not_isolated if preflight else why_unavailable()):
        report(Finding("ok", "isolation", "bubblewrap works"))
    elif not preflight:  # with a task, its own warnings report this
        report(Finding("warn", "isolation", f"none: {reason}"))
    chosen = preflight.gpus if preflight else chosen_gpus(wanted_gpus, env)
    gpus = chosen or list_gpus(env)
    names = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in gpus)
    if preflight and preflight.runner.remote:
        report(
            Finding("ok", "GPUs", f"agents see {names if chosen else 'none here'}; evals use the cluster's")
        )
    elif gpus and not chosen:
        report(Finding("warn", "GPUs", f"{names}; a run sees only those given by --gpus or EAT_GPUS"))
    else:
        report(Finding("ok", "GPUs", names or "none; timed evals take the CPU slot"))


def _check_agents(
    preflight: Preflight | None, env: Mapping[str, str], names: tuple[str, ...], report: Report
) -> None:
    bare = Wishes(names, (), None, env)
    for name, found in (
        profiles_for(preflight, names) if preflight else find_profiles(Config(), env, bare)
    ).items():
        topic = "login" if name == names[0] else f"agent {name}"
        if isinstance(found, Profile):
            report(Finding("ok", topic, _billing(found, env)))
            if name in names:
                for model in describe_models(found, preflight.task.config if preflight else Config()):
                    report(Finding("ok", "model", model))
        elif name in names and isinstance(found, UsageError):
            raise found
        elif name in names or name not in BUILT_IN:
            report(Finding("fail" if name in names else "warn", topic, str(found)))


def _billing(profile: Profile, env: Mapping[str, str]) -> str:
    provider = profile.provider
    login = profile.login
    if not provider:
        return f"past the gateway, its cost is an estimate: {show_dollars(profile.config.cost_per_hour or 0)} an hour"
    through = f", through {provider.url}" if profile.config.base_url or env.get(provider.url_setting) else ""
    advice = billing_advice(profile)
    return f"a run bills {login.name}{through}" + (f". {advice}" if advice else "")


async def check_task(preflight: Preflight, history: History, report: Report) -> None:
    for warning in preflight.warnings():
        report(Finding("warn", "task", warning))
    preflight.check_references()
    book = belongs_to_run(preflight, history)

    def warn(text: str) -> None:
        report(Finding("warn", "measuring", text))

    async with side_evaluator(preflight, history, warn, book=book) as (evaluator, budget):
        if remote := evaluator.runner.remote:
            ready = await remote.set_up_all()
            report(
                Finding(
                    "ok",
                    "cluster",
                    f"evals run on {evaluator.device_kind}, and the task is set up on {some(ready, 50)}",
                )
            )
        try:
            calibration = await calibrate(
                evaluator,
                preflight.commit,
                PATH,
                budget,
                may_be_zero=preflight.task.config.allow_zero_baseline,
            )
        except Unmeasurable as error:
            report(Finding("fail", "eval", str(error)))
            return
        provable = _describe(preflight, calibration, report)
        if await _check_sabotage(evaluator, preflight.commit, calibration, budget, report):
            save_calibration(evaluator, preflight.commit, calibration)
            is_exact = len(calibration.scores) > 1 and len(set(calibration.scores)) == 1
            if not is_exact and (
                speed := await check_speed(evaluator, preflight.commit, calibration, provable, budget)
            ):
                report(Finding(speed[0], "faster code would win", speed[1]))
        for verdict in await check_profilers(evaluator, preflight.commit):
            report(Finding(*verdict))
        if evaluator.has_heldout:
            failure = (await run_heldout(evaluator, preflight.commit, budget)).failure
            report(Finding("fail" if failure else "ok", "held-out eval", failure or "it gives a score"))


def _describe(preflight: Preflight, calibration: Calibration, report: Report) -> float:
    """Report the score, the noise and the cost. Returns the smallest gain that is promoted, as a share."""
    seconds = calibration.seconds
    usd = calibration.usd
    score = show_score(statistics.median(calibration.scores))
    report(
        Finding("ok", "eval", f"the starting score is {score}, in a clean checkout on {calibration.device}")
    )
    pairs = pair_limit(preflight.task.config, calibration, None)
    report(Finding("ok", "noise", describe_noise(calibration, pairs)))
    noise = noise_of(calibration)
    provable = provable_gain(noise, pairs) / abs(noise.level) if noise and noise.level else 0
    if warning := judge_noise(provable, pairs, seed_matters=calibration.same_seed_sd is not None):
        report(Finding("warn", "noise", warning))
    runs = _EXACT_RUNS if noise and noise.exact else 2 * pairs
    report(
        Finding(
            "ok",
            "time and cost",
            f"one eval takes {show_duration(seconds)} and costs {show_dollars(usd)}; one verdict takes at most "
            f"{runs} run(s), {show_duration(runs * seconds)} and {show_dollars(runs * usd)}; one for each of "
            f"20 iterations, {show_duration(20 * runs * seconds)} and {show_dollars(20 * runs * usd)}",
        )
    )
    return max(provable, preflight.task.config.min_gain)


async def _check_sabotage(
    evaluator: Evaluator, commit: str, calibration: Calibration, budget: BudgetScope, report: Report
) -> bool:
    topic = "measures the candidate"
    if not evaluator.counts(calibration.scores[0]):
        report(
            Finding("warn", topic, "not checked: the task starts from nothing, so there is nothing to break")
        )
        return True
    if not (files := editable_files(evaluator, commit)):
        report(
            Finding(
                "fail", topic, "no committed file is editable. Check `editable` and `protect` in config.yaml."
            )
        )
        return False
    trials = await sabotage(evaluator, commit, calibration, budget)
    for trial in trials:
        seen = f"with the editable files {trial.name}, {trial.failure or f'the score is {show_score(trial.score)}'}"
        if trial.noticed is False:
            seen += (
                f". So the eval does not check what {some(files, 4)} do: it may run an installed, "
                "prebuilt or cached copy, or never check the results. Fix the eval first."
            )
        report(Finding("warn" if trial.noticed is None else "ok" if trial.noticed else "fail", topic, seen))
    return all(trial.noticed is not False for trial in trials)
