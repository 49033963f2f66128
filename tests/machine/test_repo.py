"""Trees read and written in EAT's own process, held against git's commands."""

import os
import random

import pytest

from agent_team.machine.git.repo import Entry, GitError, Repo, run_git, split_paths

NAMES = ["a", "a.b", "a b", "é", "new\nline", os.fsdecode(b"\xff")]


@pytest.fixture(params=["sha1", "sha256"])
def repo(tmp_path, request):
    run_git(tmp_path, "init", "-q", f"--object-format={request.param}")
    return Repo.find(tmp_path)


def test_overlays_and_differences_equal_gits_own(repo, tmp_path):
    rng = random.Random(1)
    entries = [Entry(mode, repo.store(mode.encode())) for mode in ("100644", "100755", "120000")]
    gone = Entry("0", "0" * len(entries[0].sha))
    index = tmp_path / "index"
    old = repo.git("mktree")
    for _ in range(25):
        path = "/".join(rng.choices(NAMES, k=rng.randint(1, 3)))
        edits = {path: rng.choice(entries)}
        if files := sorted(repo.files(old).keys() - {path}):
            edits = {rng.choice(files): rng.choice([None, None, entries[0]])} if rng.random() < 0.4 else edits
        lines = "".join(f"{(e or gone).mode} {(e or gone).sha}\t{p}\0" for p, e in edits.items())
        repo.git("update-index", "-z", "--index-info", stdin=os.fsencode(lines), index=index)
        new = repo.overlay(old, edits)
        assert new == repo.git("write-tree", index=index)
        by_git = split_paths(repo.raw("diff-tree", "-r", "-z", "--name-only", old, new))
        assert [change.path for change in repo.changes(old, new)] == sorted(by_git)
        old = new


def test_a_moved_branch_is_seen_and_a_bad_name_spoils_no_later_answer(repo):
    first = repo.commit(repo.git("mktree"), "first")
    second = repo.commit(repo.overlay(first, {"a": Entry("100644", repo.store(b"a"))}), "second", first)
    for commit in (first, second):
        repo.set_ref("refs/heads/x", commit)
        repo.git("pack-refs", "--all")
        for name in ("no such 1", "x\nx", "x@{upstream}", ""):
            assert repo.resolve(name) is None
        assert repo.resolve("x") == commit
        assert repo.tree("x") == repo.tree(commit) == repo.git("rev-parse", "x^{tree}")
    repo.git("update-ref", "-d", "refs/heads/x")
    assert repo.resolve("x") is None
    with pytest.raises(GitError):
        repo.blob(f"{first}:missing")
    assert repo.known_commits([first, "1" * len(first)]) == {first}


def test_a_commit_equals_gits_own(repo, monkeypatch):
    tree = repo.git("mktree")
    first = repo.commit(tree, "first")
    other = repo.commit(tree, "other")
    repo.set_ref("refs/heads/x", other)
    message = "Title é\n\ntree of the body\n"
    made = repo.commit(f"{first}^{{tree}}", message, first, "x", first)
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_DATE", repo.git("log", "-1", "--date=raw", "--format=%ad", made))
    assert made == repo.git("commit-tree", tree, "-p", first, "-p", other, stdin=message.encode())
    assert repo.blob(repo.commit(tree, "a\0b")).endswith(b"\n\nab")
    with pytest.raises(GitError):
        repo.commit(tree, "no such parent", "1" * len(first))
