"""An eval that fails while the disk is full."""

import os

from agent_team.runners import local
from agent_team.testing.runner_bed import make_task, open_bed


def test_it_is_measured_again_and_not_held_against_the_commit(tmp_path, monkeypatch):
    looks = iter([True, False])
    monkeypatch.setattr(local, "has_no_room", lambda _: next(looks))
    make_task(tmp_path / "task", {"isolation": "off"})
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "EAT_STATE_DIR": str(tmp_path / "state")}
    env["EAT_LEASE_DIR"] = str(tmp_path / "leases")
    tried = tmp_path / "tried"
    with open_bed(tmp_path / "task", env) as bed:
        assert bed.measure(eval=f"test -e {tried} || {{ touch {tried}; exit 1; }}; echo SCORE: 3").score == 3
        broken = bed.measure(eval="exit 1")
    assert (broken.failure, broken.unmeasured) == ("the eval exited with code 1", False)
