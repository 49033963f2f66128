"""Undoing what an eval changed in its checkout."""

from agent_team.machine.files import write_whole
from agent_team.machine.git.checkout import Checkout
from agent_team.machine.git.repo import Repo, run_git
from agent_team.runners.rewind import Rewinder


def test_a_file_comes_back_as_committed_and_not_as_an_earlier_build_left_it(tmp_path):
    write_whole(tmp_path / "repo/table.txt", "committed")
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        run_git(tmp_path / "repo", *words)
    repo = Repo.find(tmp_path / "repo")
    checkout = Checkout(repo, tmp_path / "slot")
    table = checkout.root / "table.txt"

    checkout.reset(repo.head())
    earlier = Rewinder(checkout)
    table.write_text("built earlier")
    earlier.built()
    table.write_text("left by a run")
    assert earlier.rewind()
    assert table.read_text() == "built earlier"

    checkout.reset(repo.head())
    without_a_build = Rewinder(checkout)
    table.write_text("left by a run")
    assert without_a_build.rewind()
    assert table.read_text() == "committed"
