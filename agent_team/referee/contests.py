"""A candidate against the best: the paired test on the score, then the guards against the baseline."""

from dataclasses import dataclass, replace

from agent_team.journal.events import Verdict
from agent_team.journal.ledger import BudgetScope
from agent_team.journal.progress import Progress
from agent_team.referee import verdicts
from agent_team.referee.builds import KeptBuilds
from agent_team.referee.comparison import Comparison, Plan, compare
from agent_team.referee.evaluator import EvalSession, Evaluator
from agent_team.referee.rules import pair_limit
from agent_team.referee.stats.calibration import MIN_PAIRS, cheap_pairs
from agent_team.referee.stats.guards import Guards
from agent_team.referee.verdicts import Opponent
from agent_team.runners.protocol import Build, Measurement
from agent_team.units import show_score

MAX_LAPSES = 2  # failures of a commit that has been proven before, which may be the machine's


@dataclass(frozen=True)
class Ruling:
    """A verdict, and what else came of reaching it."""

    verdict: Verdict
    output: str = ""
    """For the record."""
    best_failed: tuple[Measurement, ...] = ()


class Contests:
    """Plays the contests of one loop, and pays for them from its scopes."""

    def __init__(
        self,
        evaluator: Evaluator,
        loop: Progress,
        scopes: tuple[BudgetScope, ...],
        budget: BudgetScope,
        builds: KeptBuilds | None = None,
    ) -> None:
        self.evaluator = evaluator
        self.loop = loop
        self.scopes = scopes
        self.budget = budget
        self.builds = builds or KeptBuilds(evaluator)
        self.history = evaluator.journal.history
        self.config = evaluator.workspace.task.config

    @property
    def max_pairs(self) -> int:
        return pair_limit(self.config, self.history.calibration, self.budget.usd)

    @property
    def run_usd(self) -> float:
        return max(self.history.calibration.usd, self.config.eval_cost)

    @property
    def verification_runs(self) -> int:
        return 2 * (MIN_PAIRS if self.evaluator.exact else max(self.max_pairs, MIN_PAIRS))

    @property
    def opponent(self) -> Opponent:
        loop = self.loop
        noise = self.evaluator.noise
        measured = noise.level if noise and noise.exact and not loop.path else loop.best_score
        return Opponent(loop.best_commit, loop.best_score, loop.best_metrics, measured)

    @property
    def has_relative_guards(self) -> bool:
        return any(guard.relative for guard in self.config.guards.values())

    @property
    def worth_keeping(self) -> list[str]:
        """The commits whose builds the next verdict needs."""
        best = self.loop.best_commit
        return [best, self.reference] if self.has_relative_guards else [best]

    def affordable(self, runs: int) -> int:
        """As many of these runs as leave the money to verify the gain."""
        if not self.run_usd:
            return runs
        spare = self.history.ledger.left(self.scopes) / self.run_usd - self.verification_runs
        return max(0, int(min(runs, spare)))

    def cheap_pairs(self, work_seconds: float, work_usd: float) -> int:
        """The pairs that cost little beside this work."""
        pairs = cheap_pairs(self.history.calibration.seconds, self.run_usd, work_seconds, work_usd)
        return min(self.affordable(2 * pairs) // 2, self.config.max_repeats or pairs)

    def session(self, path: str) -> EvalSession:
        return EvalSession(self.evaluator, path, self.scopes)

    async def compare(self, new: Build, old: str, path: str, plan: Plan) -> Comparison:
        async with self.builds.borrow(old, path) as old_build, self.session(path) as session:
            return await compare(
                session, new, old_build, replace(plan, max_pairs=plan.max_pairs or self.max_pairs)
            )

    async def against_best(self, candidate: Build, path: str, plan: Plan) -> Ruling:
        """Compare a candidate with the best. Guards on changes refer to the baseline, so they may take extra pairs."""
        best = self.opponent
        tree = self.evaluator.workspace.repo.tree
        guards = self.config.guards
        in_one = not self.has_relative_guards or tree(best.commit) == tree(self.reference)
        plan = replace(plan, guards=guards if in_one else _limits_only(guards), allowed_lapses=MAX_LAPSES)
        contest = await self.compare(candidate, best.commit, path, plan)
        verdict = verdicts.by_contest(contest, best)
        if not in_one and (verdict.outcome == "better" or verdict.goes_on):
            verdict = await self.guarded(candidate, verdict, path, plan.cheap_pairs)
        best_failed = contest.lapses
        if contest.failure and contest.failed_side == "old":
            best_failed = (*best_failed, contest.failure)
        return Ruling(verdict, _output(contest), best_failed)

    @property
    def reference(self) -> str:
        """What the guards measure a change from: the baseline, or else the first valid solution."""
        history = self.history
        if history.counts(history.pinned.baseline_score) or not history.has_gain:
            return history.pinned.baseline_commit
        return history.bests[1].commit

    async def guarded(self, candidate: Build, verdict: Verdict, path: str, cheap: int = 0) -> Verdict:
        """`verdict`, unless the candidate breaks a guard against the baseline."""
        plan = Plan(until=lambda _: True, cheap_pairs=cheap, allowed_lapses=MAX_LAPSES)
        found = await self.compare(candidate, self.reference, path, plan)
        runs = verdict.runs + found.runs
        if found.failure and found.failed_side == "new":
            return verdicts.failed(found.failure, runs)
        if found.failure:
            detail = f"the baseline could not be measured for the guards: {verdicts.describe_failure(found.failure)}"
            return Verdict(outcome="unmeasured", detail=detail, runs=runs)
        if found.breaches:
            metrics = verdicts.carried_metrics(found.metrics, self.history.baseline_metrics)
            return verdicts.broke_guards(found.breaches, runs, metrics)
        return verdict.model_copy(update={"runs": runs})


def _limits_only(guards: Guards) -> Guards:
    """The guards without their limits on changes. They still name their metrics, so a missing one is noticed."""
    unset = {"max_increase": None, "max_decrease": None}
    return {pattern: guard.model_copy(update=unset) for pattern, guard in guards.items()}


def _output(contest: Comparison) -> str:
    if contest.failure:
        return contest.failure.output
    pairs = [
        f"seed {new.seed}: candidate {show_score(new.score)}, best {show_score(old.score)}"
        for new, old in contest.pairs
    ]
    last_run, _ = contest.pairs[-1]
    return "\n".join([*pairs, *contest.describe_metrics(), "", last_run.output])
