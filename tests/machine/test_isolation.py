"""Which mounts a sandbox is made of."""

import itertools

from agent_team.machine.process.isolation import View, confine


def mounted(tmp_path, **paths):
    """The kind of the last mount on each folder below `tmp_path`."""
    for path in (path for some in paths.values() for path in some):
        (tmp_path / path).mkdir(parents=True, exist_ok=True)
    lists = {
        name: [tmp_path / path for path in paths.get(name, ())] for name in ("writable", "readable", "hidden")
    }
    words = confine(View(tmp_path, tmp_path / "home", tmp_path, tmp_path, replaced={}, loose=True, **lists))
    kinds = ("--tmpfs", "--ro-bind-try", "--bind-try")
    pairs = ((kind, place) for kind, place in itertools.pairwise(words) if kind in kinds)
    return {place.removeprefix(f"{tmp_path}/"): kind for kind, place in pairs if str(tmp_path) in place}


def test_a_mount_that_changes_nothing_is_left_out(tmp_path):
    found = mounted(tmp_path, readable=["shown", "shown/inner"], hidden=["secret", "secret/inner"])
    assert found == {"shown": "--ro-bind-try", "secret": "--tmpfs"}


def test_a_mount_stays_if_another_kind_lies_between(tmp_path):
    found = mounted(tmp_path, hidden=["a", "a/b/c"], readable=["a/b", "a/b/w/r"], writable=["a/b/w"])
    assert list(found) == ["a", "a/b", "a/b/c", "a/b/w", "a/b/w/r"]


def test_a_folder_behind_a_link_is_hidden_where_it_really_is(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    assert mounted(tmp_path, hidden=["link/secret"]) == {"real/secret": "--tmpfs"}
