"""The decisions behind the page: comparisons, axes, and what is cut."""

import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_team.journal import events as e
from agent_team.report.charts import Axis, score_chart, y_ticks
from agent_team.report.compare import compare
from agent_team.report.excerpts import allot, diff
from agent_team.report.lineage import ensemble_of
from agent_team.report.page import render_page
from agent_team.report.run import open_run
from tests.support.records import Record

NOISY = {"noise": (-0.3, 0.2, 0, 0.3, -0.2), "baseline": 10}
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("first", "second", "scores", "conclusion"),
    [
        ({}, {}, (3, 2), "team a is ahead of team b: 3 against 2"),
        ({"direction": "minimize"}, {"direction": "minimize"}, (0.6, 0.5), "team b is ahead of team a"),
        (NOISY, NOISY, (12, 12.2), "level within the eval's noise"),
        (NOISY, NOISY, (12, 15), "team b is ahead"),
        ({"baseline": 10}, {"baseline": 20}, (15, 25), "better score, but no greater gain than team a"),
        ({}, {"direction": "minimize"}, (3, 0.5), "not comparable"),
        ({"baseline": 0, "direction": "minimize"},) * 2 + ((None, 7), "only team b had a valid solution"),
    ],
)
def test_a_run_is_called_ahead_only_if_it_is(tmp_path, first, second, scores, conclusion):
    records = (Record(tmp_path / "a", "a", **first), Record(tmp_path / "b", "b", **second))
    runs = [open_run(record.iteration(score).folder) for record, score in zip(records, scores, strict=True)]
    assert conclusion in compare(runs).conclusion


def test_runs_of_different_evals_are_not_ranked(tmp_path):
    other = Record(tmp_path / "b", "b").pin(1, 1, fingerprint="another").iteration(5)
    comparison = compare([open_run(Record(tmp_path / "a", "a").iteration(2).folder), open_run(other.folder)])
    assert "no run is ranked first" in comparison.conclusion
    assert comparison.doubts == ["The runs were scored by different evals or task files."]


@pytest.mark.parametrize(
    ("baseline", "scores"),
    [
        (1, []),
        (0, []),
        (0, [None]),
        (0, [5]),
        (-3, [-2, -9]),
        (1e-9, [1e12]),
        (1e9, [1e9 + 1e-3]),
        (1, [1, 1]),
    ],
)
def test_any_scores_give_a_page_with_every_dot_inside_its_chart(tmp_path, baseline, scores):
    record = Record(tmp_path / "r", baseline=baseline, first_iteration=1)
    for score in scores:
        record.iteration(score, usd=0)
    page = render_page([open_run(record.begin("unfinished").folder)])
    places = [float(place) for place in re.findall(r' c[xy]="(.*?)%"', page)]
    assert len(places) == 4 * sum(score is not None for score in scores)
    assert all(0 <= place <= 100 for place in places)


def test_a_stored_run_of_the_first_format_is_reported_without_its_repository(tmp_path):
    stored = Path(__file__).parents[1] / "journal/version_1"
    shutil.copy(stored / "journal.jsonl", tmp_path)
    page = render_page([open_run(tmp_path)])
    best = json.loads((stored / "status.json").read_text())["best_score"]
    assert f"<dt>Best</dt><dd><b>{best:g}</b>" in page and "interrupted" in page
    assert "The commits are not in a repository" in page


def test_one_very_bad_candidate_does_not_flatten_the_curve(tmp_path):
    record = (
        Record(tmp_path / "r", baseline=10, direction="minimize").iteration(9).iteration(5000).iteration(8)
    )
    bad, first, second = score_chart({0: open_run(record.folder)}, by_dollars=False).series[0].dots
    assert (bad.style, bad.y) == ("tried beyond", 0) and second.y - first.y > 30


@quick
@given(st.lists(st.floats(-1e15, 1e15).filter(lambda x: not 0 < abs(x) < 1e-15), min_size=1, max_size=4))
def test_an_axis_has_a_few_distinct_labels(scores):
    labels = [label for _, label in y_ticks(Axis.around(scores))]
    assert 1 <= len(set(labels)) == len(labels) <= 10


@quick
@given(st.lists(st.tuples(st.integers(0, 1000), st.sampled_from([1, 8])), max_size=8), st.integers(0, 4000))
def test_room_is_used_up_before_anything_is_cut(items, room):
    wants, weights = (dict(enumerate(item[k] for item in items)) for k in (0, 1))
    shares = allot(wants, weights, room)
    assert all(0 <= shares[key] <= wants[key] for key in wants)
    assert min(room, sum(wants.values())) - len(items) <= sum(shares.values()) <= room


def test_a_removed_line_that_looks_like_a_header_stays_and_a_cut_is_named():
    patch = "diff --git a/q b/q\nindex 1..2\n--- a/q\n+++ b/q\n@@ -1 +1 @@\n--- a comment\n+++ more\n"
    assert [(line.style, line.text) for line in diff(patch, 1000, "")][2:] == [
        ("del", "--- a comment"),
        ("add", "+++ more"),
    ]
    assert "`git diff a b` shows it all" in diff(patch, 60, "git diff a b")[-1].text


def test_a_lineage_of_two_thousand_generations_stays_narrow(record):
    line = [e.Guidance(id=f"g{n}", parent=f"g{n - n % 2 - 2}", elo=1500, digest="") for n in range(4000)]
    history = open_run(record.add(e.Populated(guidances=line)).folder).history
    tree = ensemble_of(history, history).tree
    assert len(tree) == 4000 and max(row.generation for row in tree) == 1999
    assert max(len(row.branch) for row in tree) == 2
