"""The live view of a run, as lines that fit a terminal."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from agent_team.agents.transcript import UNSEEN, Entry, read_entries
from agent_team.journal.events import Leased
from agent_team.journal.progress import Progress
from agent_team.report.agents import SUPERVISOR, by_rating, phases_of
from agent_team.report.charts import Axis
from agent_team.report.run import Run
from agent_team.report.status import GOING, Status, describe_gain
from agent_team.units import printable, show_dollars, show_duration, show_score, some

_COLORS = {"running": "green", "finished": "green", "failed": "red", "interrupted": "red"}
_BLOCKS = " ▁▂▃▄▅▆▇█"
_LABEL = 10
_TAIL_BYTES = 300_000
_TALLEST_CURVE = 6
_LONGEST_NAME = 24
_MAX_NODES = 2


@dataclass(frozen=True)
class _Doing:
    name: str
    action: str
    usd: float = 0
    seconds: float | None = None
    gpus: str = ""


def board(run: Run, width: int, height: int, *, compact: bool = False) -> Text:
    """At most `height` lines. The compact one leaves out what a foreground run prints anyway."""
    status = run.status(with_heldout=not compact)
    top = [_headline(run, status), _spend(status, width), *_scores(run, status)]
    below = _phases(run, status)
    doing = _doing(run) if status.state in GOING else []
    if not compact:
        top[1:1] = _wrapped("", status.reason, width, 3)
        top += _results(status, width)
        below = [*_wrapped("diagnosis", status.diagnosis, width, 3 if height < 30 else 6), *below]
        below += _wrapped("warning", status.warnings[-1] if status.warnings else "", width, 2, "yellow")
    spare = height - len(top) - len(below)
    agents = _agents(doing, width, max(spare - (0 if compact else 3), 3))
    curve = _curve(run, width, min(spare - len(agents) - 1, 1 if compact else _TALLEST_CURVE))
    lines = [*top, *curve, *below, *agents][:height]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def _flat(text: str) -> str:
    return " ".join(printable(text[:4000]).split()).encode(errors="replace").decode()


def _row(label: str, *parts: str | tuple[str, str]) -> Text:
    return Text.assemble((f"{label:<{_LABEL}}", "dim"), *parts)


def _wrapped(label: str, text: str, width: int, most: int, style: str = "") -> list[Text]:
    lines: list[str] = []
    for word in _flat(text).split():
        if lines and (len(lines) == most or cell_len(f"{lines[-1]} {word}") <= width - _LABEL):
            lines[-1] += f" {word}"  # the last line is cut with the others
        else:
            lines.append(word)
    return [_row("" if index else label, (line, style)) for index, line in enumerate(lines)]


def _headline(run: Run, status: Status) -> Text:
    now = time.time() if status.state in GOING else run.latest
    until = f" until {time.strftime('%H:%M', time.localtime(status.until))}" if status.until else ""
    facts = [
        f"iteration {status.progress}",
        show_duration(max(now - run.history.run.at, 0)),
        run.name,
    ]
    state = Text(f"{status.state}{until} ".ljust(_LABEL), f"bold {_COLORS.get(status.state, 'yellow')}")
    return Text.assemble(state, _flat(" · ".join(facts)))


def _spend(status: Status, width: int) -> Text:
    length = max(min(width // 3, 40), 4)
    full = min(round(length * status.spent_usd / status.budget_usd), length)
    amounts = f" {show_dollars(status.spent_usd)} of {show_dollars(status.budget_usd)}"
    remark = ", API-equivalent" if status.api_equivalent else ""
    return _row("spent", ("█" * full, "cyan"), ("░" * (length - full), "dim"), amounts, remark)


def _scores(run: Run, status: Status) -> list[Text]:
    if not run.history.epoch:
        return []
    effect = status.gain if run.history.counts(status.baseline_score) else None
    gain = effect.gain if effect else 0
    better = "higher" if run.history.sign > 0 else "lower"
    digits = run.digits
    return [
        _row(
            "score",
            f"{show_score(status.baseline_score, digits)} → ",
            (show_score(status.best_score, digits), "bold"),
            (f"  {effect.show()}" if effect and gain else "", "green" if gain > 0 else "red"),
            (f"  {better} is better", "dim"),
        )
    ]


def _results(status: Status, width: int) -> list[Text]:
    lines = _wrapped("verified", describe_gain(status.verified), width, 3) if status.verified else []
    if held := status.heldout:
        lines.append(_row("held-out", f"{show_score(held.baseline_score)} → {show_score(held.best_score)}"))
    return lines


def _curve(run: Run, width: int, height: int) -> list[Text]:
    """The best score by iteration, as bars. Promotions are bright."""
    points = [point for point in run.solved if point.epoch == run.history.epoch]
    if len(points) < 2 or height < 1:
        return []
    scores = [point.best_score for point in points]
    digits = run.digits
    labels = (
        {height - 1: show_score(max(scores), digits), 0: show_score(min(scores), digits)}
        if height > 1
        else {0: "curve"}
    )
    margin = max(_LABEL, *(len(label) + 1 for label in labels.values()))
    room = max(width - margin, 1)
    size = math.ceil(len(points) / room)
    groups = [points[start : start + size] for start in range(0, len(points), size)]
    each = min(room // len(groups), 3)
    axis = Axis(min(scores), max(scores), Axis.around(scores).log)
    lines = []
    for row in reversed(range(height)):
        line = Text.assemble((labels.get(row, "").ljust(margin), "dim"))
        for group in groups:
            part = axis.place(group[-1].best_score) / 100 if axis.high > axis.low else 0
            eighths = 1 + round(part * (8 * height - 1)) - 8 * row
            style = "green" if any(point.promoted for point in group) else "blue"
            line.append(_BLOCKS[min(max(eighths, 0), 8)] * each, style)
        lines.append(line)
    if height > 1:
        span = f"the best, iteration {points[0].iteration} to {points[-1].iteration}{', log scale' if axis.log else ''}"
        lines.append(Text(" " * margin + span, "dim"))
    return lines


def _phases(run: Run, status: Status) -> list[Text]:
    history = run.history
    lines = []
    last = history.last
    if last and not last.finished and status.state in GOING:
        phases = phases_of(last)
        guidances = {entrant.name: entrant.guidance for entrant in last.drawn.entrants} if last.drawn else {}
        for number, phase in enumerate(phases, 1):
            if all(path in last.results for path in phase.values()):
                mark = ("✓ ", "green")
            else:
                mark = ("▶ ", "bold") if last.begun & set(phase.values()) else ("· ", "dim")
            names = ", ".join(f"{name} ({guidances[name]})" if name in guidances else name for name in phase)
            label = "race" if guidances else f"phase {number}"
            lines.append(_row(label, mark, _flat(names)))
        done = sum(line.plain[_LABEL] == "✓" for line in lines)
        first = max(min(done - 1, len(lines) - 4), 0)
        lines = lines[first : first + 4]
    if ratings := history.population.ratings:
        best = by_rating(history.population)
        lines.append(_row("guidance", _flat(some([f"{name} {ratings[name]:.0f}" for name in best], 4))))
    return lines


def _doing(run: Run) -> list[_Doing]:
    history = run.history
    if not history.epoch:
        return [_measuring(run, "", "measures the starting score")]
    found = []
    for loop in _active(run, history):
        it = loop.last
        assert it
        if it.proposed:
            found.append(
                _measuring(run, f"{it.path}/", f"judges {some([c.line for c in it.proposed.candidates])}")
            )
        elif not it.team and run.folder(f"{it.path}/{SUPERVISOR}").is_dir():
            found.append(_agent(run, f"{it.path}/{SUPERVISOR}", ()))
    found += [_agent(run, path, started.gpus) for path, started in history.working.items()]
    return found or [
        _measuring(run, "", "checks the result" if history.last and history.last.finished else "prepares")
    ]


def _active(run: Run, loop: Progress) -> list[Progress]:
    """This loop if it is in an iteration, and likewise the inner loops of that iteration."""
    if not (it := loop.last) or it.finished:
        return []
    inner = [run.history.loops[p] for p in sorted(it.begun - it.results.keys()) if p in run.history.loops]
    return [loop, *(active for one in inner for active in _active(run, one))]


def _name(path: str) -> str:
    """Without the iterations and phases: `3/phase2/race/1/worker_2` is `race/worker_2`."""
    parts = path.split("/")
    outer = [part for part in parts[:-1] if not part.removeprefix("phase").isdigit()]
    return "/".join([*outer, parts[-1]])


def _numbers(gpus: Sequence[int]) -> str:
    if len(gpus) > 2 and list(gpus) == list(range(gpus[0], gpus[-1] + 1)):
        return f"{gpus[0]}-{gpus[-1]}"
    return ",".join(map(str, gpus))


def _held(leases: Iterable[Leased]) -> str:
    """The leased GPUs in short, such as `0,1`, or on a cluster `farm:0 head:2-5`."""
    nodes: dict[str, list[int]] = {}
    for lease in leases:
        nodes.setdefault(lease.node, []).extend(lease.gpus)
    places = [f"{node}:{_numbers(sorted(gpus))}".removeprefix(":") for node, gpus in sorted(nodes.items())]
    if len(places) > _MAX_NODES:
        places[_MAX_NODES:] = [f"+{len(places) - _MAX_NODES}"]
    return _flat(" ".join(places))


def _measuring(run: Run, prefix: str, action: str) -> _Doing:
    held = _held(lease for lease in run.leases if lease.path.startswith(prefix))
    behind = next((who for path, who in run.history.queue.items() if path.startswith(prefix)), None)
    return _Doing(_name(f"{prefix}referee"), f"waits for {some(behind)}" if behind else action, gpus=held)


def _agent(run: Run, path: str, sees: Sequence[int]) -> _Doing:
    history = run.history
    running: dict[str, Entry] = {}
    last = None
    for last in read_entries(run.folder(path), tail=_TAIL_BYTES):
        if last.kind == "prompt":
            running.clear()
        elif last.kind == "call":
            running[last.call] = last
        elif last.kind == "result":
            running.pop(last.call, None)
    if path in history.queue:
        action = f"waits for {some(history.queue[path])}"
    elif path in history.reported:
        action = "has reported"
    elif call := next(reversed(running.values()), None):
        action = f"$ {call.action}" if call.tool == "Bash" else call.action
    elif last and last.tool == UNSEEN:
        action = "works; its calls are not seen"
    else:
        action = "starts" if not last else f"says: {last.text}" if last.kind == "text" else "thinks"
    # Its clock stands still while the run or the agent waits.
    ticking = history.state.state == "running" and path not in history.queue
    seconds = last.elapsed + max(time.time() - last.at, 0) * ticking if last else 0
    held = _held(lease for lease in run.leases if lease.path == path)
    gpus = held or (f"({_numbers(sees)})" if sees else "")
    return _Doing(_name(path), action, history.ledger.spent(path), seconds, gpus)


def _ending(text: str, most: int) -> str:
    return text if len(text) <= most else f"…{text[1 - most :]}"


def _agents(doing: Sequence[_Doing], width: int, height: int) -> list[Text]:
    if not doing:
        return []
    shown = doing if len(doing) < height else doing[: height - 2]
    names = min(max(_LABEL - 1, *(len(one.name) for one in shown)), _LONGEST_NAME, max(width // 3, 2))
    gpus = min(max(3, *(len(one.gpus) for one in shown)), max(width // 4, 3))

    def columns(name: str, usd: str, seconds: str, gpu: str, action: str) -> str:
        name = _ending(name, names)
        gpu = _ending(gpu, gpus)
        return f"{name:<{names}} {usd:>7} {seconds:>7}  {gpu:<{gpus}}  {_flat(action)}"

    lines = [Text(columns("agent", "cost", "time", "GPU", "now"), "dim")]
    for one in shown:
        usd = show_dollars(one.usd) if one.usd or one.seconds is not None else ""
        seconds = "" if one.seconds is None else show_duration(one.seconds)
        lines.append(Text(columns(_flat(one.name), usd, seconds, one.gpus or "-", one.action)))
    if more := len(doing) - len(shown):
        lines.append(Text(f"and {more} more; a taller window shows them", "dim"))
    return lines
