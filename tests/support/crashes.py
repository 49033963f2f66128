"""Killing the harness at seeded points of one scripted run, and checking what a resume makes of it.

The run has a guarded metric, a comparison by an agent, a role whose best work is not its last, a role with a commit
and a scratch file of its own, a profile of each best, and a final verification. The seed also decides whether the run
has a name, a sandbox and the gateway, and what the user does between a kill and the resume. After the run,
`eat verify`, `eat rebase` and `eat ship` can be killed too.
"""

import json
import random
import shutil
import time
from contextlib import suppress
from typing import NamedTuple

from agent_team.home import branch_name, record_path
from agent_team.journal.durable import journal_file
from agent_team.journal.journal import read_events, read_history
from agent_team.testing.server import Reply, bash
from tests.support.project import SUM_EVAL, Project, wait_for
from tests.support.scripts import team

ARGS = ("run", "--persistent", "--budget=100", "--iterations=3")
TEAMS = {1: team("first"), 2: team("first"), 3: team("left right", "lander")}
COMMANDS = {
    ("first", 1): "echo 2 > src/a.txt; setsid sleep 600 & eat eval; echo 0 > src/a.txt",
    ("first", 2): "echo 0 > src/b.txt; eat eval --against best; eat learn 'No good.'",
    ("left", 3): "echo 10 > src/a.txt; echo left > src/left; git commit -qam mine; echo x > scratch",
    ("right", 3): "echo 20 > src/a.txt; echo right > src/right",
    ("lander", 3): "echo 30 > src/b.txt",
}
FILES = {
    "eat/eval.sh": f'echo "METRIC files=$(ls src | wc -l)"\n{SUM_EVAL}',
    "eat/profile.sh": "wc -c src/*\n",
}
GUARDS = {"files": {"max": 10}}
REQUEST_USD = 0.012
MAX_AGENTS_AT_ONCE = 2


class Kill(NamedTuple):
    step: str
    """The journal's latest event at that moment, or the command that was killed."""
    lingered: float
    """The seconds for which the run's other processes outlived it."""


def script(request):
    """Like a real model, a role runs its command again if a crash left it without a result."""
    slowly = {"midway": lambda: time.sleep(0.05)}  # so that some kills find a request in flight
    if request.who == "supervisor":
        return Reply(TEAMS[request.iteration], **slowly)
    if f"did {request.who}" in request.text:
        return Reply(f"Report of {request.who}.", **slowly)
    return Reply(calls=[bash(f"{COMMANDS[request.who, request.iteration]}; echo did $EAT_ROLE")], **slowly)


def uninterrupted(folder):
    """The best src/ of a run that nothing disturbs, and the type of each event in its journal."""
    with Project(folder) as project:
        project.create(FILES, guards=GUARDS).plays(script).eat(*ARGS)
        return project.git("rev-parse", "eat/best:src"), [event["type"] for event in project.events()]


def crash_and_resume(folder, seed, kills, tree, events, *, then_ship=False):
    """Returns a `Kill` for each one that found its process still running."""
    draw = random.Random(seed)
    done = []
    with Project(folder) as project:
        gateway = draw.choice([None, None, None, False])
        project.create(FILES, guards=GUARDS, isolation=draw.choice(["auto", "off"]), gateway=gateway)
        project.plays(script)
        name = draw.choice(["", "named"])
        flags = [f"--run={name}"] if name else []
        project.record = project.root / record_path(name)
        unbooked_usd = 0
        for kind, count in _kill_points(draw, events, kills):
            launches = _count(project, "launched")
            run = project.start(*ARGS, *flags)
            while run.poll() is None and (
                _count(project, "launched") <= launches or _count(project, kind) < count
            ):
                time.sleep(0.005)
            if draw.random() < 0.25:  # so that the kill finds the record away, or on its way back
                shutil.rmtree(project.root / "eat/log", ignore_errors=True)
            time.sleep(draw.choice([0, draw.uniform(0, 0.05), draw.uniform(0, 0.5)]))
            if run.poll() is not None:
                project.ended(run)
                break
            lingered = _kill(project, run)
            done.append(Kill(read_events(project.record)[-1].type, lingered))
            if gateway is False:  # then nothing journals a request before it is sent
                unbooked_usd += MAX_AGENTS_AT_ONCE * REQUEST_USD
            draw.choice([_do_nothing, _clean, _stash, _rename, _clear_tmp])(project)
            _check_ledger(project, _status(project, flags), unbooked_usd)
        project.eat("resume", *flags)
        status = _status(project, flags)
        _check_the_end(project, status, branch_name(name), tree)
        _check_ledger(project, status, unbooked_usd)
        if then_ship:
            done += _crash_in_later_commands(project, draw, flags, name)
    return done


