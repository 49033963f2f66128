"""Verdicts on an iteration's candidates."""

import statistics
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from agent_team.journal.events import (
    Advanced,
    Calibrated,
    Calibration,
    Candidate,
    Judged,
    Outcome,
    Verdict,
)
from agent_team.journal.history import Iteration
from agent_team.journal.ledger import Share
from agent_team.machine.files import append
from agent_team.referee.baseline import Unmeasurable, calibrate
from agent_team.referee.boundary import repinned
from agent_team.referee.branch import run_ref, sync_best
from agent_team.referee.noise import (
    Decision,
    Pair,
    estimate_noise,
    smallest_provable_gain,
)
from agent_team.referee.pairs import MOST_LAPSES, most_pairs, rule_for, run_pair
from agent_team.referee.runner import Build, Measurement
from agent_team.referee.station import Lab, Station
from agent_team.referee.verify import FEWEST_PAIRS
from agent_team.units import clip, show_score, some


@dataclass
class _Entry:
    candidate: Candidate
    key: str
    build: Build
    first: Measurement | None = None


class Referee:
    def __init__(self, lab: Lab, budget: Share) -> None:
        self.lab, self.budget = lab, budget
        self._history = lab.journal.history
        self._config = lab.site.task.config

    @property
    def max_pairs(self) -> int:
        return most_pairs(self._config, self._history.calibration, self.budget.usd)

    def noise_text(self) -> str:
        return describe_noise(self._history.calibration, self.max_pairs)

    def reserve_usd(self, candidates: int) -> float:
        """What to keep from the agents, so that their last candidates are judged and the gain verified."""
        runs = (
            candidates
            + 2
            + 2 * (FEWEST_PAIRS if self.lab.exact else self.max_pairs + max(self.max_pairs, FEWEST_PAIRS))
        )
        return min(runs * max(self._history.calibration.usd, self._config.eval_cost), self.budget.usd / 2)

    async def judge(self, n: int, candidates: Sequence[Candidate]) -> None:
        """Give each new tree a verdict, then move the two pointers."""
        iteration = self._history.iterations[n]
        if not iteration.advanced:
            async with AsyncExitStack() as builds:
                entries = [
                    _Entry(
                        candidate,
                        key,
                        await builds.enter_async_context(self.lab.built(candidate.commit, f"{n}/eval")),
                    )
                    for key, candidate in self._new_trees(iteration, candidates).items()
                ]
                await self._rank(iteration, entries)
            self._advance(iteration)
        sync_best(self.lab.site.repo, self.lab.journal)

    def _new_trees(self, iteration: Iteration, candidates: Sequence[Candidate]) -> dict[str, Candidate]:
        """The candidates that need measuring, by cache key. The others get their verdict here."""
        history, repo, task = self._history, self.lab.site.repo, self.lab.site.task
        seen = {repo.tree(history.best_commit), repo.tree(history.head)}
        new = {}
        for proposed in candidates:
            candidate = proposed.model_copy(
                update={"commit": repinned(repo, history, proposed.commit, task.rules)}
            )
            tree = repo.tree(candidate.commit)
            if tree in seen:
                continue
            seen.add(tree)
            if candidate.line in iteration.judged:
                continue
            key = f"{tree}:{task.fingerprint}.{history.epoch}:{self.lab.device}"
            if known := history.verdicts.get(key):
                detail = f"this tree was judged before: {known.outcome}; {known.detail}"
                verdict = Verdict(outcome="repeat", score=known.score, detail=detail)
                self._record(iteration, candidate, key, verdict, "")
            else:
                new[key] = candidate
        return new

    async def _rank(self, iteration: Iteration, entries: list[_Entry]) -> None:
        """Try the candidates against the best, the most promising first, until one wins."""
        path, sign = f"{iteration.n}/eval", self._config.sign
        valid = []
        async with Station(self.lab, path, (self.budget,)) as station:
            for entry in entries:
                if len(entries) > 1 or self.lab.exact or entry.build.failure or _winner(iteration):
                    entry.first = await station.measure(entry.build)
                if entry.first and (failure := self._failure(entry.first, runs=1)):
                    self._record(iteration, entry.candidate, entry.key, failure, entry.first.output)
                else:
                    valid.append(entry)
        valid.sort(key=lambda entry: -sign * ((entry.first and entry.first.score) or 0))
        async with AsyncExitStack() as stack:
            best: Build | None = None
            for entry in valid:
                first = entry.first or Measurement()
                if winner := _winner(iteration):
                    detail = f"one run; {winner.candidate.line} scored higher and was promoted"
                    verdict, output = (
                        Verdict(outcome="outranked", score=first.score, detail=detail, runs=1),
                        first.output,
                    )
                elif not self.lab.counts(self._history.best_score):
                    verdict, output = await self._first_valid(entry, path)
                elif self.lab.exact and first.score is not None:
                    decision = self._decide([Pair(sign * first.score, sign * self._history.best_score)])
                    assert decision
                    verdict, output = _verdict(decision, first.score, runs=1), first.output
                else:
                    best = best or await stack.enter_async_context(
                        self.lab.built(self._history.best_commit, path)
                    )
                    verdict, output = await self._contest(entry.build, best, path)
                self._record(iteration, entry.candidate, entry.key, verdict, output)

    async def _contest(self, candidate: Build, best: Build, path: str) -> tuple[Verdict, str]:
        sign = self._config.sign
        pairs: list[Pair] = []
        lapses = 0
        async with Station(self.lab, path, (self.budget,)) as station:
            while True:
                new, old = await run_pair(station, candidate, best, len(pairs))
                runs = 2 * (len(pairs) + lapses + 1)
                if failure := self._failure(new, runs):
                    return failure, new.output
                if lapse := self._failure(old, runs):
                    lapses += 1
                    if lapses > MOST_LAPSES or old.unmeasured:
                        detail = f"the best commit could not be measured beside it: {lapse.detail}"
                        return Verdict(outcome="unmeasured", detail=detail, runs=runs), old.output
                    continue
                assert new.score is not None and old.score is not None
                pairs.append(Pair(sign * new.score, sign * old.score))
                if decision := self._decide(pairs):
                    table = "".join(
                        f"candidate {show_score(sign * p.candidate)}, best {show_score(sign * p.best)}\n"
                        for p in pairs
                    )
                    score = sign * statistics.median(pair.candidate for pair in pairs)
                    return _verdict(decision, score, runs), f"{table}\n{new.output}"

    async def _first_valid(self, entry: _Entry, path: str) -> tuple[Verdict, str]:
        """Anything valid beats a start from nothing, and is the first chance to learn the noise."""
        try:
            calibration = await calibrate(self.lab, entry.candidate.commit, path, self.budget)
        except Unmeasurable as error:
            outcome: Outcome = "unmeasured" if error.result.unmeasured else "failed"
            return Verdict(outcome=outcome, detail=error.result.failure, runs=1), error.result.output
        # The products stay the baseline's: a candidate must not be able to add to what it may write.
        products = self._history.calibration.products
        self.lab.journal.append(Calibrated(calibration=calibration.model_copy(update={"products": products})))
        score, runs = statistics.median(calibration.scores), len(calibration.scores)
        return Verdict(outcome="better", score=score, detail="the first valid solution", runs=runs), ""

    def _decide(self, pairs: Sequence[Pair]) -> Decision | None:
        return rule_for(self._config, self._history.calibration, self.budget.usd)(pairs)

    def _failure(self, result: Measurement, runs: int) -> Verdict | None:
        if result.score is not None and self.lab.counts(result.score):
            return None
        outcome: Outcome = "unmeasured" if result.unmeasured else "failed"
        last_words = clip(" ".join(result.output.strip().splitlines()[-3:]), 300)
        detail = result.as_failure().failure + (f" (it ended: {last_words})" if last_words else "")
        return Verdict(outcome=outcome, detail=detail, runs=runs)

    def _record(
        self, iteration: Iteration, candidate: Candidate, key: str, verdict: Verdict, output: str
    ) -> None:
        title = f"=== {candidate.line} ({candidate.commit[:12]}): {verdict.outcome}, score {show_score(verdict.score)}"
        text = self.lab.journal.redact(f"{title}\n{verdict.detail}\n\n{output.rstrip()}\n\n")
        append(self.lab.site.places.record / f"iter_{iteration.n}/official_eval.txt", text)
        self.lab.journal.append(Judged(n=iteration.n, candidate=candidate, key=key, verdict=verdict))

    def _advance(self, iteration: Iteration) -> None:
        history, repo, task = self._history, self.lab.site.repo, self.lab.site.task
        n, best, score = iteration.n, history.best_commit, history.best_score
        if not iteration.judged:
            append(
                self.lab.site.places.record / f"iter_{n}/official_eval.txt",
                "Nothing changed, so nothing was judged.\n",
            )
        if not (winner := _winner(iteration)):
            level = (j.candidate.commit for j in iteration.judged.values() if j.verdict.outcome == "no_worse")
            self.lab.journal.append(
                Advanced(n=n, head=next(level, history.head), best_commit=best, best_score=score)
            )
            return
        candidate, verdict = winner.candidate, winner.verdict
        assert verdict.score is not None
        changed = [change.path for change in repo.changes(best, candidate.commit)]
        flagged = tuple(path for path in changed if task.rules.unguarded and path in task.called)
        title = f"iter {n}: {some(candidate.roles)} score={verdict.score:.10g}"
        commit = repo.commit(
            repo.tree(candidate.commit), f"{title}\n\nFrom {candidate.line}; {verdict.detail}.\n", best
        )
        repo.set_ref(run_ref(history, "best"), commit)
        if flagged:
            self.lab.journal.warn(
                f"The promotion of iteration {n} changed {some(flagged)}, which the eval calls. "
                "Check it with `eat diff`."
            )
        self.lab.journal.append(
            Advanced(
                n=n,
                head=commit,
                promoted=candidate,
                best_commit=commit,
                best_score=verdict.score,
                flagged=flagged,
            )
        )


def describe_noise(calibration: Calibration, max_pairs: int) -> str:
    if len(calibration.scores) < 2:
        return "not known until there is a valid solution"
    noise = estimate_noise(calibration.scores)
    if noise.exact:
        return "none; the eval repeats exactly, so any gain can be proven"
    smallest = smallest_provable_gain(noise, max_pairs)
    relative = f" ({smallest / abs(noise.level):.1%})" if noise.level else ""
    return (
        f"sd {noise.sd:.3g} at a score of {show_score(noise.level)}, over {noise.runs} runs; "
        f"the smallest provable gain is about {smallest:.3g}{relative}"
    )


def _winner(iteration: Iteration) -> Judged | None:
    return next((j for j in iteration.judged.values() if j.verdict.outcome == "better"), None)


def _verdict(decision: Decision, score: float, runs: int) -> Verdict:
    outcome: Outcome = "better" if decision.better else "no_worse" if decision.no_worse else "worse"
    return Verdict(outcome=outcome, score=score, detail=decision.certainty, runs=runs)
