"""`eat rebase`: carrying a run onto the user's new HEAD."""

import asyncio
from collections.abc import Callable
from contextlib import closing

from agent_team.errors import EatError
from agent_team.home import eat_command
from agent_team.journal.events import Warned
from agent_team.journal.history import History
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import BudgetScope
from agent_team.journal.lock import is_alive, locked
from agent_team.machine.git.merge import Merge, merge_trees
from agent_team.machine.git.repo import Repo
from agent_team.referee.boundary import pinned_tree
from agent_team.referee.branch import before_rebase_ref, require_movable, restore_branch
from agent_team.referee.pinning import Commits, pin
from agent_team.run.offline import lone_evaluator, scratch_folder
from agent_team.run.preflight import Preflight
from agent_team.run.takeover import require_same_task
from agent_team.task.paths import PathRules
from agent_team.units import show_score, some


def rebase(preflight: Preflight, say: Callable[[str], None]) -> str:
    """`preflight` has the task as HEAD has it. Returns what to tell the user."""
    if is_alive(preflight.record):
        stop, resume = (eat_command(preflight.options.name, word) for word in ("stop --wait", "resume"))
        raise EatError(f"The run is going. End it with `{stop}`, rebase it, and then `{resume}`.")
    with locked(preflight.record), closing(Journal(preflight.record, preflight.redactor)) as journal:
        history = journal.history
        run = history.run
        journal.listeners.append(lambda event: say(event.text) if isinstance(event, Warned) else None)
        if preflight.commit == history.pinned.baseline_commit:
            asyncio.run(restore_branch(preflight.repo, journal))  # a crash may have come before its move
            return "The run already stands on your HEAD."
        require_same_task(preflight.repo, preflight.commit, preflight.task, history)
        require_movable(preflight.repo, run.name)
        commits = carried(preflight.repo, history, preflight.commit, preflight.task.rules)
        say(f"Measuring your HEAD, {preflight.commit[:12]}, and the best on top of it.")
        asyncio.run(_measure(preflight, journal, commits))
        start = show_score(history.pinned.baseline_score)
        scores = f"and the best on top of it {show_score(history.best_score)}"
        return (
            f"{run.best_branch} now stands on {preflight.commit[:12]}. Your HEAD scores {start}, "
            f"{scores if history.has_gain else 'and has all that the run gained'}. "
            f"`{run.command('resume')}` goes on from there."
        )


def carried(repo: Repo, history: History, onto: str, rules: PathRules) -> Commits:
    """The run's best and head, moved onto `onto`. Raises if the best conflicts; a head that does is dropped."""
    baseline = history.pinned.baseline_commit
    base = _merge_base(repo, history, onto, rules)

    def merged(commit: str) -> Merge:
        return merge_trees(repo, base, onto, pinned_tree(repo, commit, baseline, rules))

    def commit_of(merge: Merge, parent: str, title: str) -> str:
        # What the user has protected since stays as they have it.
        tree = pinned_tree(repo, merge.tree or parent, onto, rules)
        return parent if tree == repo.tree(parent) else repo.commit(tree, title, parent)

    merge = merged(history.best_commit)
    if not merge.tree:
        raise EatError(
            f"Nothing was changed: your commits conflict with the best in {some(merge.conflicts, 20)}. "
            f"Resolve that with `git merge {history.run.best_branch}`, and rebase again."
        )
    best = commit_of(merge, onto, f"rebased: the best so far, {history.best_commit[:12]}")
    head = commit_of(merged(history.head), best, f"rebased: the head, {history.head[:12]}")
    return Commits(onto, best, head)


def _merge_base(repo: Repo, history: History, onto: str, rules: PathRules) -> str:
    """The latest best that the user has merged or applied already, or else the baseline."""
    baseline = history.pinned.baseline_commit
    unmerged = set(repo.git("rev-list", history.best_commit, f"^{baseline}", f"^{onto}").split())
    for commit in repo.git("rev-list", history.best_commit, f"^{baseline}").split():
        tree = pinned_tree(repo, commit, baseline, rules)
        if commit not in unmerged or merge_trees(repo, baseline, onto, tree).tree == repo.tree(onto):
            return tree
    return baseline


async def _measure(preflight: Preflight, journal: Journal, commits: Commits) -> None:
    repo = preflight.repo
    history = journal.history
    edits = repo.changes(history.pinned.baseline_commit, commits.baseline)
    # Work that began before, and lines that a role may start from, get these edits when they are next used.
    edited = [edit.path for edit in edits if preflight.task.rules.may_edit(edit.path)]
    repo.set_ref(before_rebase_ref(history, history.best_commit), history.best_commit)
    with scratch_folder(preflight) as work:
        async with lone_evaluator(preflight, journal, work) as evaluator:
            budget = BudgetScope("", history.launch.settings.budget_usd)
            await pin(evaluator, commits.baseline, commits, edited, budget, keep_best=True)
