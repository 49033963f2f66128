"""The one comparison of two commits: alternating runs on one device, with a fresh seed for each pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from agent_team.journal.ledger import BudgetScope
from agent_team.referee.evaluator import EvalSession, Evaluator
from agent_team.referee.rules import Plan, rules_for
from agent_team.referee.seeds import fresh_seed
from agent_team.referee.stats.effect import Effect, estimate_effect
from agent_team.referee.stats.guards import Breach, describe_breaches
from agent_team.referee.stats.noise import LOST_IN_NOISE, PROVEN, Decision, Finding
from agent_team.runners.protocol import Build, Measurement, RunOptions
from agent_team.units import show_score

__all__ = ["Comparison", "Plan", "compare", "compare_commits"]

Side = Literal["new", "old"]
RunPair = tuple[Measurement, Measurement]
"""One run of the new side, and one of the old."""


@dataclass(frozen=True)
class Comparison:
    """What the pairs showed. Look at `failure` first: with no pair there is no `effect`."""

    sign: int
    pairs: tuple[RunPair, ...] = ()
    decision: Decision | None = None
    breaches: tuple[Breach, ...] = ()
    """The guards that the new side breaks. `max_increase` and `max_decrease` are held against the old side."""
    failure: Measurement | None = None
    """The run that ended it early. If that is `unmeasured`, it says nothing about the commit."""
    failed_side: Side | None = None
    runs: int = 0
    lapses: tuple[Measurement, ...] = field(default=(), repr=False)
    """The failures of the old side that the plan allowed."""

    @property
    def scores(self) -> list[tuple[float, float]]:
        """New and old, pair by pair."""
        return [(new.score or 0.0, old.score or 0.0) for new, old in self.pairs]

    @property
    def finding(self) -> Finding | None:
        """`better`, `no_worse`, `undecided` or `worse`, by the score alone. None after a failure."""
        return self.decision.finding if self.decision else None

    @property
    def exact(self) -> bool:
        """Whether both sides repeated exactly, whatever the seed."""
        return bool(self.decision and self.decision.exact)

    @cached_property
    def effect(self) -> Effect:
        effect = estimate_effect(self.scores, self.sign)
        if effect.low is None and self.decision and (reach := self.decision.reach):
            return effect.within(reach)
        return effect

    @cached_property
    def metrics(self) -> dict[str, Effect]:
        """Those that every run printed. A metric has no direction, so a positive gain means that it rose."""
        runs = [run for pair in self.pairs for run in pair]
        names = [name for name in (runs[0].metrics if runs else ()) if all(name in r.metrics for r in runs)]
        return {
            name: estimate_effect([(new.metrics[name], old.metrics[name]) for new, old in self.pairs])
            for name in names
        }

    def describe(self) -> str:
        """One line, such as `+3.1% (95% interval +1.2% to +5.0%), beyond the noise in 6 pairs`."""
        if self.failure:
            return f"the {self.failed_side} side could not be scored: {self.failure.failure}"
        parts = []
        if self.decision:
            certainty = self.decision.certainty
            low, high = self.effect.low, self.effect.high
            if low is not None and high is not None and not low <= 0 <= high:  # a proof takes more than 95%
                certainty = certainty.replace(LOST_IN_NOISE, "short of a proof")
            elif low is not None and PROVEN in certainty:
                certainty += "; the interval is wider, as it rests on these pairs alone"
            parts.append(f"{self.effect.describe()}, {certainty}")
        if self.breaches:
            parts.append(describe_breaches(self.breaches))
        return "; ".join(parts)

    def describe_metrics(self) -> list[str]:
        """A line for each, such as `time/small: 0.52 to 0.47, -9.6% (95% interval -11.0% to -8.1%)`."""
        return [describe_metric(name, effect) for name, effect in self.metrics.items()]


def describe_metric(name: str, effect: Effect) -> str:
    return f"{name}: {show_score(effect.old, 4)} to {show_score(effect.new, 4)}, {effect.describe_change()}"


async def compare_commits(
    evaluator: Evaluator,
    new: str,
    old: str,
    path: str,
    scopes: tuple[BudgetScope, ...],
    plan: Plan | None = None,
) -> Comparison:
    """Build both, and compare them. `path` is the step that the evals are booked to."""
    async with (
        evaluator.built(new, path) as new_build,
        evaluator.built(old, path) as old_build,
        EvalSession(evaluator, path, scopes) as session,
    ):
        return await compare(session, new_build, old_build, plan)


async def compare(
    session: EvalSession,
    new: Build,
    old: Build,
    plan: Plan | None = None,
    on_pair: Callable[[Sequence[RunPair]], None] | None = None,
) -> Comparison:
    """Run pairs until the plan is met. `on_pair` hears all the pairs so far, after each."""
    plan = plan or Plan()
    evaluator = session.evaluator
    rules = rules_for(evaluator, plan, session.budget_usd)
    pairs: list[RunPair] = []
    lapses: list[Measurement] = []
    runs_before = session.runs
    decision: Decision | None = None

    while True:
        options = replace(plan.options, seed=fresh_seed(unseen=plan.unseen_seeds))
        new_run, old_run = await run_pair(session, new, old, pairs, options)
        so_far = Comparison(rules.sign, tuple(pairs), runs=session.runs - runs_before, lapses=tuple(lapses))
        if old_run is None or not evaluator.counts(new_run.score):
            return replace(so_far, failure=new_run.as_failure(), failed_side="new")
        if not (evaluator.counts(old_run.score) or (plan.old_may_be_zero and old_run.score is not None)):
            if old_run.unmeasured or len(lapses) >= plan.allowed_lapses:
                return replace(so_far, failure=old_run.as_failure(), failed_side="old")
            lapses.append(old_run.as_failure())
            continue
        pairs.append((new_run, old_run))
        so_far = replace(so_far, pairs=tuple(pairs))
        if on_pair:
            on_pair(pairs)
        # The score's decision stands once it is made, and further pairs are for the guards alone.
        # But it is made anew after a move to another device, or if an exact eval stops repeating.
        if decision is None or len(pairs) == 1 or (decision.exact and len(set(so_far.scores)) > 1):
            decision = rules.decide(so_far.scores)
        metrics = [(new_run.metrics, old_run.metrics) for new_run, old_run in pairs]
        if decision and (breaches := rules.check_guards(metrics, decision)) is not None:
            return replace(so_far, decision=decision, breaches=tuple(breaches))


async def run_pair(
    session: EvalSession, new: Build, old: Build, earlier: list[RunPair], options: RunOptions | None = None
) -> tuple[Measurement, Measurement | None]:
    """One run of each. The order flips from pair to pair, so that drift favours neither.

    If the session has to move to another device, the comparison starts over: `earlier` is emptied.
    """
    while True:
        first, second = (old, new) if len(earlier) % 2 else (new, old)
        results = {first: await session.measure(first, second, options)}
        if session.moved():
            earlier.clear()
        if first is new and not session.evaluator.counts(results[new].score):
            return results[new], None
        results[second] = await session.measure(second, first, options)
        # A runner moves after it has checked a failure on a second host, so the failure stands.
        if not session.moved() or not session.evaluator.counts(results[new].score):
            return results[new], results[old]
        earlier.clear()
