"""The main job, through the launcher, the real Claude Code and real git."""

import re

import pytest

from agent_team.testing.environment import DUMMY_KEY
from agent_team.testing.server import Call, Reply
from tests.support.project import LAUNCHER, MODEL, Project
from tests.support.scripts import costing, play, solo, team

# Neither can end before the other has begun, so they really work side by side.
MEET = 'touch "$EAT_MEMORY/artifacts/$EAT_ROLE"; until [ -e "$EAT_MEMORY/artifacts/{}" ]; do sleep 0.1; done'


def sessions(project):
    return [request.headers["x-claude-code-session-id"] for request in project.requests("supervisor")]


@pytest.fixture(scope="module", params=["--persistent", "--stateless"])
def evolved(request, tmp_path_factory):
    """A gain, a stall, then parallel roles that conflict and a second phase that lands their work."""
    script = play(
        {
            1: team("first", reflection="Start alone."),
            2: team("first", reflection="Keep going."),
            3: "It stalled on a broken command.\n"
            + team("left right", "lander", reflection="Split the work."),
        },
        supervisor={
            2: [
                'echo 500 > src/a.txt; eat eval; echo "- forged" >> "$EAT_MEMORY/LEARNINGS.md"; eat learn Noticed.'
            ]
        },
        first={
            1: ["echo 2 > src/a.txt", "eat eval", "eat learn 'Two beats one.'"],
            2: [
                "echo 1 > src/a.txt; echo 0 > src/b.txt; eat eval",
                "cat nothing",
                "cd .; cat nothing",
                "sleep 1.5",
            ],
        },
        left=[MEET.format("right"), "echo 10 > src/a.txt; git commit -qam mine; pwd"],
        right=[MEET.format("left"), "echo 20 > src/a.txt; echo 5 > src/b.txt; pwd"],
        lander=["cat src/a.txt; git merge conflict/right; echo 30 > src/a.txt"],
    )
    with Project(tmp_path_factory.mktemp("evolved")) as project:
        project.create().plays(script)
        project.mode, project.start_commit = request.param, project.git("rev-parse", "HEAD")
        project.output = project.eat(request.param, 3, 3, 300, program=LAUNCHER)
        yield project


def test_status_has_the_documented_keys_and_the_measured_scores(evolved):
    status = evolved.status()
    assert (status["state"], status["iteration"], status["budget_usd"]) == ("finished", 3, 300)
    assert (status["baseline_score"], status["best_score"]) == (2, 35)
    assert status["best_commit"] == evolved.git("rev-parse", "eat/best")
    assert [(it["n"], it["roles"], it["score"], it["promoted"]) for it in status["iterations"]] == [
        (1, ["first"], 3, True),
        (2, ["first"], 1, False),
        (3, ["left", "right", "lander"], 35, True),
    ]
    assert status["spent_usd"] == pytest.approx(evolved.bill())
    assert sum(it["cost_usd"] for it in status["iterations"]) == pytest.approx(evolved.bill())
    assert (status["verified"]["gain"], status["verified"]["low"]) == (33, None)


def test_the_branch_has_one_commit_for_each_promotion(evolved):
    titles = evolved.git("log", "--format=%s", f"{evolved.start_commit}..eat/best").splitlines()
    assert titles == ["iter 3: left, right, lander score=35", "iter 1: first score=3"]
    assert evolved.git("branch", "--format=%(refname:short)").split() == ["eat/best", "main"]


def test_every_other_candidate_stays_reachable(evolved):
    reachable = evolved.git("rev-list", "--all").split()
    commits = [event["result"]["commit"] for event in evolved.events("role_finished")]
    assert len(commits) == 5
    assert set(commits) <= set(reachable)
    assert "mine" in evolved.git("log", "--all", "--format=%s").splitlines()


