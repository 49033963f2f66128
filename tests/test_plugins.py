"""What EAT makes of plug-ins from other packages."""

import sys

import pytest

from agent_team import plugins
from agent_team.errors import EatError
from agent_team.journal.events import StateSaved
from agent_team.report.status import status_of
from agent_team.strategies.setup import role_descriptions
from agent_team.units import parse_dollars
from tests.support.fake_run import FakeRun

MODULE = """
import json
from agent_team.loop.role import RoleWorker
from agent_team.units import parse_dollars

class Mine:
    as_role = "it tries things."

    def __init__(self, setup): ...

    async def next(self, context): ...

class Raises:
    def __init__(self, setup):
        self.model = setup.model

class TakesNoSetup: ...

def gives_nothing(setup): ...

class NotAsync(Mine):
    def next(self, context): ...

class GivesAList(Mine):
    async def next(self, context):
        return [self]

class WorksWrongly(Mine):
    async def next(self, context):
        return self

    async def work(self, context):
        return []

class RemembersASet(Mine):
    async def next(self, context):
        context.remember("tried", {1})

class Reflects(Mine):
    async def next(self, context):
        return RoleWorker("only", "Go.", ())

    async def reflect(self, context):
        context.remember("seen", [*context.recall("seen", []), context.n])

def divides():
    return 1 / 0

def misuses_a_library():
    return json.loads("{")

def misuses_eat():
    return parse_dollars(None)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch, request):
    (metadata := tmp_path / "eat_mine-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: eat-mine\nVersion: 1.0\n")
    entries = ["mine = mine:Mine", "broken = missing:Gone"]
    if target := getattr(request, "param", None):
        entries.append(f"tried = mine:{target}")
    (metadata / "entry_points.txt").write_text("\n".join(["[eat.strategies]", *entries]))
    (tmp_path / "mine.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    plugins._registered.cache_clear()
    yield
    plugins._registered.cache_clear()
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("function", "blamed"),
    [
        ("divides", "The plug-in eat-mine"),
        ("misuses_a_library", "The plug-in eat-mine"),
        ("misuses_eat", "EAT or the plug-in eat-mine"),
    ],
)
def test_a_crash_names_the_plugin(installed, function, blamed):
    plugins.load_plugin("eat.strategies", "mine")
    with pytest.raises((ZeroDivisionError, ValueError, AttributeError, TypeError)) as raised:
        getattr(sys.modules["mine"], function)()
    assert plugins.whose_bug(raised.value) == blamed


def test_a_plugin_that_was_never_imported_is_not_blamed(installed):
    with pytest.raises((AttributeError, TypeError)) as raised:
        parse_dollars(None)
    assert plugins.whose_bug(raised.value) == "EAT"


def test_the_supervisor_hears_of_the_strategies_that_describe_themselves(installed):
    described = role_descriptions(plugins.plugin_names("eat.strategies"))
    assert list(described) == ["ensemble", "mine"]
    assert described["mine"] == "it tries things."
    assert described["ensemble"].startswith("several agents race")


def test_a_strategy_without_a_next_worker_ends_the_run_and_does_not_blame_the_budget(installed, tmp_path):
    history = FakeRun(tmp_path).launch(lambda turn: "Unused.", strategy="mine")
    assert (history.state.state, history.state.reason) == ("finished", "the strategy has no next worker")


@pytest.mark.parametrize(
    ("installed", "message"),
    [
        (
            "Raises",
            r"strategy 'tried', called with a StrategySetup, raised AttributeError.*line \d+ of .*mine.py",
        ),
        ("TakesNoSetup", "called with a StrategySetup, raised TypeError"),
        ("gives_nothing", "returned a value of type NoneType, which has no `next`"),
        ("NotAsync", "`NotAsync.next` must be an `async def`"),
        ("GivesAList", "`GivesAList.next` returned a value of type list, and must return a worker"),
        ("WorksWrongly", "`WorksWrongly.work` returned a value of type list, and must return `Work"),
        ("RemembersASet", r"`remember\('tried', ...\)` was given \{1\}"),
    ],
    indirect=["installed"],
)
def test_a_mistake_in_a_strategy_is_named(installed, tmp_path, message):
    with pytest.raises(EatError, match=message):
        FakeRun(tmp_path).launch(lambda turn: "Unused.", strategy="tried")


@pytest.mark.parametrize("installed", ["Reflects"], indirect=True)
def test_an_iteration_that_is_stopped_before_any_work_is_neither_reflected_on_nor_counted(
    installed, tmp_path
):
    run = FakeRun(tmp_path)

    def stop_in_the_second(event):
        if event.type == "iteration_started" and event.n == 2:
            run.switch.press(now=False)

    run.launch(lambda turn: "Done.", strategy="tried", iterations=2, on_event=stop_in_the_second)
    assert status_of(run.history, alive=False).progress == "2 of 3"
    history = run.launch(lambda turn: "Done.")
    assert history.all_of(StateSaved)[-1].value == [1, 3]
    status = status_of(history, alive=False)
    assert status.progress == "3 of 3"
    assert [iteration.result for iteration in status.iterations] == ["no gain", "stopped", "no gain"]
