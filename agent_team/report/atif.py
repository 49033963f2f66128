"""Transcripts as trajectories in Harbor's Agent Trajectory Interchange Format."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from agent_team.agents.transcript import Entry, read_entries
from agent_team.report.agents import program_of, transcribed
from agent_team.report.export import to_json
from agent_team.report.run import ModelUse, Run
from agent_team.units import show_score

Json = dict[str, Any]

_SCHEMA = "ATIF-v1.7"
_RUN_FILE = "trajectory.json"
_PROGRAMS = {"claude": "claude-code"}  # as Harbor names them
_SOURCES = {"prompt": "user", "notice": "system"}


def as_one_document(run: Run) -> Iterator[str]:
    """The run's trajectory with every agent's inside it, in pieces: together they may not fit in memory."""
    paths: list[str] = []
    yield '{\n"subagent_trajectories": ['
    for path, trajectory in _agents(run):
        yield f"{',' * bool(paths)}\n{to_json(trajectory)}"
        paths.append(path)
    yield f"\n],{to_json(_whole_run(run, paths, in_files=False)).removeprefix('{')}\n"


def as_files(run: Run) -> Iterator[tuple[str, str]]:
    """A name and a text for each agent, then for the run, which points to the others."""
    paths = []
    for path, trajectory in _agents(run):
        paths.append(path)
        yield _file(path), to_json(trajectory) + "\n"
    yield _RUN_FILE, to_json(_whole_run(run, paths, in_files=True)) + "\n"


def _file(path: str) -> str:
    return f"iter_{path}/{_RUN_FILE}"


def _id(run: Run, path: str) -> str:
    return f"{run.history.run.run_id}/{path}"


def _when(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def _agents(run: Run) -> Iterator[tuple[str, Json]]:
    for path in (path for it in run.history.iterations.values() for path in transcribed(run, it)):
        by_caller: defaultdict[str | None, list[Entry]] = defaultdict(list)
        for entry in read_entries(run.folder(path)):
            by_caller[entry.within or None].append(entry)
        if not by_caller:
            continue
        program = program_of(run, path)
        use = run.use[path]
        result = run.results.get(path)
        agent = {"name": _PROGRAMS.get(program, program), "version": "unknown"}
        trajectory = _trajectory(_id(run, path), agent, by_caller, None)
        # The sub-agents may have used other models, so only the agent itself names one.
        trajectory["agent"] = agent | ({"model_name": use.model} if use.model else {})
        trajectory["session_id"] = run.history.sessions.get(path, _id(run, path))
        trajectory["final_metrics"] = _metrics([use], run.history.ledger.spent(path), trajectory["steps"])
        trajectory["extra"] = {"path": path, "role": path.rpartition("/")[2]}
        if result:
            trajectory["extra"] |= {"ending": result.reply.ending, "commit": result.commit}
        yield path, trajectory


def _trajectory(name: str, agent: Json, by_caller: dict[str | None, list[Entry]], caller: str | None) -> Json:
    """Takes its own entries out of `by_caller`, and those of the sub-agents that it started."""
    entries = by_caller.pop(caller, [])
    steps, step_of = _steps(entries)
    inner = []
    for call in [call for call in step_of if call in by_caller]:
        inner.append(_trajectory(f"{name}/{call}", agent, by_caller, call))
        _observed(step_of[call], call)["subagent_trajectory_ref"] = [{"trajectory_id": f"{name}/{call}"}]
    while caller is None and by_caller:  # sub-agents whose starting call was not recorded
        lost = next(iter(by_caller))
        inner.append(_trajectory(f"{name}/{lost}", agent, by_caller, lost))
    steps = steps or [{"step_id": 1, "source": "system", "message": "Only sub-agents' steps were recorded."}]
    trajectory = {"schema_version": _SCHEMA, "trajectory_id": name, "agent": agent, "steps": steps}
    return trajectory | ({"subagent_trajectories": inner} if inner else {})


def _steps(entries: Sequence[Entry]) -> tuple[list[Json], dict[str, Json]]:
    """The steps, and the one that holds each call. An agent's step ends with the next prompt or tool result."""
    steps: list[Json] = []
    step_of: dict[str, Json] = {}

    def begin(source: str, entry: Entry, message: str = "") -> Json:
        steps.append(
            {"step_id": len(steps) + 1, "timestamp": _when(entry.at), "source": source, "message": message}
        )
        return steps[-1]

    turn: Json | None = None
    for entry in entries:
        if entry.kind in _SOURCES:
            turn = None
            begin(_SOURCES[entry.kind], entry, entry.text)
        elif entry.kind == "result":
            turn = None
            asked = step_of.get(entry.call)
            result = _observed(asked, entry.call) if asked else _observed(begin("system", entry), None)
            result["content"] = _joined(result.get("content"), entry.text)
            if entry.failed:
                result["extra"] = {"is_error": True}
        elif entry.kind == "call":
            turn = step_of[entry.call] = turn or begin("agent", entry)
            call = {"tool_call_id": entry.call, "function_name": entry.tool, "arguments": entry.input}
            turn.setdefault("tool_calls", []).append(call)
        else:
            turn = turn or begin("agent", entry)
            key = "message" if entry.kind == "text" else "reasoning_content"
            turn[key] = _joined(turn.get(key), entry.text)
    return steps, step_of