def test_the_users_checkout_is_untouched_and_the_worktrees_are_gone(evolved):
    assert evolved.git("status", "--porcelain") == ""
    assert evolved.git("rev-parse", "HEAD") == evolved.start_commit
    assert not evolved.worktree_has("src")
    assert evolved.processes() == []


def test_parallel_roles_have_their_own_worktrees(evolved):
    left, right = (evolved.requests(who)[-1].latest.split()[0] for who in ("left", "right"))
    assert left != right
    assert all(path.startswith(str(evolved.folder / "state")) for path in (left, right))


def test_the_next_phase_gets_the_merge_the_reports_and_the_conflict(evolved):
    prompt = evolved.requests("lander")[0].text
    assert "Report of left in iteration 3." in prompt
    assert "Report of right in iteration 3." in prompt
    assert "it conflicts in src/a.txt" in prompt
    assert evolved.requests("lander")[-1].latest.startswith("10\n")
    assert evolved.best("src/b.txt") == "5"


def test_the_supervisor_keeps_its_conversation_only_when_persistent(evolved):
    assert len(set(sessions(evolved))) == (1 if evolved.mode == "--persistent" else 3)
    assert evolved.heard("supervisor", 3).count("# How to diagnose") == 1


def test_the_supervisor_can_measure_but_nothing_it_changes_survives(evolved):
    assert "SCORE: 501" in evolved.heard("supervisor", 2)
    assert "SCORE: 1\n" in evolved.heard("first", 2)
    learnings = (evolved.record / "memory/LEARNINGS.md").read_text()
    assert "forged" not in learnings
    assert "[iter 2/supervisor] Noticed." in learnings


def test_the_supervisor_gets_evidence_that_the_harness_computed(evolved):
    briefing = evolved.heard("supervisor", 3).rpartition("briefing for iteration 3")[2]
    for evidence in (
        r"Since the last gain: 1 iteration\(s\) and \$0\.08",
        r"\| 1 \| first \| 3 \| 1 \| 3 \| \+50\.0% \| \$0\.06 \|",
        r"Ended: done, after [\d.]+ s and 4 tool calls \(2 failed\), for \$0\.06",
        r"Files changed: src/a.txt, src/b.txt",
        r"Evals run: 1: 1\n",
        r"Failed 2 times: `cd \.; cat nothing` \(cat: nothing: No such file",
        r"Slow: `sleep 1.5`",
        r"Its time went to: .*Bash",
        r"> Report of first in iteration 2\.",
        r"\| first \| 2 \| \$0\.11 \| 1 \|",
        r"`iter_2/first` .*worse, score 1",
        r"Two beats one\.",
    ):
        assert re.search(evidence, briefing), f"{evidence} is not in:\n{briefing}"
    transcript = re.search(r"Transcript: (.*)", briefing)[1]
    assert "cat nothing" in (evolved.record / transcript).read_text()


def test_every_agent_gets_the_whole_task_and_roles_share_their_opening(evolved):
    assert all("Raise the sum of the numbers in src/." in request.system for request in evolved.requests())
    prompts = [file.read_text() for file in evolved.record.glob("iter_*/phase*/*/prompt.md")]
    assert len(prompts) == 5
    assert all("Raise the sum" in prompt and "# Your assignment" in prompt for prompt in prompts)
    roles = [request for request in evolved.requests() if request.who != "supervisor"]
    assert (
        len({request.system.partition("\n")[2] for request in roles}) == 1
    )  # its first line is a version tag
    assert "Two beats one." in evolved.requests("lander")[0].text


def test_the_record_has_its_pages_and_no_key(evolved):
    pages = {
        str(f.relative_to(evolved.record)): f.read_text() for f in evolved.record.rglob("*") if f.is_file()
    }
    assert "$300.00" in pages["BUDGET.md"]
    assert pages["TEAM_CONFIG.md"] == pages["iter_3/team_config.md"]
    assert "### Role: lander" in pages["TEAM_CONFIG.md"]
    assert "Report of lander" in pages["TEAM_OUTPUT.md"]
    assert "SCORE: 35" in pages["iter_3/official_eval.txt"]
    assert "Report of left" in pages["iter_3/phase1/left/report.md"]
    assert "OPERATOR_NOTES.md" in pages
    history = pages["memory/EVOLUTION_HISTORY.md"]
    assert "## Iteration 3: promoted, 3 to 35" in history
    assert "It stalled on a broken command." in history
    assert "Split the work." in history
    assert not any(DUMMY_KEY in page for page in pages.values())


