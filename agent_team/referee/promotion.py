"""The commits of the best's branch: a promotion with the agents' reasons, and a demotion."""

import asyncio
import re
from collections.abc import Sequence

from agent_team.journal.events import Candidate, Demoted, Verdict
from agent_team.journal.history import History
from agent_team.machine.git.repo import Repo
from agent_team.referee.boundary import pinned_tree
from agent_team.referee.branch import restore_branch, run_ref
from agent_team.referee.evaluator import Evaluator
from agent_team.referee.standing import describe_demotion, describe_suspicion
from agent_team.referee.stats.effect import Effect
from agent_team.units import clip, printable, some

_MAX_REMATCHES = 3
_MAX_REASONS = 12
_MAX_OWN_COMMITS = 10
_REASON_LENGTH = 1200
_ROLE_TITLE = re.compile(r"iter (\d+/[^\s:,]+)(?:, [^:]*)?")


def tree_key(evaluator: Evaluator, tree: str) -> str:
    """The key under which a tree's verdict is remembered, so that the same tree gets no second chance at luck."""
    fingerprint = evaluator.workspace.task.fingerprint
    return f"{tree}:{fingerprint}.{evaluator.journal.history.epoch}:{evaluator.device_kind}"


async def promote(
    evaluator: Evaluator, n: int, candidate: Candidate, verdict: Verdict
) -> tuple[str, tuple[str, ...]]:
    """The next commit of the best's branch, and those of its changes that the eval calls."""
    journal = evaluator.journal
    history = journal.history
    repo = evaluator.workspace.repo
    task = evaluator.workspace.task
    best = history.best_commit

    def commit() -> tuple[str, tuple[str, ...]]:
        title = f"iter {n}: {some(candidate.roles)} score={verdict.score:.10g}"
        reasons = _reasons(repo, history, candidate.commit)
        message = "\n\n".join([title, f"From {candidate.line}; {verdict.detail}.", *reasons])
        made = repo.commit(repo.tree(candidate.commit), f"{journal.redact(message)}\n", best)
        repo.set_ref(run_ref(history, "best"), made)
        changed = (change.path for change in repo.changes(best, made))
        return made, tuple(path for path in changed if task.rules.unguarded and path in task.called)

    made, flagged = await asyncio.to_thread(commit)
    if flagged:
        journal.warn(
            f"The promotion of iteration {n} changed {some(flagged)}, which the eval calls. "
            f"Check it with `{history.run.command('diff')}`."
        )
    if factor := suspicious_factor(evaluator, verdict):
        journal.warn(describe_suspicion(n, factor, best, made))
    return made, flagged


def suspicious_factor(evaluator: Evaluator, verdict: Verdict) -> float | None:
    """How many times better than the present best it is, if that looks too good."""
    config = evaluator.workspace.task.config
    factor = Effect(evaluator.journal.history.best_score, verdict.score or 0, config.sign).factor
    return factor if factor and factor > config.suspicious_gain else None


async def demote(evaluator: Evaluator, reason: str) -> None:
    """Go back to the last sound best, in a new commit, so that the branch only ever grows."""
    journal = evaluator.journal
    history = journal.history
    repo = evaluator.workspace.repo
    *_, sound, wrong = history.bests

    def commit() -> str:
        rules = evaluator.workspace.task.rules
        tree = pinned_tree(repo, sound.commit, history.pinned.baseline_commit, rules)
        message = f"demote {wrong.name}\n\nCause: {reason}.\nThis is the tree of {sound.name} again.\n"
        made = repo.commit(tree, journal.redact(message), wrong.commit)
        repo.set_ref(run_ref(history, "best"), made)
        return made

    demoted = Demoted(
        commit=wrong.commit,
        name=wrong.name,
        key=tree_key(evaluator, repo.tree(wrong.commit)),
        reason=reason,
        best_commit=await asyncio.to_thread(commit),
        best_name=sound.name,
        best_score=sound.score,
        rematches=_rematches(history),
    )
    journal.append(demoted)
    journal.warn(describe_demotion(demoted))
    await restore_branch(repo, journal)


def _rematches(history: History) -> tuple[Candidate, ...]:
    """The candidates that lost only to the wrong best, the most promising first."""
    *_, sound, wrong = history.bests
    sign = history.sign
    challenged = {best.name for best in history.bests} | {event.name for event in history.all_of(Demoted)}
    beaten = [
        judged
        for iteration in history.iterations.values()
        if iteration.epoch == history.epoch and iteration.advanced and iteration.n >= wrong.n
        for judged in iteration.judged.values()
        if judged.verdict.outcome in ("worse", "undecided", "no_worse", "outranked")
        and judged.candidate.line not in challenged
        and sign * ((judged.verdict.score or 0) - sound.score) > 0
    ]
    beaten.sort(key=lambda judged: -sign * (judged.verdict.score or 0))
    return tuple(judged.candidate for judged in beaten[:_MAX_REMATCHES])


def _reasons(repo: Repo, history: History, commit: str) -> list[str]:
    """A paragraph for each role whose work the commit adds: its own commit messages, and its report."""
    logged = _log(repo, _MAX_REASONS, commit, f"^{history.best_commit}")
    results = [
        (match[1], found, report)
        for found, title, report in logged
        if (match := _ROLE_TITLE.fullmatch(title))
    ]
    own_tips = _tips_below(repo, [_own_refs(history, path) for path, _, _ in results])
    reasons = []
    for path, found, report in results:
        tips = own_tips[_own_refs(history, path)]
        own = _log(repo, _MAX_OWN_COMMITS, *tips, f"^{found}", f"^{history.best_commit}") if tips else []
        notes = [f"- {title}: {body}" if body else f"- {title}" for _, title, body in own if not _ours(title)]
        if paragraph := _paragraph(path, report, notes):
            reasons.append(paragraph)
    return reasons


def _own_refs(history: History, path: str) -> str:
    """Where the branches that a role made are kept."""
    return run_ref(history, f"iter_{path}/own/")


def _tips_below(repo: Repo, prefixes: Sequence[str]) -> dict[str, list[str]]:
    """The commits of the refs below each prefix. `git log --glob` would read every ref of a long run."""
    listing = repo.git("for-each-ref", "--format=%(objectname) %(refname)", *prefixes) if prefixes else ""
    refs = [line.split(" ", 1) for line in listing.split("\n") if line]
    return {prefix: [tip for tip, name in refs if name.startswith(prefix)] for prefix in prefixes}


def _ours(title: str) -> bool:
    """An agent's clone also has branches with the harness's own commits."""
    return title.startswith(("iter ", "demote ", "task updated"))


def _log(repo: Repo, most: int, *revisions: str) -> list[tuple[str, str, str]]:
    """The id, title and body of the latest commits, oldest first."""
    output = repo.raw(
        "log",
        "-z",
        "--no-merges",
        "--no-show-signature",
        "--reverse",
        f"-{most}",
        "--format=%H%n%s%n%b",
        *revisions,
        "--",
    )
    entries = (entry.split("\n", 2) for entry in output.decode(errors="replace").split("\0") if entry)
    return [(commit, title, body.strip()) for commit, title, body in entries]


def _paragraph(path: str, report: str, notes: Sequence[str]) -> str:
    """Indented, so that no line of an agent's passes for a trailer or for the end of a patch's message."""
    parts = [clip(part, _REASON_LENGTH) for part in (report, *notes) if part]
    lines = [f"  {line}".rstrip() for part in parts for line in printable(part).splitlines()]
    return "\n".join([f"iter {path} says:", *lines]) if lines else ""
