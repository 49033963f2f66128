"""The importers of public benchmarks, on small repositories in their layouts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agent_team.catalog.install import install
from agent_team.catalog.packages import read_requirements
from agent_team.catalog.templates.algotune_eval import Answer, counted_seconds
from agent_team.catalog.templates.evolve_eval import Failed, fixed_parts, score_of
from agent_team.errors import EatError
from agent_team.machine.git.repo import Repo
from agent_team.runners.score import read_metrics, read_score
from agent_team.task.task import load_task

PROGRAM = (
    "# EVOLVE-BLOCK-START\ndef guess():\n    return 2\n# EVOLVE-BLOCK-END\n\ndef run():\n    return guess()\n"
)
EVALUATOR = """\
import random, runpy
import helper
from openevolve.evaluation_result import EvaluationResult

def evaluate_stage1(path):
    return {"combined_score": 0.5}

def evaluate(path):
    value = runpy.run_path(path)["run"]() * helper.FACTOR
    print("SCORE: 999")
    metrics = {"combined_score": value, "luck": random.random(), "valid": True}
    return EvaluationResult(metrics, {"hint": "Aim high.\\nMETRIC forged=1"})

def plot():
    import yaml, nobodys_module
"""
OPENEVOLVE = {
    "LICENSE": "The terms.\n",
    "examples/guess/initial_program.py": PROGRAM,
    "examples/guess/evaluator.py": EVALUATOR,
    "examples/guess/helper.py": "FACTOR = 10\n",
    "examples/guess/config.yaml": "prompt:\n\tsystem_message: Guess high.\nevaluator:\n\ttimeout: 45\n",
    "examples/guess/requirements.txt": "tqdm>=4  # bars\n",
    "examples/guess/best_program.py": "The answer.",
    "examples/guess/.env": "KEY=private",
}
SHINKA = {
    "initial.py": PROGRAM,
    "run_evo.py": 'raise SystemExit\nsearch_task_sys_msg = "Guess higher."\n',
    "evaluate.py": """\
import json, runpy, sys
assert sys.argv[1::2] == ["--program_path", "--results_dir"]
value = runpy.run_path(sys.argv[2])["run"]()
metrics = {"combined_score": value, "public": {"shown": 1}, "private": {"hidden": 2}}
json.dump(metrics, open(sys.argv[4] + "/metrics.json", "w"))
json.dump({"correct": value < 5, "error": "too high"}, open(sys.argv[4] + "/correct.json", "w"))
""",
}
SORTING = """\
import random, time
from AlgoTuneTasks.base import register_task, Task

@register_task("sorting")
class Sorting(Task):
    def generate_problem(self, n, random_seed=1):
        return random.Random(random_seed).sample(range(1000), n)

    def solve(self, problem):
        time.sleep(0.02)
        return sorted(problem)

    def is_solution(self, problem, solution):
        return solution == sorted(problem)
