"""`eat ship --budget`: an agent removes dead switches, fits the project's style and words the commits."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from agent_team.agents.profiles import Profile
from agent_team.errors import EatError
from agent_team.journal import events as e
from agent_team.journal.history import History
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import BudgetScope
from agent_team.loop.control import Control
from agent_team.loop.protocols import Context
from agent_team.loop.role import RoleWorker
from agent_team.machine.clock import Clock
from agent_team.machine.files import remove
from agent_team.machine.git.repo import Repo
from agent_team.machine.process.commands import Processes
from agent_team.prompts import render
from agent_team.referee.referee import Referee
from agent_team.run.engine import build_engine
from agent_team.run.plan import profiles_for
from agent_team.run.preflight import Preflight, open_evaluator
from agent_team.ship.chain import Link, OnHead
from agent_team.ship.measuring import Say
from agent_team.ship.shipment import FOLDER, ChangeReport
from agent_team.ship.sorting import MarginJudge
from agent_team.ship.split.needs import group_changes
from agent_team.ship.split.pieces import Diff
from agent_team.ship.wording import commit_title, reason_of, title_of
from agent_team.units import show_dollars

ROLE = "tidier"
_HEADING = re.compile(r"^[#*\s]*COMMIT (\d{1,6})\**:\**[ \t]*(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Words:
    """A commit's message, as the agent wrote it."""

    title: str
    body: str


@dataclass(frozen=True)
class Tidied:
    """The commits to write."""

    links: Sequence[Link]
    words: Mapping[int, Words] = field(default_factory=dict)
    """By the number of a change in the commit."""
    outcome: str = ""
    spent_usd: float = 0


def plan_tidying(preflight: Preflight) -> dict[str, Profile | EatError]:
    """The agents that can run here. Raises if the run's own can't."""
    profiles = profiles_for(preflight, preflight.options.agents[:1])
    if isinstance(problem := profiles[preflight.options.agents[0]], EatError):
        raise problem
    return profiles


async def tidy(
    preflight: Preflight,
    history: History,
    on_head: OnHead,
    judge: MarginJudge,
    links: Sequence[Link],
    changes: Sequence[ChangeReport],
    budget_usd: float,
    say: Say,
) -> Tidied:
    """The agent's version counts only if it is proven no worse than what it was given."""
    if not judge.allowance.for_proof(judge.measurer.notebook.evals):
        return Tidied(links, outcome="No agent tidied the result, as no evals were left to check its work.")
    repo = preflight.repo
    start = preflight.commit
    commits = [[changes[number - 1] for number in link.changes] for link in links]
    for link, own in zip(links, commits, strict=True):
        start = repo.commit(on_head.measurable(link.tree), commit_title(own), start)
    say(f"An agent tidies the result, for at most {show_dollars(budget_usd)}.")
    result, spent = await _run_agent(
        preflight, history, start, render("tidy", commits=commits), budget_usd, say
    )

    tip = links[-1].tree
    tree = repo.overlay(tip, {edit.path: edit.after for edit in repo.changes(result.start, result.commit)})
    if result.reply.ending == "crashed":
        return Tidied(
            links, {}, f"The agent that was to tidy the result failed: {result.reply.detail}", spent
        )
    words = read_words(preflight.redactor(result.reply.text), links)
    if tree == tip:
        return Tidied(links, words, "An agent reviewed the result, and changed no code.", spent)
    proof = await judge.prove_no_worse(on_head.measurable(tree), on_head.measurable(tip))
    if not proof or tree == on_head.base:
        return Tidied(links, {}, "An agent's tidier version was not proven as good, and is not used.", spent)
    text = f"An agent then tidied the code. Against the untidied version, that measures {proof.text}."
    return Tidied(regroup(repo, on_head.base, links, tree), words, text, spent)


def read_words(reply: str, links: Sequence[Link]) -> dict[int, Words]:
    parts = _HEADING.split(reply)[1:]
    words: dict[int, Words] = {}
    for number, title, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if 1 <= int(number) <= len(links) and title.strip(" *#`"):
            worded = Words(title_of(title, ["a file"], reason_is_shared=False), reason_of([body]))
            words |= dict.fromkeys(links[int(number) - 1].changes, worded)
    return words


def regroup(repo: Repo, base: str, links: Sequence[Link], tree: str) -> list[Link]:
    """The same commits, leading to `tree`: each part of it goes into the commit that first touched that place."""
    first: dict[tuple[str, str | None], int] = {}
    for at, (parent, link) in enumerate(zip([base, *(link.tree for link in links)], links, strict=False)):
        for piece in Diff(repo, parent, repo.changes(parent, link.tree)).pieces:
            first.setdefault((piece.path, piece.place), at)
            first.setdefault((piece.path, None), at)
    diff = Diff(repo, base, repo.changes(base, tree))
    changes = group_changes(diff.pieces)
    home: dict[int, int] = {}
    for change in changes:
        places = (first.get((p.path, p.place), first.get((p.path, None), len(links) - 1)) for p in change.own)
        home[change.number] = max(*places, *(home[number] for number in change.needs), 0)
    return [
        Link(
            link.changes,
            diff.tree({p for change in changes if home[change.number] <= at for p in change.pieces}),
        )
        for at, link in enumerate(links)
    ]


async def _run_agent(
    preflight: Preflight, history: History, start: str, prompt: str, budget_usd: float, say: Say
) -> tuple[e.RoleResult, float]:
    """Run the tidying agent with a journal and a budget of its own, so that a second `eat ship` can resume it."""
    key = hashlib.sha256(f"{preflight.repo.tree(start)} {prompt}".encode(errors="replace")).hexdigest()[:10]
    record = preflight.record / FOLDER / f"tidy-{key}"
    record.mkdir(parents=True, exist_ok=True)
    work = preflight.state / history.run.run_id / f"tidy-{key}"
    with (
        Clock() as clock,
        Processes(work.name, clock, preflight.task.config.grace) as processes,
        closing(Journal(record, preflight.redactor)) as journal,
    ):
        journal.listeners.append(lambda event: say(event.text) if isinstance(event, e.Warned) else None)
        if not journal.history.iterations:
            _open_record(journal, history, preflight, start, key, budget_usd)
        control = Control(journal, clock)
        processes.sweep()
        budget = BudgetScope("", budget_usd)
        async with open_evaluator(preflight, journal, record, work, processes, control) as evaluator:
            engine = await build_engine(
                preflight, plan_tidying(preflight), Referee(evaluator, budget), control
            )
            worker = RoleWorker(ROLE, prompt, evaluator.workspace.gpus, preflight.options.default_model)
            result = await worker.run(Context(engine, f"1/{ROLE}", start, (budget,)))
        for closing_event in journal.history.ledger.unsettled():
            journal.append(closing_event)
        remove(work)
        return result, journal.history.ledger.spent()


def _open_record(
    journal: Journal, history: History, preflight: Preflight, start: str, key: str, budget_usd: float
) -> None:
    """A run of one iteration, whose best is the version to tidy. Its refs lie among those of the real run."""
    settings = history.launch.settings.model_copy(update={"budget_usd": budget_usd, "iterations": 1})
    pointers = {"baseline_commit": preflight.commit, "best_commit": start, "head": start}
    measured = {"best_score": history.best_score, "calibration": history.calibration}
    journal.append(history.run.model_copy(update={"run_id": f"{history.run.run_id}/tidy-{key}"}))
    journal.append(history.launch.model_copy(update={"settings": settings}))
    journal.append(history.pinned.model_copy(update=pointers | measured))
    journal.append(e.IterationStarted(n=1, start=start, share_usd=budget_usd))
