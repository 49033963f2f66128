"""Journals made up event by event, for runs too long or too varied to play."""

import itertools

from agent_team.journal import events as e


def opening():
    yield e.RunStarted(run_id="made-up")
    yield e.Launched(
        settings=e.Settings(budget_usd=1e6, iterations=10_000),
        pid=1,
        host="here",
        work="/nowhere",
        sockets="/nowhere",
        direction="maximize",
        isolated=True,
        login="nobody",
        subscription=False,
        gateway=True,
    )
    calibration = e.Calibration(scores=(1, 1, 1), seconds=1, device="cpu")
    yield e.TaskPinned(
        source_commit="c0",
        fingerprint="f",
        baseline_commit="c0",
        baseline_score=1,
        best_commit="c0",
        best_score=1,
        has_gain=False,
        head="c0",
        calibration=calibration,
    )


def run_of(iterations):
    """`iterations` holds, for each, the score, the text that everyone says and each role's request costs."""
    yield from opening()
    best, score_of_best, ids = "c0", 1, itertools.count(1)
    for n, (score, text, roles) in enumerate(iterations, 1):
        yield e.IterationStarted(n=n, start=best, share_usd=10)
        yield e.TeamChosen(path=str(n), roles=tuple(roles), reflection=text)
        for role, costs in roles.items():
            path = f"{n}/phase1/{role}"
            yield e.RoleStarted(path=path, slot="role-1", start=best)
            for usd, number in zip(costs, ids, strict=False):
                yield e.RequestOpened(id=number, path=path, model="m", reserved_usd=5)
                yield e.RequestClosed(id=number, usd=usd)
            reply = e.Reply(ending="done", text=text)
            yield e.RoleFinished(
                result=e.RoleResult(path=path, role=role, start=best, commit=f"c{n}", reply=reply)
            )
        candidate = e.Candidate(line=f"iter_{n}/{role}", commit=f"c{n}", roles=tuple(roles))
        better = score > score_of_best
        verdict = e.Verdict(outcome="better" if better else "worse", score=score)
        yield e.Judged(n=n, candidate=candidate, key=f"k{n}", verdict=verdict)
        if better:
            best, score_of_best = f"c{n}", score
        promoted = candidate if better else None
        yield e.Advanced(n=n, head=best, promoted=promoted, best_commit=best, best_score=score_of_best)
        yield e.IterationFinished(n=n)
