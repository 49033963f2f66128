"""How `--max-evals` is shared between sorting the changes and proving the outcome."""

import math
from dataclasses import dataclass

from agent_team.referee.stats.calibration import MAX_PAIRS, MIN_PAIRS

COMMIT_PAIRS = 5
HELDOUT_PAIRS = 4
_USUAL_SCREEN_PAIRS = 3.5


@dataclass(frozen=True)
class Allowance:
    """Each method gives the pairs that a step may take, once `used` evals are gone. 0 means not at all."""

    max_evals: int | None
    has_heldout: bool = False

    @property
    def pairs(self) -> int:
        """For a proof, and for the verification."""
        return (
            max(MIN_PAIRS, min(MAX_PAIRS, (self.max_evals - self.minimum) // 12))
            if self.max_evals
            else MAX_PAIRS
        )

    @property
    def minimum(self) -> int:
        """The evals that it takes to verify the whole, and nothing else."""
        return 2 * (MIN_PAIRS + self._heldout)

    def for_screen(self, used: int, kept: int) -> int:
        proof = self.pairs + self._heldout
        commits = MIN_PAIRS * (kept + 1) if kept else 0
        return self._within(self.pairs, used, self._heldout + proof + commits)

    def for_proof(self, used: int) -> int:
        return self._within(2 * self.pairs, used, self._heldout)

    def for_commit(self, used: int, commits_left: int) -> int:
        """The pairs for one commit's gain. The whole is verified by then, so nothing is held back for that."""
        left = self._pairs_left(used)
        # Commits that can't be measured are joined to the last one, so enough must be left to measure that.
        if left < MIN_PAIRS * min(commits_left, 2):
            return 0
        return max(MIN_PAIRS, int(min(COMMIT_PAIRS, left / commits_left)))

    def expected(self, changes: int, *, exact: bool) -> int:
        """A guess at all the evals, if about a third of the changes is kept."""
        screen = 1 if exact else _USUAL_SCREEN_PAIRS
        proof = MIN_PAIRS if exact else self.pairs
        pairs = changes * (screen + self.has_heldout) + proof
        if changes > 1:
            pairs += proof + math.ceil(changes / 3) * COMMIT_PAIRS
        return round(min(2 * pairs, self.max_evals or math.inf))

    @property
    def _heldout(self) -> int:
        return HELDOUT_PAIRS if self.has_heldout else 0

    def _within(self, wanted: int, used: int, later: int) -> int:
        """Up to `wanted` pairs, leaving `later` pairs and those of the verification; 0 if that is too few."""
        pairs = int(min(wanted, self._pairs_left(used) - later - self.pairs - self._heldout))
        return pairs if pairs >= MIN_PAIRS else 0

    def _pairs_left(self, used: int) -> float:
        return (self.max_evals - used) // 2 if self.max_evals else math.inf
