"""The curve as JSON and CSV, and transcripts as trajectories."""

import csv
import io
import json

from agent_team.journal import events as e
from agent_team.report import atif
from agent_team.report.export import curve_csv, curve_json
from agent_team.report.run import open_run
from tests.support.records import MARKUP, Record, call, result


def test_the_curve_counts_all_spend_and_only_the_outer_loops_gains(tmp_path):
    record = Record(tmp_path / "r", baseline=None).spend("0", 0.5).pin(-10, -10)
    record.iteration(-8, usd=2).spend("heldout", 0.25).iteration(None).pin(-20, -16).begin("searcher")
    inner = "3/phase1/searcher"
    record.add(
        e.LoopOpened(path=inner, strategy="ensemble", start="c1", score=-16),
        e.IterationStarted(loop=inner, n=1, start="c1", share_usd=1),
        e.Advanced(loop=inner, n=1, head="x", best_commit="x", best_score=-1),
    ).spend(f"{inner}/1/worker_1", 4).judge(-17, ["searcher"])
    run = open_run(record.folder)
    keys = ["iteration", "kind", "epoch", "score", "best_score", "promoted", "cost_usd", "spent_usd"]
    assert [[point[key] for key in keys] for point in json.loads(curve_json(run, run.status()))["curve"]] == [
        [0, "baseline", 1, -10, -10, False, 0, 0.5],
        [1, "iteration", 1, -8, -8, True, 2, 2.5],
        [2, "iteration", 1, None, -8, False, 1, 3.75],
        [2, "baseline", 2, -20, -16, False, 0, 3.75],
        [3, "iteration", 2, -17, -16, False, 4, 7.75],
    ]
    table = list(csv.DictReader(io.StringIO(curve_csv(run))))
    assert [(row["score"], row["promoted"]) for row in table[1:3]] == [("-8.0", "true"), ("", "false")]


def test_no_cell_of_the_csv_is_a_formula_and_each_row_is_one_line(record):
    cells = {
        "=1+1": "'=1+1",
        "\t\r\n @SUM(A1)": "'@SUM(A1)",
        "\x1b[0m+1": "'+1",
        '- one,\n- "two"': '\'- one, - "two"',
        "a;=1+1; -O3": "a;'=1+1; -O3",
    }
    for text in cells:
        record.iteration(1, text=text)
    text = curve_csv(open_run(record.folder))
    assert [row["diagnosis"] for row in csv.DictReader(io.StringIO(text))] == ["", *cells.values()]
    assert text.count("\n") == 2 + len(cells)


def awkward(record):
    """Parallel calls, a sub-agent, a crash, a result and a sub-agent without their calls, and no transcript."""
    path = "1/phase1/builder"
    record.begin("builder mute", builder="**Agent:** codex").start(path)
    record.spend(path, 0.5, input=10, cache_read=100, cache_write=5, output=7).spend(path, 0.25, output=3)
    record.says(
        path,
        {"kind": "prompt", "text": "Work."},
        {"kind": "thinking", "text": "Hm."},
        {"kind": "text", "text": f"{MARKUP}\x9b"},
        call("a", "ls"),
        {"kind": "call", "call": "b", "tool": "Agent", "input": {"prompt": "Help."}},
        {"kind": "notice", "text": "A note."},
        call("c", "pwd", within="b"),
        result("c", "/here", within="b"),
        result("b", "Helped."),
        result("a", "No such file.", failed=True),
        call("d", "sleep 600"),
    )
    with (record.folder / f"iter_{path}/transcript.jsonl").open("a") as transcript:
        transcript.write('{"kind": "call", "at": 18\n')
    record.says(path, result("lost", "Whose?"), {"kind": "text", "text": "Alone.", "within": "lost"})
    return open_run(record.finish(path).start("1/phase1/mute").finish("1/phase1/mute").judge(2, ()).folder)


def test_a_trajectory_keeps_every_entry_in_its_place(record):
    text = "".join(atif.as_one_document(awkward(record)))
    assert all(line.isprintable() for line in text.splitlines())
    whole = json.loads(text)
    (builder,) = whole["subagent_trajectories"]
    assert whole["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"] == [
        {"trajectory_id": builder["trajectory_id"]}
    ]
    assert builder["agent"] == {"name": "codex", "version": "unknown", "model_name": "a-model"}
    assert builder["final_metrics"] == {
        "total_cost_usd": 0.75,
        "total_steps": 5,
        "total_prompt_tokens": 115,
        "total_completion_tokens": 10,
        "total_cached_tokens": 100,
    }
    assert [step["source"] for step in builder["steps"]] == ["user", "agent", "system", "agent", "system"]
    turn, (helper, alone) = builder["steps"][1], builder["subagent_trajectories"]
    assert (turn["reasoning_content"], turn["message"]) == ("Hm.", f"{MARKUP[:-1]}\ufffd\x9b")
    assert turn["observation"]["results"] == [
        {
            "source_call_id": "b",
            "content": "Helped.",
            "subagent_trajectory_ref": [{"trajectory_id": helper["trajectory_id"]}],
        },
        {"source_call_id": "a", "content": "No such file.", "extra": {"is_error": True}},
    ]
    assert helper["steps"][0]["tool_calls"][0]["arguments"] == {"command": "pwd"}
    assert alone["steps"][0]["message"] == "Alone."


def test_harbor_accepts_awkward_trajectories_and_a_run_without_any(record, tmp_path, harbor_check):
    (tmp_path / "empty.json").write_text("".join(atif.as_one_document(open_run(record.folder))))
    (tmp_path / "whole.json").write_text("".join(atif.as_one_document(awkward(record))))
    assert harbor_check(tmp_path / "empty.json", tmp_path / "whole.json") == [1, 2]
