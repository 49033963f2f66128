"""The user commits between launches, in a task that protects nothing."""

from tests.support.project import wait_for
from tests.support.scripts import play

BENCH = "bonus=100\n\n\n\nextra=0\n\n\n\necho SCORE: $((bonus + extra + $(cat src/a.txt)))\n"


def test_the_users_edit_of_a_called_file_is_merged_into_the_best_and_into_interrupted_work(project):
    script = play(
        solo_optimizer={
            1: ["sed s/extra=0/extra=7/ bench.sh > b; mv b bench.sh"],
            2: ["touch src/here; sleep 600"],
        }
    )
    project.create({"eat/eval.sh": "bash bench.sh\n", "bench.sh": BENCH}, editable=None).plays(script)
    run = project.start("run", "--strategy=solo", "--budget=50", "--iterations=2")
    wait_for(lambda: project.worktree_has("src/here"))
    run.kill()
    wait_for(lambda: not project.processes())
    project.commit({"bench.sh": BENCH.replace("bonus=100", "bonus=1")})
    project.eat("resume")
    status = project.status()
    assert (status["baseline_score"], status["best_score"]) == (2, 9)
    assert (status["iterations"][1]["score"], status["iterations"][1]["promoted"]) == (9, False)


def test_apply_undoes_nothing_after_a_fall_back_and_needs_no_linked_data(project):
    project.create({".gitignore": "data\n", "data": ""}, link=["data"])
    project.plays(play(solo_optimizer=["echo 5 > src/a.txt"])).solo()
    project.eat("apply")
    project.commit({"eat/eval.sh": 'echo "SCORE: $((10 - $(cat src/a.txt)))"\n'})
    assert "goes on from the baseline" in project.eat("resume")
    (project.root / "data").unlink()
    assert "Nothing has been promoted" in project.eat("apply")
    assert (project.root / "src/a.txt").read_text() == "5\n"
