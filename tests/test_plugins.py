"""What EAT makes of plug-ins from other packages."""

import sys

import pytest

from agent_team import plugins
from agent_team.strategies.setup import role_descriptions
from agent_team.units import parse_dollars
from tests.support.fake_run import FakeRun

MODULE = """
import json
from agent_team.units import parse_dollars

class Mine:
    as_role = "it tries things."

    def __init__(self, setup): ...

    async def next(self, context): ...

def divides():
    return 1 / 0

def misuses_a_library():
    return json.loads("{")

def misuses_eat():
    return parse_dollars(None)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (metadata := tmp_path / "eat_mine-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: eat-mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[eat.strategies]\nmine = mine:Mine\nbroken = missing:Gone\n")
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
