"""Checkouts that are prepared ahead of their next use."""

import asyncio

import pytest

from agent_team.machine.files import walk, write_whole
from agent_team.machine.git.checkout import Checkout
from agent_team.machine.git.repo import Repo, run_git
from agent_team.machine.git.slots import Slots


@pytest.fixture
def repo(tmp_path):
    root = tmp_path / "repo"
    for name in ("same.py", "edited.py", "old/gone.py"):
        write_whole(root / name, name)
    run_git(root, "init", "-q")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", "Start")
    (root / "old/gone.py").unlink()
    write_whole(root / "edited.py", "new")
    write_whole(root / "new/added.py", "new")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", "Next")
    write_whole(root / "data/table.csv", "1")
    found = Repo.find(root)
    yield found
    found.close()


@pytest.fixture
def slots(repo, tmp_path):
    return Slots(lambda name: Checkout(repo, tmp_path / name, links=["data"]))


def used(slots, kind, commit):
    checkout = slots.take(kind)
    checkout.reset(commit, {"earlier": commit})
    for name in ("tree/same.py", "tree/litter", "tree/.git/hooks/post-commit", "scratch/cache/answer"):
        write_whole(checkout.slot / name, "left behind")
    return checkout


def prepare(slots, commit, *kinds):
    async def talk():
        async with slots.preparing(commit, kinds):
            while len(asyncio.all_tasks()) > 1:
                await asyncio.sleep(0.01)

    asyncio.run(talk())


def contents(checkout):
    files = (path for part in ("tree/", "scratch/", "shims/") for path, _ in walk(checkout.slot, part))
    paths = {path: checkout.slot / path for path in files if path != "tree/.git/index"}
    return {name: path.read_bytes() if path.is_file() else path.is_symlink() for name, path in paths.items()}


@pytest.mark.parametrize("wanted", ["HEAD^", "HEAD"])
def test_a_prepared_checkout_becomes_exactly_what_a_new_one_is(repo, slots, wanted):
    start, commit = repo.resolve("HEAD^"), repo.resolve(wanted)
    slots.release(used(slots, "role", start))
    prepare(slots, start, "role")

    prepared, new = slots.take("role"), slots.take("role")
    assert (prepared.prepared_at, new.prepared_at) == (start, None)
    for checkout in (prepared, new):
        checkout.reset(commit, {"best": start})
    assert contents(prepared) == contents(new)
    assert run_git(prepared.root, "status", "--porcelain") == b""


def test_the_reset_after_a_prepared_one_cleans_again(repo, slots):
    slots.release(used(slots, "eval", repo.head()))
    prepare(slots, repo.head(), "eval")
    checkout = used(slots, "eval", repo.head())
    checkout.reset(repo.head())
    assert b"left behind" not in contents(checkout).values()


def test_checkouts_in_use_and_of_other_kinds_are_left_alone(repo, slots):
    working, other = used(slots, "role", repo.head()), used(slots, "hook", repo.head())
    slots.release(other)
    prepare(slots, repo.head(), "role")
    assert (working.root / "litter").exists() and (other.root / "litter").exists()


def test_a_checkout_that_cannot_be_prepared_is_free_and_unprepared(repo, slots):
    checkout = used(slots, "role", repo.head())
    slots.release(checkout)
    prepare(slots, "0" * 40, "role")
    assert slots.take("role") is checkout and checkout.prepared_at is None


def test_a_repository_with_submodules_is_not_prepared(repo, slots):
    slots.release(used(slots, "role", repo.head()))
    (repo.root / ".gitmodules").touch()
    prepare(slots, repo.head(), "role")
    assert slots.take("role").prepared_at is None