def test_diff_and_eval_show_the_best(evolved):
    assert "+30" in evolved.eat("diff")
    assert "1 file changed" in evolved.eat("diff", "--stat", "--", "a.txt", cwd=evolved.root / "src")
    assert evolved.eat("eval").strip() == "SCORE: 2"
    assert evolved.eat("eval", "eat/best").strip() == "SCORE: 35"


def test_solo_needs_no_supervisor_and_a_relaunch_keeps_the_recorded_values(project):
    project.create().plays(solo("echo $((EAT_ITER + 1)) > src/a.txt"))
    project.eat("--strategy", "solo", 1, 2, "$40", 7, program=LAUNCHER)
    project.eat(2, program=LAUNCHER, cwd=project.root / "src")
    status = project.status()
    assert (status["budget_usd"], status["best_score"]) == (40, 10)
    assert [(it["n"], it["roles"]) for it in status["iterations"]] == [
        (n, ["solo_optimizer"]) for n in (7, 8)
    ]
    assert project.requests("supervisor") == []

    old = project.git("rev-parse", "eat/best")
    assert "needs a budget" in project.eat("run", "--new", code=2)
    project.solo("--new")
    assert project.status()["best_score"] == 3
    assert project.git("rev-parse", f"eat/archive/{status['run_id']}") == old
    assert (project.record / "archive" / status["run_id"] / "iter_8/official_eval.txt").exists()


def test_hooks_run_in_order_and_done_ends_the_run(project):
    log = 'echo "$EAT_ROLE $EAT_ITER $(cat src/a.txt) $FLAVOUR" | tee -a "$EAT_RUN/hooks.txt"\n'
    files = {f"eat/{name}.sh": log for name in ("pre_team", "snapshot")}
    files["eat/done.sh"] = log + '[ "$(cat src/a.txt)" -ge 3 ]\n'
    files["eat/env.sh"] = "FLAVOUR=mint\nexport SUPERVISOR_MODEL=claude-haiku-4-5\n"
    names = "EAT_HOME EAT_ROOT EAT_RUN EAT_MEMORY EAT_ITER EAT_ROLE EAT_GPUS TASK FLAVOUR"
    steps = [
        "echo $((EAT_ITER + 1)) > src/a.txt",
        f'printenv {names} | paste -sd"|"; [ "$EAT_ROOT" -ef . ] && echo own',
    ]
    project.create(files).plays(play(team("a"), a=steps))
    project.eat("run", "--budget=50", "--iterations=9")
    assert (project.record / "hooks.txt").read_text().replace(" mint", "").splitlines() == [
        *("pre_team 1 1", "snapshot 1 2", "done 1 2"),
        *("pre_team 2 2", "snapshot 2 3", "done 2 3"),
    ]
    assert "done.sh" in project.status()["reason"]
    assert (project.record / "iter_1/snapshot.txt").read_text() == "snapshot 1 2 mint\n"
    assert "> snapshot 1 2 mint" in project.heard("supervisor", 2)
    assert f"|{project.record}|{project.record}/memory|2|a||eat|mint\nown" in project.heard("a", 2)
    assert {r.body["model"] for r in project.requests("supervisor")} == {"claude-haiku-4-5"}


