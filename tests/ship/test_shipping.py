"""`eat ship` and `eat rebase` on each kind of task, with evals that are functions."""

import subprocess
from contextlib import nullcontext
from dataclasses import replace

import pytest

from agent_team.errors import EatError, UsageError
from agent_team.home import record_path
from agent_team.journal.events import Warned
from agent_team.journal.journal import read_history
from agent_team.report.bars import ship_bars
from agent_team.run.preflight import run_preflight
from agent_team.run.request import LaunchRequest
from agent_team.runners.plugin import RunnerPlan
from agent_team.runners.protocol import Measurement
from agent_team.ship.guards import with_room_left
from agent_team.ship.rebase import rebase
from agent_team.ship.request import ShipRequest
from agent_team.ship.shipping import ship
from agent_team.ship.wording import title_of
from agent_team.task.config.guards import Guard
from tests.support.fake_run import FakeRun
from tests.support.scripts import team

ANOTHER_TASK = {
    "eat/task.md": "Something else.\n",
    "eat/config.yaml": "editable: [other.c]\nisolation: off\n",
    "other.c": "",
}


class Shipped(FakeRun):
    """In each iteration its agent writes the next of `edits`. Changes are numbered as their files sort."""

    name = ""

    def work(self, *edits, **how):
        def agent(turn):
            for path, text in edits[turn.iteration - 1].items():
                turn.write(f"{path}.txt", str(text))
            return "Changed the numbers."

        self.solo(agent, iterations=len(edits), name=self.name, **how)
        return self

    def with_heldout(self):
        (self.root / "eat/heldout").mkdir()
        (self.root / "eat/heldout/eval.sh").write_text("false\n")
        return self

    def commit(self, files):
        for path, text in files.items():
            (self.root / path).write_text(text)
        self.git("add", "--", *files)
        self.git("-c", "user.name=User", "-c", "user.email=user@example.invalid", "commit", "-qm", "More")

    def git(self, *args):
        return subprocess.run(
            ["git", *args], cwd=self.root, check=True, capture_output=True, text=True
        ).stdout

    def recorded(self):
        return read_history(self.root / record_path(self.name))

    def preflight_at(self, commit):
        settings = self.recorded().launch.settings
        preflight = run_preflight(self.repo, commit, settings, LaunchRequest(name=self.name), self.env)
        return replace(preflight, runner=RunnerPlan(lambda *_: nullcontext(self.runner)))

    def ship(self, **options):
        self.runner.evals.clear()
        return ship(self.recorded(), self.preflight_at, ShipRequest(**options), print)

    def rebase(self):
        return rebase(self.preflight_at(self.repo.head()), print)


def fates(shipment):
    return {change.files[0][0]: change.why for change in shipment.changes}


def test_a_named_run_that_minimizes_keeps_even_a_tiny_exact_gain(tmp_path):
    run = Shipped(tmp_path, score=lambda a, b, _: 100 - a - b, direction="minimize")
    run.name = "fast"
    shipment = run.work({"a": 51, "b": 1.01, "c": "litter"}).ship()
    assert fates(shipment) == {"a": "loses", "b": "loses", "c": "holds"}
    assert [commit.gain.effect.gain for commit in shipment.commits] == pytest.approx([50, 0.01])
    assert shipment.confirmed and shipment.evals == len(run.runner.evals)
    assert run.git("diff", "--name-only", "main", "eat/fast/ship").split() == ["a.txt", "b.txt"]
    assert "lower is better" in (run.root / "eat/log/runs/fast/SHIP.md").read_text()
    assert shipment.verify_command.endswith("--run fast")
    assert not run.repo.resolve("refs/heads/eat/ship")


def test_what_only_the_heldout_eval_needs_is_kept_and_its_scores_stay_out_of_the_record(tmp_path):
    run = Shipped(tmp_path, score=lambda a, b, run: 7770 + b if run.heldout else a).with_heldout()
    shipment = run.work({"a": 2, "b": 7, "c": "litter"}).ship()
    assert fates(shipment) == {"a": "loses", "b": "heldout", "c": "holds"}
    assert shipment.heldout_passed
    assert not any("7777.0" in file.read_text() for file in (run.record / "ship").iterdir())


def test_a_result_that_the_heldout_eval_finds_worse_is_not_shipped(tmp_path):
    run = Shipped(tmp_path, score=lambda a, b, run: 10 - a if run.heldout else a).with_heldout()
    with pytest.raises(EatError, match="held-out eval fails, or finds it worse"):
        run.work({"a": 2}).ship()
    assert not run.repo.resolve("refs/heads/eat/ship") and not (run.record / "SHIP.md").exists()


def test_a_guard_is_held_against_the_baseline_and_not_afresh_against_the_best(tmp_path):
    def score(a, b, _):
        return Measurement(a, metrics={"memory": 100 + 8 * (a > 1) - 4 * (b > 1)})

    run = Shipped(tmp_path, score=score, guards={"mem*": {"max_increase": "5%"}})
    shipment = run.work({"a": 2, "b": 2}).ship()
    assert fates(shipment) == {"a": "loses", "b": "guard"}
    assert [commit.changes for commit in shipment.commits] == [[1, 2]], "the first alone breaks the guard"