def _joined(before: str | None, text: str) -> str:
    return f"{before}\n\n{text}" if before else text


def _observed(step: Json, call: str | None) -> Json:
    results: list[Json] = step.setdefault("observation", {"results": []})["results"]
    if not (found := next((result for result in results if result["source_call_id"] == call), None)):
        results.append(found := {"source_call_id": call})
    return found


def _metrics(uses: Sequence[ModelUse], usd: float, steps: Sequence[Json]) -> Json:
    def total(*kinds: str) -> int:
        return sum(use.tokens[kind] for use in uses for kind in kinds)

    metrics = {"total_cost_usd": round(usd, 6), "total_steps": len(steps)}
    tokens: Mapping[str, int] = {
        "total_prompt_tokens": total("input", "cache_read", "cache_write"),
        "total_completion_tokens": total("output"),
        "total_cached_tokens": total("cache_read"),
    }
    return {**metrics, **tokens} if any(tokens.values()) else metrics  # only the gateway counts them


def _whole_run(run: Run, paths: Sequence[str], *, in_files: bool) -> Json:
    history = run.history
    refs = defaultdict(list)
    for path in paths:
        ref = {"trajectory_id": _id(run, path)} | ({"trajectory_path": _file(path)} if in_files else {})
        refs[int(path.partition("/")[0])].append(ref)
    steps: list[Json] = [
        {"timestamp": _when(history.run.at), "source": "system", "message": f"Run {run.name}."}
    ]
    for n, it in history.iterations.items():
        verdicts = "\n".join(
            f"{line}: {j.verdict.outcome}, score {show_score(j.verdict.score)} ({j.verdict.detail})"
            for line, j in it.judged.items()
        )
        result: Json = {"content": verdicts} | ({"subagent_trajectory_ref": refs[n]} if refs[n] else {})
        steps.append(
            {
                "timestamp": _when(it.started.at),
                "source": "agent",
                "llm_call_count": 0,
                "message": _joined(
                    f"Iteration {n}: {', '.join(it.roles)}.", it.team.reflection if it.team else ""
                ).strip(),
                "observation": {"results": [result]},
                "extra": {
                    "iteration": n,
                    "score": it.score(history.sign),
                    "promoted": bool(it.promoted),
                    "metrics": {
                        line: j.verdict.metrics for line, j in it.judged.items() if j.verdict.metrics
                    },
                },
            }
        )
    return {
        "schema_version": _SCHEMA,
        "session_id": history.run.run_id,
        "trajectory_id": history.run.run_id,
        "agent": {"name": "eat", "version": version("evolving-agent-teams")},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": _metrics(list(run.use.values()), run.status(with_heldout=False).spent_usd, steps),
    }
