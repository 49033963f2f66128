"""What `eat eval` is asked, and its answer in words. Agents and the operator get the same."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from agent_team.errors import UsageError
from agent_team.journal.events import Calibration
from agent_team.loop.scoreboard import metric_lines
from agent_team.machine.sockets import Message
from agent_team.referee.comparison import Comparison, Plan
from agent_team.referee.stats.calibration import cheap_pairs
from agent_team.referee.stats.guards import check_limits, describe_breaches
from agent_team.runners.protocol import Measurement, RunOptions
from agent_team.task.config import Config
from agent_team.units import digits_for, show_score

MAX_PAIRS = 1000
_WORK_SECONDS = 1200  # what a change is taken to have cost; a close call may use a tenth of that
_PARTIAL = (
    "This was not the whole eval, so its score compares with no other kind of run, and decides nothing."
)
_FINDINGS = {
    "better": "Better",
    "no_worse": "No worse, but no proven gain",
    "undecided": "Undecided",
    "worse": "Worse",
}


@dataclass(frozen=True)
class EvalRequest:
    """The words of one `eat eval`."""

    commit: str | None = None
    """None for the files as they are."""
    against: str | None = None
    pairs: int | None = None
    options: RunOptions = RunOptions()  # noqa: RUF009 (it is frozen)
    commit_name: str | None = None
    against_name: str | None = None
    """The two as they were typed."""

    @classmethod
    def from_message(cls, message: Message) -> "EvalRequest":
        def text(key: str) -> str | None:
            return str(message[key])[:200] if message.get(key) else None

        pairs = None if message.get("pairs") is None else int(message["pairs"])
        if pairs is not None and not 1 <= pairs <= MAX_PAIRS:
            raise UsageError(f"--pairs takes 1 to {MAX_PAIRS}.")
        cases = tuple(str(case) for case in message.get("cases", ()))
        return cls(
            commit=text("commit"),
            against=text("against"),
            pairs=pairs,
            options=RunOptions(quick=bool(message.get("quick")), cases=cases),
            commit_name=text("commit_name"),
            against_name=text("against_name"),
        )


@dataclass(frozen=True)
class EvalAnswer:
    """What the command prints: the eval's own output, remarks, and the score or why there is none."""

    output: str = ""
    remarks: tuple[str, ...] = ()
    score: float | None = None
    failure: str = ""
    conclusion: str = ""
    """A comparison's result in one line, which takes the score's place."""
    finding: str = ""
    other_score: float | None = None
    breaks_guard: bool = False

    def with_remarks(self, remarks: Sequence[str]) -> "EvalAnswer":
        return replace(self, remarks=(*remarks, *self.remarks))

    def with_advice(self, request: EvalRequest, config: Config, exact_best: float | None) -> "EvalAnswer":
        """Add advice. One run is compared with an earlier score only if the eval repeats exactly."""
        if request.options.partial or self.score is None:
            return self
        better = "higher" if config.sign > 0 else "lower"
        if exact_best is None:
            advice = (
                f"One noisy run; {better} is better. Scores drift with the machine's load, so to see "
                "whether a change helps, run `eat eval --against best` or `--against HEAD`."
            )
        else:
            best = show_score(exact_best, digits_for([exact_best, self.score]))
            advice = f"One advisory run. The best so far is {best}; {better} is better."
        return replace(self, remarks=(*self.remarks, advice))

    def redacted(self, redact: Callable[[str], str]) -> "EvalAnswer":
        remarks = tuple(map(redact, self.remarks))
        return replace(self, output=redact(self.output), failure=redact(self.failure), remarks=remarks)

    def as_message(self) -> Message:
        return asdict(self)


def plan_for(request: EvalRequest, config: Config, calibration: Calibration | None) -> Plan:
    """The referee's own test. Where evals are quick and free, a close call gets more pairs."""
    cheap = 0
    if calibration and not (config.eval_cost or config.max_repeats):
        cheap = cheap_pairs(calibration.seconds, calibration.usd, _WORK_SECONDS, work_usd=0)
    # Where lower is better, an incorrect version's 0 would beat every correct one.
    from_nothing = config.allow_zero_baseline and config.sign > 0
    return Plan(pairs=request.pairs, cheap_pairs=cheap, options=request.options, old_may_be_zero=from_nothing)


def answer_for_run(request: EvalRequest, result: Measurement, config: Config) -> EvalAnswer:
    answer = EvalAnswer(result.output, score=result.score, failure=result.failure)
    if request.options.partial:
        return answer.with_remarks([_PARTIAL])
    if not result.score or not (breaches := check_limits(config.guards, [result.metrics], expected=())):
        return answer
    remark = f"This could not be promoted: {describe_breaches(breaches)}."
    return replace(answer, remarks=(remark,), breaks_guard=True)


def answer_for_same_files(request: EvalRequest) -> EvalAnswer:
    """Comparing a version with itself would take the most pairs of all, and show nothing."""
    sides = f"{request.commit_name or 'your files'} and {request.against_name}"
    return EvalAnswer(
        conclusion=f"No change: +0.0%, as {sides} are the same. With --pairs N they are run anyway."
    )


def answer_for_pairs(request: EvalRequest, comparison: Comparison) -> EvalAnswer:
    new = request.commit_name or "your files"
    old = request.against_name
    if comparison.failure:
        side = new if comparison.failed_side == "new" else old
        answer = EvalAnswer(comparison.failure.output, failure=f"{side}: {comparison.failure.failure}")
        if not (comparison.failure.unmeasured and comparison.pairs):
            return answer
        # The pairs so far took time or money, and neither side is to blame for the end.
        so_far = f"It ended early. The first {len(comparison.pairs)} pair(s) showed {comparison.effect.describe()}."
        return answer.with_remarks([so_far])
    effect = comparison.effect
    digits = digits_for([effect.old, effect.new])
    remarks = [
        f"Score: {show_score(effect.old, digits)} for {old}, {show_score(effect.new, digits)} for {new}."
    ]
    remarks += [f"  {line}" for line in metric_lines(comparison.metrics)]
    if request.options.partial:
        remarks.append(_PARTIAL)
    word = "Breaks a guard" if comparison.breaches else _FINDINGS[comparison.finding or "undecided"]
    return EvalAnswer(
        remarks=tuple(remarks),
        score=effect.new,
        conclusion=f"{word}: {comparison.describe()}",
        finding=comparison.finding or "",
        other_score=effect.old,
        breaks_guard=bool(comparison.breaches),
    )
