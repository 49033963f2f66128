"""`eat eval`."""

import os
import subprocess
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_team.cli.common import Gpus, Hosts, agent_socket, find_repo, record_of, say
from agent_team.cli.measure import asking, preflight_working_tree, refuse_agents_hosts, say_waiting, warn
from agent_team.cli.room import go_to_room
from agent_team.errors import EatError, UsageError
from agent_team.machine.gpu.devices import LEASED

_NAMES_OF_THE_RUN = ("best", "start")


def evaluate(
    revision: Annotated[
        str | None,
        typer.Argument(metavar="[COMMIT]", help="best, start or any commit. Without it, your files."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="Compare with best, start or any commit by the referee's own test, and print the gain.",
        ),
    ] = None,
    pairs: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="With --against: run this many pairs, and not just until it is clear."
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="The eval's cheap tier (EAT_QUICK=1), which decides nothing.")
    ] = False,
    cases: Annotated[
        str | None, typer.Option(metavar="GLOBS", help="Only these cases (EAT_CASES), such as 'small,big*'.")
    ] = None,
    gpus: Gpus = None,
    host: Hosts = None,
) -> None:
    """Score your files or a commit in a clean checkout, or compare two. Nothing is promoted."""
    if os.environ.get(LEASED):
        raise UsageError("`eat eval` takes its own lease, so run it without `eat gpu`.")
    if pairs is not None and not against:
        raise UsageError("--pairs needs something to compare with, as in `--against best`.")
    refuse_agents_hosts(host)
    request = {
        "ask": "eval",
        "commit_name": revision,
        "against_name": against,
        "pairs": pairs,
        "quick": quick,
        "cases": [case.strip() for case in (cases or "").split(",") if case.strip()],
    }
    if socket := agent_socket():
        request |= {"commit": _in_own_clone(revision), "against": _in_own_clone(against)}
        with asking(socket, request) as answer:
            _show(answer)
    else:
        _show(_evaluate_here(request | {"commit": revision, "against": against}, gpus, host))


def _in_own_clone(name: str | None) -> str | None:
    """Resolve a name in the agent's private clone to a hash, since the harness never reads that clone's refs."""
    if not name or name in _NAMES_OF_THE_RUN:
        return name
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    root = os.environ.get("EAT_ROOT") or Path.cwd()
    if found := subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip():
        return found
    if name.startswith("eat/") and name.endswith("/best"):
        return "best"
    raise UsageError(f"{name!r} is not a commit in your worktree. Give best, start, a branch or a hash.")


def _evaluate_here(message: dict[str, Any], gpus: str | None, hosts: list[str] | None) -> dict[str, Any]:
    import asyncio

    from agent_team.journal.journal import read_history
    from agent_team.loop.eval_answers import EvalRequest
    from agent_team.run.evaluate import evaluate_offline

    request = EvalRequest.from_message(message)
    repo = find_repo()
    if request.commit or request.against:  # it may be the agents' code
        go_to_room(repo, read_history(record_of(repo)))
    preflight, history = preflight_working_tree(repo, gpus, hosts, only_task=False)
    return asyncio.run(evaluate_offline(preflight, history, request, say_waiting, warn)).as_message()


def _show(answer: dict[str, Any]) -> None:
    """The last line is the score, or a comparison's conclusion."""
    output = answer["output"].rstrip()
    before, _, last_line = output.rpartition("\n")
    ends_in_score = last_line.startswith("SCORE:") and answer["score"] is not None
    if ends_in_score and not answer["remarks"]:
        say(output)
        return
    for text in filter(None, [before if ends_in_score else output, *answer["remarks"]]):
        say(text)
    if answer["score"] is None and not answer["conclusion"]:
        raise EatError(f"No score: {answer['failure']}.")
    say(answer["conclusion"] or f"SCORE: {answer['score']:.15g}")
