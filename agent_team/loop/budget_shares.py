"""What an iteration, and each role in it, may spend. These are pure functions of dollars and counts."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from agent_team.journal.ledger import Ledger
from agent_team.journal.progress import Progress

DEFAULT_OFFER = 0.1
DEFAULT_CEILING = 0.25
ROLE_REQUESTS = 12
"""The number of requests that a role needs to read, change, measure and report."""
ITERATION_REQUESTS = 2 * ROLE_REQUESTS
"""With fewer, the supervisor's turn is a large part of what an iteration costs."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Offer:
    """What an iteration may spend, and the most that its team may ask for instead."""

    usd: float
    max_usd: float

    def granted(self, asked_usd: float) -> float:
        return min(asked_usd, self.max_usd)


def offer_for_iteration(
    *, budget_usd: float, left_usd: float, iterations_left: int, share: float | None, request_usd: float
) -> Offer:
    """The offer of the run's own loop. `share` is the task's `iteration_share`, if it sets one."""
    even = left_usd / iterations_left
    if share is not None:
        fixed = max(even, share * budget_usd)
        return Offer(fixed, fixed)
    usd = max(even, DEFAULT_OFFER * budget_usd, ITERATION_REQUESTS * request_usd)
    if left_usd - usd < ROLE_REQUESTS * request_usd:  # nobody could use the rest later
        usd = left_usd
    ceiling = max(usd, DEFAULT_CEILING * budget_usd)
    return Offer(usd, min(ceiling, left_usd))


def role_request_usd(ledger: Ledger, loop: Progress) -> float:
    """What a request of this loop's latest roles cost. Before any has worked, the supervisor's stand in."""
    for iteration in reversed(loop.iterations.values()):
        if costs := [cost for path in iteration.results if (cost := ledger.request_cost(path))]:
            return statistics.fmean(costs)
    return ledger.request_cost(loop.path)


def useful_role_usd(ledger: Ledger, loop: Progress) -> float:
    """The least with which a role of this loop can do useful work; 0 until a request has been paid for."""
    return ROLE_REQUESTS * role_request_usd(ledger, loop)


def affordable_roles(usd: float, useful_usd: float, wanted: int) -> int:
    """How many of the `wanted` roles `usd` keeps at useful work. It is at least one."""
    if not useful_usd:
        return wanted
    return max(1, min(wanted, int(usd / useful_usd + _ROUNDING)))


@dataclass(frozen=True)
class Claim:
    """A role's claim on its team's money."""

    role: str
    usd: float | None = None
    """Its own `Budget`, if it has one."""

    def least_usd(self, useful_usd: float) -> float:
        """A smaller `Budget` is respected: its author may know that the role's job or model is cheap."""
        return min(self.usd or useful_usd, useful_usd)


def needed_usd(claims: Sequence[Claim], useful_usd: float) -> float:
    """What a team needs for every role to get its own `Budget`, or else enough for useful work."""
    return sum(claim.usd or useful_usd for claim in claims)


def fit_phases(phases: Sequence[Sequence[Claim]], usd: float, useful_usd: float) -> list[list[Claim]]:
    """Shrink these phases until `usd` pays for useful work in every role that is left.

    The widest phase loses its last role first. Then the last phase goes. The very first role always stays.
    """
    kept = [list(phase) for phase in phases]
    while sum(claim.least_usd(useful_usd) for phase in kept for claim in phase) > usd + _ROUNDING:
        widest = max(reversed(kept), key=len)
        if len(widest) > 1:
            widest.pop()
        elif len(kept) > 1:
            kept.pop()
        else:
            break
    return kept


def split_usd(claims: Sequence[Claim], usd: float, useful_usd: float) -> list[float]:
    """Each claim's part. Roles without a `Budget` share the rest evenly, and keep enough for useful work."""
    claimed = sum(claim.usd or 0 for claim in claims)
    unclaimed = sum(claim.usd is None for claim in claims)
    even = max((usd - claimed) / max(1, unclaimed), usd / len(claims) / 4, useful_usd)
    wishes = [claim.usd or even for claim in claims]
    if sum(wishes) <= usd:
        return wishes
    # Only what lies above each role's least is cut, unless even that is more than there is.
    floors = [claim.least_usd(useful_usd) for claim in claims]
    if sum(floors) >= usd:
        return [usd * floor / sum(floors) if usd else 0.0 for floor in floors]
    scale = (usd - sum(floors)) / (sum(wishes) - sum(floors))
    return [floor + scale * (wish - floor) for wish, floor in zip(wishes, floors, strict=True)]
