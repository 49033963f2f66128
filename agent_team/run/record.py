"""The Markdown pages of eat/log/, kept in step with the journal."""

from pathlib import Path

from agent_team.journal import events as e
from agent_team.journal.history import History
from agent_team.journal.progress import Iteration
from agent_team.loop.recap import team_output
from agent_team.machine.files import append, write_whole
from agent_team.units import clip, show_dollars, show_score, some

_HISTORY = "memory/EVOLUTION_HISTORY.md"
_BUDGET_ROWS = 100


class Record:
    """Listens to the journal. A page that can't be written, as on a full disk, is written with a later event."""

    def __init__(self, folder: Path, history: History) -> None:
        self._folder = folder
        self._history = history
        self._is_behind = False
        self._write_all()  # a crash may have come between an event and its page

    def __call__(self, event: e.AnyEvent) -> None:
        try:
            if self._is_behind:
                self._write_all()
                self._write_budget()
                self._is_behind = False
            else:
                self._write_for(event)
        except OSError:
            self._is_behind = True

    def _write_all(self) -> None:
        folder = self._folder
        history = self._history
        finished = [iteration for iteration in history.iterations.values() if iteration.finished]
        write_whole(folder / _HISTORY, "# Evolution history\n" + "".join(map(self._chapter, finished)))
        for name in ("TEAM_CONFIG.md", "TEAM_OUTPUT.md"):
            if not (folder / name).exists():
                write_whole(folder / name, "No team has run yet.\n")
        if history.last:
            self._write_team(history.last)
        if finished:
            self._write_output(finished[-1])

    def _write_for(self, event: e.AnyEvent) -> None:
        if isinstance(event, e.TeamChosen):
            self._write_team(self._history.at(event.path))
        elif isinstance(event, e.IterationFinished) and event.loop:
            self._write_output(self._history.loop(event.loop).iterations[event.n])
        elif isinstance(event, e.IterationFinished):
            iteration = self._history.iterations[event.n]
            append(self._folder / _HISTORY, self._chapter(iteration))
            self._write_output(iteration)
        if isinstance(
            event, e.Launched | e.TeamChosen | e.RoleFinished | e.IterationFinished | e.StateChanged
        ):
            self._write_budget()

    def _write_team(self, iteration: Iteration) -> None:
        if iteration.team:
            how = "race each other" if iteration.drawn else "works alone"
            text = iteration.team.config or f"No team config: {some(iteration.roles, 100)} {how}."
            self._write_page(iteration, "team_config", text.rstrip())

    def _write_output(self, iteration: Iteration) -> None:
        text = team_output(self._history, iteration, self._folder)
        self._write_page(iteration, "team_output", text)

    def _write_page(self, iteration: Iteration, name: str, text: str) -> None:
        write_whole(self._folder / f"iter_{iteration.path}/{name}.md", f"{text}\n")
        if not iteration.started.loop:
            write_whole(self._folder / f"{name.upper()}.md", f"{text}\n")

    def _write_budget(self) -> None:
        launch = self._history.launch
        ledger = self._history.ledger
        budget = launch.settings.budget_usd
        spent = ledger.spent()
        remark = " (API-equivalent: a subscription is billed)" if launch.subscription else ""
        lines = [
            "# Budget\n",
            f"- Budget: {show_dollars(budget)}",
            f"- Spent: {show_dollars(spent)}{remark}",
            f"- Left: {show_dollars(max(0, budget - spent))}",
            f"- Of that spent, on evals: {show_dollars(ledger.eval_usd)}",
            f"- Of that spent, estimated for requests that were cut off: {show_dollars(ledger.estimated_usd)}",
            f"- Billed to: {launch.login}\n",
            f"The latest {_BUDGET_ROWS} iterations:\n\n| iteration | in all | supervisor | roles |\n|---|---|---|---|",
        ]
        for it in list(self._history.iterations.values())[-_BUDGET_ROWS:]:
            roles = ", ".join(f"{r.role} {show_dollars(ledger.spent(r.path))}" for r in it.results.values())
            total = show_dollars(ledger.spent(str(it.n)))
            supervisor = show_dollars(ledger.spent(f"{it.n}/supervisor"))
            lines.append(f"| {it.n} | {total} | {supervisor} | {roles} |")
        write_whole(self._folder / "BUDGET.md", "\n".join(lines) + "\n")

    def _chapter(self, it: Iteration) -> str:
        best = it.advanced.best_score if it.advanced else it.best_before
        result = f"promoted, {show_score(it.best_before)} to" if it.promoted else "no gain, the best stays"
        lines = [f"\n## Iteration {it.n}: {result} {show_score(best)}\n"]
        if it.team and it.team.reflection:
            lines.append("> " + clip(it.team.reflection, 6000).replace("\n", "\n> ") + "\n")
        lines.append(f"- Team: {some(it.roles, 100) or 'none'}")
        lines.append(f"- Cost: {show_dollars(self._history.ledger.spent(str(it.n)))}")
        lines += [
            f"- {line}: {j.verdict.outcome.replace('_', ' ')}, score {show_score(j.verdict.score)} ({j.verdict.detail})"
            for line, j in it.judged.items()
        ]
        if it.finished and it.finished.failure:
            lines.append(f"- Failed: {it.finished.failure}")
        return "\n".join(lines) + "\n"