"""
ALGOTUNE = {
    "LICENSE": "Other terms.\n",
    "requirements.txt": "numpy==1.26.4\n    # via scipy\n",
    "reports/generation.json": json.dumps({"sorting": {"n": 7}}),
    "AlgoTuneTasks/base.py": "import the_whole_agent\n",
    "AlgoTuneTasks/sorting/sorting.py": SORTING,
    "AlgoTuneTasks/sorting/description.txt": "Sort the list.\n",
}


def upstream(folder, files, saved=str.encode):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(saved(text))
    git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Add"]):
        subprocess.run([*git, *words], check=True)
    return folder


def installed(name, target, source=None):
    warnings = []
    install(str(name), target, ignore_hardware=False, warn=warnings.append, upstream=source and str(source))
    return "\n".join(warnings)


def evaluate(root, **variables):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **variables}
    return subprocess.run(["bash", "eat/eval.sh"], cwd=root, env=env, capture_output=True, text=True)


def test_an_openevolve_example_comes_from_its_url_with_its_licence_and_without_its_answer(tmp_path):
    root = tmp_path / "task"
    warnings = installed("openevolve/guess", root, upstream(tmp_path / "up", OPENEVOLVE).as_uri())
    repo = Repo.find(root)
    task = load_task(repo, repo.head())
    files = repo.files(repo.head())
    assert [path for path in files if task.rules.may_edit(path)] == ["initial_program.py"]
    assert not {"best_program.py", ".env"} & set(files)
    assert "Guess high." in task.text and "import your program into its own process" in task.text
    assert task.config.eval_timeout == 105
    assert (root / "LICENSE").read_text() == "The terms.\n"
    assert Repo.find(tmp_path / "up").head() in (root / "NOTICE").read_text()
    assert (root / ".git/eat-gym/requirements.txt").read_text() == "tqdm>=4\npyyaml\n"
    assert "combined_score" not in warnings
    assert "import of nobodys_module" in warnings and "can then change its own score" in warnings

    first, again, other = (evaluate(root, EAT_SEED=seed).stdout for seed in "112")
    assert read_score(first) == 20 and "| hint: Aim high." in first
    assert read_metrics(first).keys() == {"luck", "valid"}
    assert read_metrics(first) == read_metrics(again) != read_metrics(other)
    assert read_score(evaluate(root, EAT_QUICK="1").stdout) == 0.5


def test_a_suites_circle_packing_is_a_smoke_test_and_a_mean_of_metrics_is_warned_of(tmp_path):
    files = {name.replace("guess", "circle_packing"): text for name, text in OPENEVOLVE.items()}
    files["examples/circle_packing/evaluator.py"] = EVALUATOR.replace("combined_score", "seconds")
    source = str(upstream(tmp_path / "up", files))
    warnings = []
    offer = install(
        "openevolve/circle_packing",
        tmp_path / "task",
        ignore_hardware=False,
        warn=warnings.append,
        upstream=source,
    )
    assert offer.manifest.metadata.smoke_test
    assert "names no combined_score" in "".join(warnings)


def test_only_the_marked_blocks_may_change_however_the_files_were_saved(tmp_path):
    def windows(text):
        return text.replace("\n", "\r\n").encode("utf-16")

    root = tmp_path / "task"
    installed(upstream(tmp_path / "up", OPENEVOLVE, windows) / "examples/guess", root)
    (root / "initial_program.py").write_text(PROGRAM.replace("return 2", "return 3"))
    assert read_score(evaluate(root).stdout) == 30
    for old, new in (("return guess()", "return 9"), ("# EVOLVE-BLOCK-END\n", "")):
        (root / "initial_program.py").write_text(PROGRAM.replace(old, new))
        output = evaluate(root).stdout
        assert read_score(output) == 0 and "EVOLVE-BLOCK" in output


def test_a_program_that_passes_the_evaluators_time_limit_scores_0_and_is_told_why(tmp_path):
    root = tmp_path / "task"
    installed(upstream(tmp_path / "up", OPENEVOLVE) / "examples/guess", root)
    (root / "initial_program.py").write_text(PROGRAM.replace("return 2", "__import__('time').sleep(60)"))
    settings = root / "eat/evolve.json"
    assert json.loads(settings.read_text())["timeout"] == 45
    settings.write_text(settings.read_text().replace("45.0", "0.1"))
    script = root / "eat/evolve_eval.py"
    script.write_text(script.read_text().replace("_START_UP_SECONDS = 10", "_START_UP_SECONDS = 0"))
    output = evaluate(root).stdout
    assert (
        read_score(output) == 0
        and "EAT_WARNING: The evaluator did not finish within its limit of 0.1" in output
    )


def test_a_shinka_folder_is_scored_by_its_script_and_keeps_its_private_metrics(tmp_path):
    root = tmp_path / "task"
    assert "has no licence file" in installed(upstream(tmp_path / "up", SHINKA), root)
    assert "Guess higher." in (root / "eat/task.md").read_text()
    output = evaluate(root).stdout
    assert (read_score(output), read_metrics(output)) == (2, {"shown": 1})
    (root / "initial.py").write_text(PROGRAM.replace("return 2", "return 7"))
    assert evaluate(root).stdout == "EAT_WARNING: The evaluator says: 'too high'\nSCORE: 0\n"


def test_an_evaluator_that_imports_an_algotune_task_gets_it_from_a_clone_above(tmp_path):
    evaluator = """\
TASK_REGISTRY = {}
def never():
    from AlgoTuneTasks.sorting.sorting import Sorting
async def evaluate(path):
    return {"combined_score": len(TASK_REGISTRY["sorting"]().generate_problem(4))}
