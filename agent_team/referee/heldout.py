"""Running the held-out eval, for the user's eyes only."""

from agent_team.journal.heldout import HeldOut, add_heldout, read_heldout
from agent_team.journal.ledger import Share
from agent_team.referee.station import Lab, Station

_PATH = "heldout"


async def measure_heldout(lab: Lab, budget: Share, *, again: bool = False) -> None:
    """Score the baseline and the best, unless they are scored already. `again` repeats the best."""
    site, history = lab.site, lab.journal.history
    if not (site.repo.root / site.task.heldout / "eval.sh").is_file():
        return
    known = {result.commit for result in read_heldout(site.places.work) if result.epoch == history.epoch}
    for commit in dict.fromkeys([history.pinned.baseline_commit, history.best_commit]):
        if commit in known and not (again and commit == history.best_commit):
            continue
        async with (
            lab.built(commit, _PATH, "heldout", heldout=True) as build,
            Station(lab, _PATH, (budget,)) as station,
        ):
            result = await station.measure(build)
        failure = lab.journal.redact(result.failure)
        add_heldout(
            site.places.work, HeldOut(epoch=history.epoch, commit=commit, score=result.score, failure=failure)
        )