def test_a_metric_has_only_the_room_that_the_best_has_left():
    guards = {"*": Guard(max_increase=0.05, max_decrease=0.08), "up": Guard(max=9)}
    left = with_room_left(guards, {"up": 1, "down": 1, "zero": 0}, {"up": 1.04, "down": 0.9, "zero": 1})
    assert (left["up"].max, left["up"].max_increase) == pytest.approx((9, 1.05 / 1.04 - 1))
    assert (left["down"].max_increase, left["down"].max_decrease) == (None, 0)
    assert left["*"] == guards["*"] and "zero" not in left


def test_a_start_from_nothing_is_beaten_by_any_valid_score(tmp_path):
    def score(a, b, _):
        return Measurement(0 if a == 1 else 10 - b, metrics={"memory": a})

    config = {
        "direction": "minimize",
        "allow_zero_baseline": True,
        "guards": {"memory": {"max_increase": "5%"}},
    }
    run = Shipped(tmp_path, score=score, **config).with_heldout()
    shipment = run.work({"a": 2, "b": 4, "c": "litter"}).ship()
    assert fates(shipment) == {"a": "breaks", "b": "loses", "c": "holds"}
    assert [commit.gain.text for commit in shipment.commits] == ["from no valid score to 9", "+33.3%"]
    assert shipment.confirmed
    assert "The base has no valid score" in (run.record / "SHIP.md").read_text()
    assert all(bar.width > 0 for bar in ship_bars(shipment).bars)


@pytest.mark.parametrize(("later", "source"), [(1, "head"), (-1, "best")])
def test_the_head_is_shipped_only_if_it_is_no_worse(tmp_path, later, source):
    worth = [1]
    run = Shipped(tmp_path, score=lambda a, b, _: 9 + a + worth[0] * b, min_gain="5%")
    history = run.work({"a": 100}, {"b": 2}).history
    assert history.head != history.best_commit
    worth[0] = later
    shipment = run.ship(margin=0.0001 if later > 0 else 0.05)
    assert shipment.source == source
    assert fates(shipment) == ({"a": "loses", "b": "loses"} if source == "head" else {"a": "loses"})


def test_the_task_is_taken_as_head_has_it_unless_it_is_another_one(tmp_path):
    run = Shipped(tmp_path).work({"a": 5, "b": 3})
    run.commit({"eat/eval.sh": "true\n"})
    assert run.ship().eval_command.endswith("eval.sh")
    assert run.repo.blob(f"{run.runner.evals[-1].commit}:eat/eval.sh") == b"true\n"
    assert run.git("diff", "--name-only", "main", "eat/ship").split() == ["a.txt", "b.txt"]

    run.commit({"eat/config.yaml": "editable: [a.txt]\nisolation: off\n"})
    with pytest.raises(EatError, match=r"no longer lets b\.txt be edited, as change\(s\) 2 do"):
        run.ship()

    run.commit(ANOTHER_TASK)
    assert run.ship().verified.new == 8
    assert run.repo.blob(f"{run.runner.evals[-1].commit}:eat/eval.sh") == b"false\n"
    assert run.git("diff", "--name-only", "main", "eat/ship").split() == ["a.txt", "b.txt"]
    with pytest.raises(UsageError, match="another task"):
        run.rebase()


def test_evals_that_cost_money_stay_within_the_runs_budget(tmp_path):
    run = Shipped(tmp_path, eval_cost=1, confirm_runs=0).work({"a": 5, "b": 3}, budget_usd=1000)
    spent = run.recorded().ledger.spent()
    shipment = run.ship()
    assert run.recorded().ledger.spent() == pytest.approx(spent + shipment.evals)

    budget_usd = run.recorded().ledger.spent() + shipment.evals - 1
    run.work({}, budget_usd=budget_usd)
    with pytest.raises(EatError, match="the budget cannot cover"):
        run.ship(fresh=True)
    assert run.recorded().ledger.spent() <= budget_usd


def test_a_rebased_run_is_shipped_onto_its_new_start(tmp_path):
    run = Shipped(tmp_path).work({"a": 5})
    run.commit({"b.txt": "3"})
    assert "Your HEAD scores 4, and the best on top of it 8" in run.rebase()
    [commit] = run.ship().commits
    assert (commit.title, commit.gain.old, commit.gain.new) == ("Changed the numbers", 4, 8)


def test_a_reason_without_spaces_still_gives_a_title():
    assert title_of("查" * 100, ["a.py"], reason_is_shared=False) == "查" * 69 + "..."


def test_a_change_gets_the_reason_of_the_role_that_was_promoted_and_not_of_one_that_failed(tmp_path):
    def agent(turn):
        turn.write("a.txt", "5")
        turn.write("b.txt", "broken" if turn.role == "careless" else "2")
        return f"Said by {turn.role}."

    run = Shipped(tmp_path)
    run.team(team("careless tuner"), agent)
    assert {change.reason for change in run.ship().changes} == {"Said by tuner."}


def test_a_rebase_that_was_killed_before_it_moved_the_branch_is_finished_by_the_next(tmp_path):
    run = Shipped(tmp_path).work({"a": 5})
    before = run.repo.resolve("eat/best")
    run.commit({"b.txt": "3"})
    run.rebase()
    rebased = run.repo.resolve("eat/best")
    run.repo.set_ref("refs/heads/eat/best", before)

    assert "already stands" in run.rebase()
    assert run.repo.resolve("eat/best") == rebased != before
    warnings = read_history(run.repo.root / record_path("")).all_of(Warned)
    assert not [warning.text for warning in warnings if "was moved" in warning.text]
