"""The journal's lines. They are a stored format: add fields with defaults, and never rename one."""

import time
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 1

State = Literal["running", "paused", "waiting", "finished", "stopped", "interrupted", "failed"]
Ending = Literal["done", "timeout", "budget", "stopped", "crashed"]
Outcome = Literal["better", "no_worse", "worse", "outranked", "repeat", "failed", "unmeasured"]


class Data(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Settings(Data):
    """What the user chose. A later launch keeps whatever it does not give again."""

    budget_usd: float
    iterations: int = 20
    team_size: int = 3
    persistent: bool = False
    strategy: str = "team"
    team: str | None = None
    """The text of `--team FILE`."""
    first_iteration: int = 1
    variables: dict[str, str] = {}
    agent: str = "claude"
    """Agents by name, separated by commas. The first is that of the supervisor, and of every role that names none."""
    tmux: bool = False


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


class Activity(Data):
    """What an agent did, computed from its transcript."""

    tool_calls: int = 0
    failed_calls: int = 0
    seconds_by_tool: dict[str, float] = {}
    slowest: tuple[tuple[str, int, float], ...] = ()
    """Command, times run, seconds in all."""
    failing: tuple[tuple[str, int, str], ...] = ()
    """Command, times failed, the last error."""


class Reply(Data):
    ending: Ending
    text: str = ""
    detail: str = ""
    seconds: float = 0


class RoleResult(Data):
    path: str
    role: str
    start: str
    commit: str
    """Equal to `start` if nothing changed."""
    reply: Reply
    changed: tuple[str, ...] = ()
    restored: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    activity: Activity = Activity()


class Candidate(Data):
    line: str
    """Its name in a `Starts From`, such as `iter_7/rewriter`."""
    commit: str
    roles: tuple[str, ...]


class Verdict(Data):
    outcome: Outcome
    score: float | None = None
    detail: str = ""
    runs: int = 0


class Guidance(Data):
    """Documents and skills that steer an agent. Its files are in `guidance/<id>/` of the record."""

    id: str
    parent: str | None = None
    elo: float
    """When it joined."""
    digest: str
    origin: str = ""
    """In words, where one without a step came from."""
    step: str = ""
    """The path of the worker that wrote it."""


class Solver(Data):
    id: str
    commit: str
    tree: str
    score: float | None
    """None if it failed."""
    detail: str = ""
    step: str = ""
    """The path of the worker that wrote it."""
    log: str = ""
    """Its eval's output, as a path in the record."""


class Entrant(Data):
    name: str
    guidance: str
    agent: str | None = None


class Placing(Data):
    name: str
    guidance: str
    score: float | None
    void: bool = False
    """Its result says nothing about the guidance."""


class Event(Data):
    at: float = Field(default_factory=time.time)


class LoopEvent(Event):
    loop: str = ""
    """The path of an inner loop; empty for the run's own."""


class RunStarted(Event):
    type: Literal["run_started"] = "run_started"
    format: int = FORMAT
    run_id: str


class Launched(Event):
    type: Literal["launched"] = "launched"
    settings: Settings
    pid: int
    host: str
    work: str
    sockets: str
    direction: Literal["maximize", "minimize"]
    isolated: bool
    login: str
    subscription: bool
    gateway: bool
    room: str | None = None
    """The folder of the clean room that it ran in."""
    zero_is_valid: bool = False


class StateChanged(Event):
    type: Literal["state"] = "state"
    state: State
    reason: str = ""
    until: float | None = None


class Warned(Event):
    type: Literal["warned"] = "warned"
    text: str


class Noted(Event):
    type: Literal["noted"] = "noted"
    text: str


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


class Calibrated(Event):
    type: Literal["calibrated"] = "calibrated"
    calibration: Calibration


class IterationStarted(LoopEvent):
    type: Literal["iteration_started"] = "iteration_started"
    n: int
    start: str
    share_usd: float


class TeamChosen(Event):
    type: Literal["team_chosen"] = "team_chosen"
    path: str
    roles: tuple[str, ...]
    reflection: str = ""
    config: str = ""
    reused: bool = False
    """The supervisor gave no config, so this is the one before."""


class LoopOpened(Event):
    """A loop takes a role's place. Written again, it scores the loop's head under an updated task."""

    type: Literal["loop_opened"] = "loop_opened"
    path: str
    strategy: str
    start: str
    score: float | None


class Populated(LoopEvent):
    """Members that join an ensemble from outside its races."""

    type: Literal["populated"] = "populated"
    guidances: tuple[Guidance, ...] = ()
    solvers: tuple[Solver, ...] = ()


class RaceDrawn(Event):
    type: Literal["race_drawn"] = "race_drawn"
    path: str
    entrants: tuple[Entrant, ...]
    solvers: tuple[str, ...]
    guidances: tuple[str, ...]
    """With `solvers`, the references that all entrants share."""
    seeded_start: str = ""
    """The commit of an earlier run that the race starts from, in place of the head."""


class RaceRated(Event):
    type: Literal["race_rated"] = "race_rated"
    path: str
    placings: tuple[Placing, ...]
    ratings: dict[str, float]
    guidances: tuple[Guidance, ...]
    solvers: tuple[Solver, ...]
    """With `guidances`, those that join."""


class SessionOpened(Event):
    type: Literal["session_opened"] = "session_opened"
    path: str
    session: str


class RoleStarted(Event):
    type: Literal["role_started"] = "role_started"
    path: str
    slot: str
    start: str
    gpus: tuple[int, ...] = ()
    """Those that it sees."""


class RoleReported(Event):
    """The agent's last word. Whatever happens next, it need not be asked again."""

    type: Literal["role_reported"] = "role_reported"
    path: str
    reply: Reply


class RoleFinished(Event):
    type: Literal["role_finished"] = "role_finished"
    result: RoleResult


class PhaseMerged(Event):
    type: Literal["phase_merged"] = "phase_merged"
    path: str
    commit: str
    merged: tuple[str, ...]
    conflicts: dict[str, tuple[str, ...]]
    """The files that kept a role's work out of the merge."""


class Queued(Event):
    type: Literal["queued"] = "queued"
    path: str
    behind: tuple[str, ...]
    """Who holds what it waits for; empty once the wait is over."""


class Leased(Event):
    type: Literal["leased"] = "leased"
    path: str
    gpus: tuple[int, ...]
    held: bool
    """False once they are given back."""
    node: str = ""
    """Of a cluster; empty for this machine."""


class HookRan(Event):
    type: Literal["hook_ran"] = "hook_ran"
    path: str
    code: int


class RequestOpened(Event):
    type: Literal["request_opened"] = "request_opened"
    id: int
    path: str
    model: str
    reserved_usd: float


class RequestClosed(Event):
    type: Literal["request_closed"] = "request_closed"
    id: int
    usd: float
    estimate: bool = False
    tokens: dict[str, int] = {}


class Charged(Event):
    """Money spent apart from the gateway: on an eval, as the SDK reports it, or as estimated by the hour."""

    type: Literal["charged"] = "charged"
    path: str
    usd: float
    source: Literal["eval", "sdk", "clock"]
    session: str = ""
    session_total_usd: float | None = None


class AgentEvaluated(Event):
    type: Literal["agent_evaluated"] = "agent_evaluated"
    path: str
    score: float | None
    failure: str = ""


class Proposed(LoopEvent):
    """An iteration's worker has ended."""

    type: Literal["proposed"] = "proposed"
    n: int
    candidates: tuple[Candidate, ...]
    failure: str = ""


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


class IterationFinished(LoopEvent):
    type: Literal["iteration_finished"] = "iteration_finished"
    n: int
    failure: str = ""
    """Set if every agent failed."""
    idle: bool = False
    """The run was stopped before any role had an answer."""


class Verified(Event):
    type: Literal["verified"] = "verified"
    commit: str
    scores: tuple[tuple[float, float], ...]
    """Every pair so far, the best's score first. They are pooled, so that verifying again buys no new draw."""
    baseline_score: float
    best_score: float
    gain: float
    """In score units, and positive when the best is better."""
    low: float | None
    high: float | None


AnyEvent = Annotated[
    RunStarted
    | Launched
    | StateChanged
    | Warned
    | Noted
    | TaskPinned
    | Calibrated
    | IterationStarted
    | TeamChosen
    | LoopOpened
    | Populated
    | RaceDrawn
    | RaceRated
    | SessionOpened
    | RoleStarted
    | RoleReported
    | RoleFinished
    | Queued
    | Leased
    | PhaseMerged
    | HookRan
    | RequestOpened
    | RequestClosed
    | Charged
    | AgentEvaluated
    | Proposed
    | Judged
    | Advanced
    | IterationFinished
    | Verified,
    Field(discriminator="type"),
]
