"""The run's state is a pure fold over a file that survives being cut anywhere."""

import json
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_team.errors import EatError
from agent_team.home import JOURNAL
from agent_team.journal import events as e
from agent_team.journal.history import History
from agent_team.journal.journal import Journal, read_history
from agent_team.report.status import status_of
from tests.support.histories import run_of

seeded = settings(derandomize=True, database=None, max_examples=30, deadline=None)
costs = st.lists(st.floats(0, 5), max_size=3)
iteration = st.tuples(
    st.floats(-9, 9), st.text(max_size=20), st.dictionaries(st.sampled_from("abc"), costs, min_size=1)
)
runs = st.lists(iteration, min_size=1, max_size=4)


def write(folder, events):
    with closing(Journal(folder)) as journal:
        for event in events:
            journal.append(event)
        return journal.history


@seeded
@given(runs)
def test_the_fold_gives_the_best_score_and_books_every_request_once(run):
    status = status_of(History.of(run_of(run)), alive=True)
    assert status.best_score == max(1, *(score for score, _, _ in run))
    bills = [sum(map(sum, roles.values())) for _, _, roles in run]
    assert [it.cost_usd for it in status.iterations] == pytest.approx(bills, abs=1e-5)
    assert status.spent_usd == pytest.approx(sum(bills), abs=1e-5)


@seeded
@given(runs, st.floats(0, 1))
def test_a_journal_cut_at_any_byte_opens_as_its_whole_lines_and_can_go_on(run, fraction):
    events = list(run_of(run))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        live = write(folder, events)
        assert status_of(read_history(folder), alive=True) == status_of(live, alive=True)
        data = (folder / JOURNAL).read_bytes()
        first = len(b"".join(data.splitlines(keepends=True)[:2]))
        kept = data[: first + int(fraction * (len(data) - first))]
        (folder / JOURNAL).write_bytes(kept)
        expected = status_of(History.of(events[: kept.count(b"\n")]), alive=False)
        assert status_of(read_history(folder), alive=False) == expected
        write(folder, [e.Noted(text="after the crash")])
        reopened = read_history(folder)
        assert (reopened.notes[-1].text, reopened.ledger.open) == ("after the crash", {})
        assert status_of(reopened, alive=False) == expected


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    text = json.dumps({"type": "run_began", "format": 2}) + '\n{"torn'
    (tmp_path / JOURNAL).write_text(text)
    with pytest.raises(EatError, match=r"format 2.*Upgrade EAT"):
        Journal(tmp_path)
    assert (tmp_path / JOURNAL).read_text() == text


def test_damage_before_the_last_line_is_named_not_skipped(tmp_path):
    write(tmp_path, run_of([(2, "", {"a": [1]})]))
    lines = (tmp_path / JOURNAL).read_text().splitlines(keepends=True)
    (tmp_path / JOURNAL).write_text("".join([*lines[:4], "\0\0\0\n", *lines[5:]]))
    with pytest.raises(EatError, match="line 5"):
        read_history(tmp_path)