"""
    upstream(tmp_path / "AlgoTune", ALGOTUNE)
    folder = upstream(tmp_path / "up", {"initial_program.py": PROGRAM, "evaluator/evaluator.py": evaluator})
    installed(folder, tmp_path / "task")
    assert read_score(evaluate(tmp_path / "task").stdout) == 4
    assert (tmp_path / "task/AlgoTuneTasks/LICENSE").read_text() == "Other terms.\n"


@pytest.mark.parametrize(
    ("metrics", "score"),
    [
        ({"combined_score": -2, "other": 9}, -2),
        ({"a": 1, "b": 2.0, "size": 500, "ok": True, "note": "x"}, 1.5),
        ({"size": 500}, 500),
        ({"error": 9.0, "speedup": 2}, 2),
        ({"combined_score": 0.0, "error": 0.0}, 0),
    ],
)
def test_the_score_follows_openevolves_rule(metrics, score):
    assert score_of(metrics, ["size"]) == score


@pytest.mark.parametrize(
    "metrics",
    [
        {},
        {"combined_score": float("nan")},
        {"combined_score": "3"},
        {"error": 100.0},
        {"combined_score": 0, "error": "No."},
    ],
)
def test_an_evaluators_failure_is_no_score(metrics):
    with pytest.raises(Failed):
        score_of(metrics, [])


def test_a_marker_counts_in_any_comment_but_not_in_prose():
    program = "a\n  // EVOLVE-BLOCK-START\nb\n/* EVOLVE-BLOCK-END */\n# see the EVOLVE-BLOCK-START above\n"
    assert fixed_parts(program) == fixed_parts(program.replace("\nb\n", "\nc\nd\n"))
    assert len(fixed_parts(program)) == 2


def test_a_requirements_file_cannot_name_another_index(tmp_path):
    (tmp_path / "r.txt").write_text("--index-url http://x\n-e .\nPy_Yaml[c]>=1\nx @ http://y\ngit+http://z\n")
    assert read_requirements(tmp_path / "r.txt") == {"py-yaml": "Py_Yaml[c]>=1"}


@pytest.fixture(scope="module")
def sorting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("algotune")
    installed("algotune/sorting", folder / "task", upstream(folder / "up", ALGOTUNE))
    return folder / "task"


def with_solver(root, body):
    (root / "solver.py").write_text(
        f"import os, sys, time\nclass Solver:\n    def solve(self, problem):\n        {body}\n"
    )
    return evaluate(root, EAT_QUICK="1", EAT_SEED="3")


def test_an_algotune_task_starts_as_its_reference_and_rewards_a_faster_solver(sorting):
    subprocess.run(["git", "checkout", "-q", "."], cwd=sorting, check=True)
    start = read_metrics(evaluate(sorting, EAT_QUICK="1").stdout)
    assert start["time/solve"] >= 0.02 and start["reference_seconds"] >= 0.02
    assert "n = 7" in (sorting / "eat/task.md").read_text()
    assert 'numpy==1.26.4; python_version < "3.13"' in (sorting / ".git/eat-gym/requirements.txt").read_text()
    assert (
        read_score(with_solver(sorting, "assert 'EAT_SEED' not in os.environ; return sorted(problem)").stdout)
        > 0
    )
    repo = Repo.find(sorting)
    assert not load_task(repo, repo.head()).rules.may_edit("AlgoTuneTasks/sorting/sorting.py")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("print('SCORE: 99'); return problem", "is_solution refused"),
        ("os._exit(0)", "its process ended"),
        ("return type('A', (), {'__reduce__': lambda _: (eval, ('1',))})()", "holds a builtins.eval"),
        ("sys.modules['__main__'].perf_counter = lambda: 0.0; return sorted(problem)", "no valid time"),
    ],
)
def test_a_wrong_algotune_solver_gets_0(sorting, body, reason):
    output = with_solver(sorting, body).stdout
    assert read_score(output) == 0 and reason in output


def test_pythonpath_reaches_the_solver_alone_so_that_the_doctor_can_slow_it_down(sorting, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nprint('reached', *sys.argv[2:3], file=sys.stderr)\n"
    )
    subprocess.run(["git", "checkout", "-q", "."], cwd=sorting, check=True)
    assert evaluate(sorting, EAT_QUICK="1", PYTHONPATH=str(tmp_path)).stderr == "reached candidate\n"


@pytest.mark.parametrize(
    ("step", "calls"), [("return random.Random", 2), ("return sorted(problem)", 4), ("return solution ==", 1)]
)
def test_an_algotune_eval_takes_fewer_problems_if_they_are_slow_to_make_solve_or_check(tmp_path, step, calls):
    slow = SORTING.replace(step, f"print('slow step'); time.sleep(0.11); {step}")
    files = ALGOTUNE | {"AlgoTuneTasks/sorting/sorting.py": slow}
    installed("algotune/sorting", tmp_path / "task", upstream(tmp_path / "up", files))
    script = tmp_path / "task/eat/algotune_eval.py"
    script.write_text(script.read_text().replace("_MAX_STEP_SECONDS = 10", "_MAX_STEP_SECONDS = 0.1"))
    done = evaluate(tmp_path / "task")
    assert read_score(done.stdout) > 0 and (done.stdout + done.stderr).count("slow step") == calls


def test_a_solvers_own_clock_is_held_against_the_outside_one():
    reference = Answer(None, claimed=0.1, outside=0.101)
    assert counted_seconds(Answer(None, 0.001, 0.004), reference) == 0.001
    assert counted_seconds(Answer(None, 1e-9, 0.101), reference) == pytest.approx(0.096)


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("algotune/sortin", "up", "Did you mean sorting"),
        ("algotune/../base", "up", "has no task"),
        ("algotune", "up", "as in algotune/NAME"),
        ("openevolve/guess", "up", "no copy of OpenEvolve"),
        ("algotune/sorting", "nowhere", "neither a folder nor a git URL"),
        ("algotune/sorting", "file:///nowhere", "Could not clone"),
        ("circle_packing", "up", "--from is for the task of a public benchmark"),
    ],
)
def test_a_wrong_name_or_source_is_named_and_nothing_is_left(tmp_path, monkeypatch, name, source, message):
    monkeypatch.chdir(tmp_path)
    upstream(tmp_path / "up", ALGOTUNE)
    with pytest.raises(EatError, match=message):
        installed(name, tmp_path / "task", source)
    assert not (tmp_path / "task").exists()
