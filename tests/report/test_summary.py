"""The kept answer of `eat status`."""

from contextlib import closing

from agent_team.journal import events as e
from agent_team.journal.heldout import HeldOut, add_heldout
from agent_team.journal.journal import Journal
from agent_team.report.summary import keep_summary, quick_summary, stamp
from tests.support.histories import run_of


def test_it_holds_until_the_journal_changes_and_keeps_held_out_scores_out_of_the_record(tmp_path):
    (record := tmp_path / "log").mkdir()
    with closing(Journal(record)) as journal:
        for event in run_of([(2, "", {"a": [1]})]):
            is_launch = isinstance(event, e.Launched)
            journal.append(event.model_copy(update={"work": str(tmp_path / "work")}) if is_launch else event)
        assert quick_summary(record) is None
        kept = keep_summary(record, journal.history, stamp(record))
        assert quick_summary(record) == kept and kept["status"]["best_score"] == 2
        journal.append(e.Warned(text="later"))
        assert quick_summary(record) is None

        for commit in ("c0", "c1"):
            add_heldout(tmp_path / "work", HeldOut(epoch=1, version="v", commit=commit, score=7654321))
        keep_summary(record, journal.history, stamp(record))
    assert quick_summary(record)["status"]["heldout"]["best_score"] == 7654321
    assert not any(b"7654321" in file.read_bytes() for file in record.iterdir())
    (record / ".status.json").write_text('{"torn')
    assert quick_summary(record) is None
