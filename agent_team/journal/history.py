"""The state of a run: a pure fold over its events."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from agent_team.journal import events as e
from agent_team.journal.ledger import Ledger


@dataclass
class Iteration:
    started: e.IterationStarted
    epoch: int
    best_before: float
    team: e.TeamChosen | None = None
    results: dict[str, e.RoleResult] = field(default_factory=dict)
    merges: dict[str, e.PhaseMerged] = field(default_factory=dict)
    evals: dict[str, list[e.AgentEvaluated]] = field(default_factory=dict)
    proposed: e.Proposed | None = None
    judged: dict[str, e.Judged] = field(default_factory=dict)
    advanced: e.Advanced | None = None
    finished: e.IterationFinished | None = None

    @property
    def n(self) -> int:
        return self.started.n

    @property
    def roles(self) -> tuple[str, ...]:
        return self.team.roles if self.team else ()

    @property
    def promoted(self) -> e.Candidate | None:
        return self.advanced.promoted if self.advanced else None

    def score(self, sign: int) -> float | None:
        """The score of its best valid candidate."""
        if self.advanced and self.promoted:
            return self.advanced.best_score
        scores = [j.verdict.score for j in self.judged.values() if j.verdict.score is not None]
        return max(scores, key=lambda score: sign * score, default=None)


class History:
    run: e.RunStarted
    launch: e.Launched
    pinned: e.TaskPinned
    calibration: e.Calibration

    def __init__(self) -> None:
        self.launches = 0
        self.epoch = 0
        """How often the task was pinned; 0 until the baseline is measured."""
        self.state = e.StateChanged(state="running", at=0)
        self.ledger = Ledger()
        self.best_commit = self.head = ""
        self.best_score = 0.0
        self.iterations: dict[int, Iteration] = {}
        self.finished = 0
        """Iterations that count towards the total; one in which every agent failed does not."""
        self.failures_in_a_row = 0
        self.lines: dict[str, str] = {}
        """The commit behind each name that a `Starts From` may use."""
        self.verdicts: dict[str, e.Verdict] = {}
        self.working: dict[str, e.RoleStarted] = {}
        self.reported: dict[str, e.Reply] = {}
        self.queue: dict[str, tuple[str, ...]] = {}
        self.sessions: dict[str, str] = {}
        self.hooks: dict[str, int] = {}
        self.notes: list[e.Noted] = []
        self.warnings: Counter[str] = Counter()
        self.verified: e.Verified | None = None

    @classmethod
    def of(cls, events: Iterable[e.AnyEvent]) -> "History":
        history = cls()
        for event in events:
            history.apply(event)
        return history

    @property
    def sign(self) -> int:
        return 1 if self.launch.direction == "maximize" else -1

    @property
    def has_gain(self) -> bool:
        """Whether the best is anything but the baseline."""
        return bool(self.epoch) and (self.pinned.has_gain or self.best_commit != self.pinned.best_commit)

    @property
    def last(self) -> Iteration | None:
        return next(reversed(self.iterations.values()), None)

    def at(self, path: str) -> Iteration:
        return self.iterations[int(path.partition("/")[0])]

    def apply(self, event: e.AnyEvent) -> None:
        match event:
            case e.RequestOpened() | e.RequestClosed() | e.Charged():
                self.ledger.apply(event)
            case e.RunStarted():
                self.run = event
            case e.Launched():
                self.launch, self.state = event, e.StateChanged(state="running", at=event.at)
                self.launches += 1
                self.failures_in_a_row = 0
                self.queue.clear()
            case e.StateChanged():
                self.state = event
            case e.Warned():
                self.warnings[event.text] += 1
            case e.Noted():
                self.notes.append(event)
            case e.TaskPinned():
                self.pinned, self.calibration, self.verified = event, event.calibration, None
                self.best_commit, self.head = event.best_commit, event.head
                self.best_score = event.best_score
                self.epoch += 1
                if self.last and not self.last.advanced:  # an interrupted iteration is judged afresh
                    self.last.judged.clear()
                    self.last.epoch, self.last.best_before = self.epoch, event.best_score
            case e.Calibrated():
                self.calibration = event.calibration
            case e.Verified():
                self.verified = event
            case e.SessionOpened():
                self.sessions[event.path] = event.session
            case e.Queued():
                self.queue[event.path] = event.behind
                if not event.behind:
                    del self.queue[event.path]
            case e.HookRan():
                self.hooks[event.path] = event.code
            case _:
                self._apply_to_iteration(event)

    def _apply_to_iteration(self, event: e.AnyEvent) -> None:
        match event:
            case e.IterationStarted():
                self.iterations[event.n] = Iteration(event, self.epoch, self.best_score)
            case e.TeamChosen():
                self.at(event.path).team = event
            case e.RoleStarted():
                if event.path in self.working:  # its worktree was lost, so it starts over
                    self.sessions.pop(event.path, None)
                    self.reported.pop(event.path, None)
                self.working[event.path] = event
            case e.RoleReported():
                self.reported[event.path] = event.reply
            case e.RoleFinished(result=result):
                self.reported.pop(result.path, None)
                self.working.pop(result.path, None)
                self.at(result.path).results[result.path] = result
                self.lines[f"iter_{self.at(result.path).n}/{result.role}"] = result.commit
            case e.PhaseMerged():
                self.at(event.path).merges[event.path] = event
                self.lines[f"iter_{self.at(event.path).n}"] = event.commit
            case e.AgentEvaluated():
                self.at(event.path).evals.setdefault(event.path, []).append(event)
            case e.Proposed():
                self.iterations[event.n].proposed = event
            case e.Judged():
                self.iterations[event.n].judged[event.candidate.line] = event
                if event.verdict.outcome not in ("unmeasured", "outranked", "repeat"):
                    self.verdicts[event.key] = event.verdict
            case e.Advanced():
                self.iterations[event.n].advanced = event
                self.head, self.best_commit, self.best_score = event.head, event.best_commit, event.best_score
            case e.IterationFinished():
                self.iterations[event.n].finished = event
                self.finished += not (event.failure or event.idle)
                self.failures_in_a_row = self.failures_in_a_row + 1 if event.failure else 0
