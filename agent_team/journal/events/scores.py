"""Events of the referee: measurements, verdicts and promotions."""

from typing import Literal

from agent_team.journal.events.base import Data, Event, LoopEvent
from agent_team.journal.events.work import Candidate

Outcome = Literal["better", "no_worse", "undecided", "worse", "outranked", "repeat", "failed", "unmeasured"]


class Calibration(Data):
    """The repeated runs of one commit that the noise is estimated from."""

    scores: tuple[float, ...]
    seconds: float
    device: str
    usd: float = 0
    """What one run costs, its model calls included."""
    products: tuple[str, ...] = ()
    """The paths that the build and the eval create or change in a clean checkout."""
    installs: bool = False
    """Whether the eval itself installs Python packages."""
    defaults: dict[str, str] = {}
    """The editable ones that the eval writes only if they are missing, by hash. An agent's own version is kept."""
    metrics: dict[str, float] = {}
    """The median of each that every run printed."""
    metric_noise: dict[str, float] = {}
    """The sd of each, as a share of its median."""
    first_seconds: float = 0
    """The first run's time. Later ones may skip checks that a commit has passed."""
    seeds: tuple[int, ...] = ()
    same_seed_sd: float | None = None
    """The sd between runs with one seed, if most of the noise is the seed's."""
    calls_model: bool = False
    warnings: tuple[str, ...] = ()
    """The eval's own `EAT_WARNING:` lines."""


class NoiseSeen(Data):
    """The noise as the best's latest runs showed it. With an sd of 0, `level` is the score that it repeats."""

    sd: float
    level: float
    runs: int


class Verdict(Data):
    """What the referee found. Scores and metrics are carried forward from the baseline's by paired ratios."""

    outcome: Outcome
    score: float | None = None
    detail: str = ""
    runs: int = 0
    carried: bool = False
    """It is undecided, but measured no worse."""
    against: str = ""
    """The commit that it was compared with."""
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    """The gain over `against` and its 95% interval, in score units, and positive when it is better."""
    metrics: dict[str, float] = {}
    guards: tuple[str, ...] = ()
    """Those that it breaks."""
    pairs: tuple[tuple[float, float], ...] = ()
    """The scores as they were measured, its own first."""
    seeds: tuple[int, ...] = ()

    @property
    def goes_on(self) -> bool:
        """Whether the next team may start from it, although it is not promoted."""
        return self.outcome == "no_worse" or self.carried


class TaskPinned(Event):
    """Opens an epoch. Scores of different epochs are never compared."""

    type: Literal["task_pinned"] = "task_pinned"
    source_commit: str
    fingerprint: str
    baseline_commit: str
    baseline_score: float
    best_commit: str
    best_score: float
    has_gain: bool
    head: str
    called: tuple[str, ...] = ()
    """Editable files that the eval calls, and that the user has changed since the run began."""
    calibration: Calibration
    baseline_metrics: dict[str, float] = {}
    best_metrics: dict[str, float] = {}


class TaskUpdated(Event):
    """The task's files have changed, but not so that a score could. The epoch and its scores stay."""

    type: Literal["task_updated"] = "task_updated"
    source_commit: str
    fingerprint: str
    baseline_commit: str
    best_commit: str
    head: str
    baseline_metrics: dict[str, float] = {}


class Calibrated(Event):
    type: Literal["calibrated"] = "calibrated"
    calibration: Calibration


class Judged(LoopEvent):
    type: Literal["judged"] = "judged"
    n: int
    candidate: Candidate
    key: str
    verdict: Verdict


class Advanced(LoopEvent):
    """The two pointers after an iteration's verdicts."""

    type: Literal["advanced"] = "advanced"
    n: int
    head: str
    promoted: Candidate | None = None
    best_commit: str
    best_score: float
    flagged: tuple[str, ...] = ()
    suspicious: float | None = None
    """How many times better the promotion was, if that looks too good."""
    noise: NoiseSeen | None = None


class Challenged(Event):
    """A contest outside the iterations: head's at the end of a run, or a rematch after a demotion."""

    type: Literal["challenged"] = "challenged"
    n: int
    """The latest iteration."""
    why: Literal["head", "rematch"]
    candidate: Candidate
    key: str
    verdict: Verdict
    best_commit: str = ""
    """The new best, if the candidate won. Its score is the verdict's."""
    flagged: tuple[str, ...] = ()
    suspicious: float | None = None
    noise: NoiseSeen | None = None


class SeenWrong(Event):
    """The best failed a run, and the baseline passed one with the same seed."""

    type: Literal["seen_wrong"] = "seen_wrong"
    commit: str
    detail: str
    seed: int | None = None
    incorrect: bool = False
    """The eval said that its answer was wrong, as against a crash or a timeout."""


class Examined(Event):
    """The best stays, in spite of its failures so far."""

    type: Literal["examined"] = "examined"
    commit: str
    reason: str


class Confirmed(Event):
    """The best passed the whole eval in this many further runs."""

    type: Literal["confirmed"] = "confirmed"
    commit: str
    runs: int


class Demoted(Event):
    """The best proved wrong. `best_commit` is a new commit with the tree of the last sound one."""

    type: Literal["demoted"] = "demoted"
    commit: str
    name: str
    key: str
    reason: str
    best_commit: str
    best_name: str
    best_score: float
    rematches: tuple[Candidate, ...] = ()
    """Those that lost only to the wrong best, and now meet the sound one."""


class Verified(Event):
    type: Literal["verified"] = "verified"
    commit: str
    scores: tuple[tuple[float, float], ...]
    """Every pair so far, the best's score first. They are pooled, so verifying again is no second chance."""
    baseline_score: float
    best_score: float
    gain: float
    """In score units, and positive when the best is better."""
    low: float | None
    high: float | None
    exact: bool = False
    """Every pair was the same, whatever its seed. So there is no interval, and the gain holds for one input."""
    seeds: tuple[int, ...] = ()
    metrics: dict[str, tuple[tuple[float, float], ...]] = {}
    """Pairs, like `scores`."""
    carried_score: float | None = None
    """The best's score on the scale of the baseline's calibration, by the verified ratio."""
    noise: NoiseSeen | None = None


AnyScoresEvent = (
    TaskPinned
    | TaskUpdated
    | Calibrated
    | Judged
    | Advanced
    | Challenged
    | SeenWrong
    | Examined
    | Confirmed
    | Demoted
    | Verified
)
