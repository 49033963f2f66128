"""What a user does to the repository and the machine, while a run goes on or between its launches."""

import shutil
import signal

from tests.support.project import wait_for
from tests.support.shell_agent import FLAGS, STEP, holding, is_holding, release, with_shell_agent

RUN = ("run", *FLAGS, "--budget=5", "--iterations=2")


def test_a_run_outlives_git_clean_a_stash_and_a_cleared_tmp(project, isolation):
    hold, config = holding(project)
    script = f'eat learn "Lesson $EAT_ITER."\n[ "$EAT_ITER" = 2 ] || {{ {hold} }}\n{STEP}eat eval\n'
    run = with_shell_agent(project, script, isolation=isolation, **config).start(*RUN)
    kept = project.root / ".git/eat/log/memory/LEARNINGS.md"
    wait_for(lambda: is_holding(project) and kept.exists() and "Lesson 1." in kept.read_text())
    sockets = project.events("launched")[0]["sockets"]

    project.git("clean", "-xfdq")
    wait_for((project.record / "journal.jsonl").exists, "the record to come back by itself")
    project.git("stash", "-aq")
    assert "already going" in project.eat(*RUN, code=1)
    shutil.rmtree(sockets)
    project.eat("pause")
    project.eat("resume")
    release(project)
    project.ended(run)

    assert project.status()["best_score"] == 4
    assert len(project.events("agent_evaluated")) == 2
    learnings = (project.record / "memory/LEARNINGS.md").read_text()
    assert [learnings.count(f"Lesson {n}.") for n in (1, 2)] == [1, 1]
    assert (project.record / "iter_1/solo_optimizer/prompt.md").exists()
    assert project.git("status", "--porcelain") == ""


def test_a_run_pauses_while_a_linked_path_is_gone_and_a_copy_of_the_repository_leaves_it_alone(project):
    hold, config = holding(project)
    files = {".gitignore": ".work\nvenv\n", ".work/data": "7\n", "venv/unused": ""}
    run = with_shell_agent(project, f"{hold}cp .work/data src/a.txt\n", files, **config).start(*RUN)
    wait_for(lambda: is_holding(project))
    copy = shutil.copytree(project.root, project.folder / "copy")
    for command in (["resume"], ["clean", "--yes"]):
        assert "still going in another folder" in project.eat(*command, cwd=copy, code=2)

    run.send_signal(signal.SIGSTOP)  # or it may write LEARNINGS.md again just before git removes that folder
    project.git("clean", "-xfdq")
    run.send_signal(signal.SIGCONT)
    wait_for(lambda: ".work" in project.status()["reason"])
    project.write({".work/data": "7\n"})
    wait_for(lambda: ".work" not in project.status()["reason"])
    assert project.status()["state"] == "paused"
    assert "running" in project.eat("resume")
    release(project)
    project.ended(run)
    assert project.best("src/a.txt") == "7"


def test_a_role_goes_on_with_its_history_and_its_links_in_a_repository_that_was_renamed(project):
    hold, config = holding(project)
    script = f"[ -e src/b.new ] || echo 10 > src/b.new\n{hold}git log -1 && cp .work/data src/a.txt\n"
    with_shell_agent(project, script, {".gitignore": ".work\n", ".work/data": "7\n"}, **config)
    run = project.start(*RUN[:-1], "--iterations=1")
    wait_for(lambda: is_holding(project))
    run.kill()
    wait_for(lambda: not project.processes())
    project.root = project.root.rename(project.folder / "renamed")
    project.record = project.root / "eat/log"
    project.git("clean", "-xfdq", "eat")
    release(project)

    project.eat("resume")
    assert project.best("src/a.txt") == "7"
    assert len(project.events("role_started")) == 1