def test_the_originals_variables_choose_models_tools_task_and_eval(project):
    files = {"tasks/sum/task.md": "The other task.\n", "eat/task.md": None, "eat/eval.sh": None}
    project.create(files).plays(play(team("a b", b=f"**Model:** {MODEL}"), a=['echo "4 $TASK" > src/a.txt']))
    env = {
        "EAT_TASK": "sum",
        "EVAL_CMD": "echo SCORE: $(cut -d' ' -f1 src/a.txt).00001",
        "ANTHROPIC_MODEL": "",
        "AGENT_MODELS": f"claude-haiku-4-5, {MODEL}",
        "CLAUDE_EXTRA_DISALLOWED": "WebSearch,NotebookEdit",
        "ENABLE_TOOL_SEARCH": "false",
    }
    project.eat("run", "--budget=50", "--iterations=1", env=env)
    assert project.best("src/a.txt") == "4 tasks/sum"
    assert "The other task." in project.heard("a")
    assert [project.requests(who)[0].body["model"] for who in "ab"] == ["claude-haiku-4-5", MODEL]
    tools = {tool["name"] for request in project.requests() for tool in request.body["tools"]}
    assert {"Bash", "WebFetch"} <= tools
    assert not tools & {"WebSearch", "NotebookEdit", "AskUserQuestion"}
    assert project.eat("eval", "eat/best").strip() == "SCORE: 4.00001"  # the variables were recorded


def test_a_costly_supervisor_turn_hands_over_and_a_session_can_be_adopted(project):
    def script(request):
        return costing(
            0.4 if request.iteration == 2 else 0.01, text=team("a") if request.who == "supervisor" else "Ok."
        )

    project.create().plays(script)
    project.eat(
        "run", "--persistent", "--budget=500", "--iterations=3", env={"SUPERVISOR_REFRESH_COST": "0.2"}
    )
    first, second, third = sessions(project)
    assert first == second != third
    assert "# How to diagnose" in project.heard("supervisor", 3)

    project.eat(
        "run", "--new", "--persistent", "--budget=50", "--iterations=1", env={"RESUME_SESSION_ID": third}
    )
    assert sessions(project)[-1] == third
    assert "briefing for iteration 3" in project.requests("supervisor")[-1].text


def test_no_learning_is_lost_when_roles_write_at_once(project, isolation):
    file = '"$EAT_MEMORY/LEARNINGS.md"'
    burst = (
        'for n in 1 2 3 4 5; do eat learn "$EAT_ROLE said $n" & echo "$EAT_ROLE added $n" >> '
        + file
        + "; done; wait"
    )
    overwrite = Call("Write", {"file_path": str(project.record / "memory/LEARNINGS.md"), "content": "mine"})
    done = 'echo kept > "$EAT_MEMORY/artifacts/iter_1/$EAT_ROLE/notes"'
    script = play(
        a=[burst, done],
        b=[burst, done],
        c=[
            Call("Read", {"file_path": overwrite.input["file_path"]}),
            overwrite,
            f"echo 'only this' > {file}",
        ],
    )
    project.create(isolation=isolation).plays(script).team(team("a b", "c"))
    learnings = (project.record / "memory/LEARNINGS.md").read_text()
    wanted = [f"{role} {verb} {n}" for role in "ab" for verb in ("said", "added") for n in range(1, 6)]
    assert [learnings.count(line) for line in [*wanted, "only this"]] == [1] * 21
    assert "Add to it with `eat learn" in project.requests("c")[2].latest
    assert len(list(project.record.glob("memory/artifacts/iter_1/*/notes"))) == 2


def test_claude_code_is_told_that_it_repeats_itself_and_then_loses_its_turn(project):
    def script(request):
        if "This is your last turn" in request.text:
            return Reply("A file is missing.")
        return costing(0.01, "cat missing.txt")

    project.create().plays(script).solo(budget=1)
    assert "You are repeating yourself: `cat missing.txt`" in project.heard("solo_optimizer")
    [finished] = project.events("role_finished")
    reply = finished["result"]["reply"]
    assert (reply["ending"], reply["text"]) == ("stuck", "A file is missing.")
    assert project.status()["spent_usd"] < 0.3
