"""What a team's finished phases add up to: their merges, and the candidates among their commits."""

from dataclasses import dataclass

from agent_team.journal.events import Candidate, PhaseMerged, RoleResult
from agent_team.loop.role import candidates_of
from agent_team.machine.git.merge import merge_trees
from agent_team.machine.git.repo import Repo


@dataclass(frozen=True)
class Phase:
    """A phase that is over."""

    results: list[RoleResult]
    merge: PhaseMerged

    @property
    def seconds(self) -> float:
        return max(result.reply.seconds for result in self.results)

    def has(self, role: str) -> bool:
        return any(result.role == role for result in self.results)

    def branches(self) -> dict[str, str]:
        """The work that is not in the merge, for later roles to look at."""
        found = {}
        for result in self.results:
            if result.role in self.merge.conflicts:
                found[f"conflict/{result.role}"] = result.commit
            if result.measured:
                found[f"measured/{result.role}"] = result.measured
        return found


def merge_phase(repo: Repo, path: str, start: str, results: list[RoleResult]) -> PhaseMerged:
    """Merge a phase's results. One that conflicts is left out entirely, since half a change rarely works."""
    commit = start
    merged = []
    conflicts = {}
    from_one_start = all(result.start == start for result in results)
    for result in results:
        if result.commit == start:
            continue
        base = start if from_one_start else repo.git("merge-base", commit, result.commit)
        if base == commit:
            commit = result.commit
        elif (merge := merge_trees(repo, base, commit, result.commit)).tree:
            commit = repo.commit(merge.tree, f"iter {path}: merge {result.role}", commit, result.commit)
        else:
            conflicts[result.role] = merge.conflicts
            continue
        merged.append(result.role)
    return PhaseMerged(path=path, commit=commit, merged=tuple(merged), conflicts=conflicts)


def team_candidates(n: int, phases: list[Phase]) -> tuple[Candidate, ...]:
    """The final merge, then each role's own results. Each also credits the roles of earlier phases."""
    own: list[Candidate] = []
    earlier_roles: list[str] = []
    in_merge: list[str] = []
    for number, phase in enumerate(phases, 1):
        for result in phase.results:
            works_again = any(later.has(result.role) for later in phases[number:])
            line = f"iter_{n}/phase{number}/{result.role}" if works_again else f"iter_{n}/{result.role}"
            roles = tuple(dict.fromkeys([*earlier_roles, result.role]))
            own[:0] = candidates_of(result, line, roles)
        if phase.merge.merged:
            in_merge = [*earlier_roles, *phase.merge.merged]
        earlier_roles += [
            result.role for result in phase.results if result.reply.ending != "crashed" or result.changed
        ]
    if not in_merge:
        return tuple(own)
    final = phases[-1].merge.commit
    merge = Candidate(line=f"iter_{n}", commit=final, roles=tuple(dict.fromkeys(in_merge)))
    first = next((candidate for candidate in own if candidate.commit == final), merge)
    return (first, *(candidate for candidate in own if candidate is not first))