def _kill_points(draw, events, kills):
    """Each is a type of event, and how many of that type come first. A rare type is drawn as often as a common one."""
    kinds = draw.sample(sorted(set(events[1:-1])), kills)
    places = [draw.choice([n for n, found in enumerate(events[:-1]) if found == kind]) for kind in kinds]
    return [(events[n], events[: n + 1].count(events[n])) for n in sorted(places)]


def _count(project, kind):
    with suppress(FileNotFoundError):
        return journal_file(project.record).read_bytes().count(f'"type":"{kind}"'.encode())
    return 0


def _kill(project, process):
    process.kill()
    process.wait()
    killed = time.monotonic()
    wait_for(lambda: not project.processes(), "the run's processes to end")
    return time.monotonic() - killed


def _crash_in_later_commands(project, draw, flags, name):
    """Each command is killed once while it measures, and then run again."""
    best_score = _status(project, flags)["best_score"]
    state = project.folder / "state"
    done = []
    for command in ("verify", "rebase", "ship"):
        if command == "rebase":
            assert _status(project, flags)["verified"]["best_score"] == best_score
            project.commit({"NEWS.txt": "Main moves on.\n"})
        earlier = set(state.glob("once-*"))
        process = project.start(command, *flags)
        while set(state.glob("once-*")) <= earlier and process.poll() is None:
            time.sleep(0.01)
        time.sleep(draw.uniform(0, draw.choice([0.3, 1])))
        if process.poll() is None:
            done.append(Kill(f"eat {command}", _kill(project, process)))
        project.eat(command, *flags)
    assert project.git("rev-parse", f"{branch_name(name)}^") == project.git("rev-parse", "HEAD")
    shipped = branch_name(name, "ship")
    assert project.git("merge-base", "HEAD", shipped) == project.git("rev-parse", "HEAD")
    assert sum(int(project.git("show", f"{shipped}:src/{file}.txt")) for file in "ab") == best_score
    return done


def _do_nothing(project):
    pass


def _clean(project):
    project.git("clean", "-xfdq")


def _stash(project):
    project.git("stash", "--all")


def _rename(project):
    record = project.record.relative_to(project.root)
    project.root = project.root.rename(f"{project.root}+")
    project.record = project.root / record


def _clear_tmp(project):
    launch = read_history(project.record).launch
    shutil.rmtree(launch.sockets, ignore_errors=True)


def _status(project, flags):
    return json.loads(project.eat("status", "--json", *flags))


def _check_the_end(project, status, branch, tree):
    assert (status["state"], project.git("rev-parse", f"{branch}:src")) == ("finished", tree)
    assert [it["promoted"] for it in status["iterations"]] == [True, False, True]
    assert project.git("branch", "--list", "--format=%(refname:short)", "eat/*") == branch
    assert project.git("rev-list", "--count", f"HEAD..{branch}") == "2"
    assert status["verified"]["best_score"] == status["best_score"]
    _check_nothing_was_paid_twice(project)
    assert project.processes() == []
    assert not project.worktree_has("src")
    assert project.git("status", "--porcelain") == ""


def _check_ledger(project, status, unbooked_usd):
    assert status["state"] in ("interrupted", "finished")
    bill = project.bill()
    assert bill - unbooked_usd - 1e-5 <= status["spent_usd"] <= bill + status["estimated_usd"] + 1e-5


def _check_nothing_was_paid_twice(project):
    over = set()
    for event in project.events():
        if event["type"] == "role_reported":
            over.add(event["path"])
        elif event["type"] == "team_chosen":
            over.add(f"{event['path']}/supervisor")
        elif event["type"] == "request_opened":
            assert event["path"] not in over
