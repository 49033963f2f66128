"""Whole evals with batches, metrics, weights and rivals."""

import re
import sys

import pytest

from agent_team.runners.score import read_metrics
from tests.support.kernels import HONEST, NO_BATCHES, PROBLEM, evaluate, judge, write_task


def test_metrics_give_each_chosen_workloads_time_and_its_share_of_the_peaks(tmp_path):
    changes = """
        def workloads(device): return {"a 1": {"n": 10}, "a 2": {"n": 1000}, "b": {"n": 10}}
        def bytes_moved(n): return 16 * n
        def operations(n): return n
    """
    done = evaluate(tmp_path, HONEST, changes, EAT_CASES="a*", EAT_QUICK="1")
    metrics = read_metrics(done.stdout)
    kinds = ("time", "bandwidth_share", "compute_share")
    assert set(metrics) == {f"{kind}/a {n}" for kind in kinds for n in (1, 2)}
    assert done.score == pytest.approx((metrics["time/a 1"] * metrics["time/a 2"]) ** -0.5, rel=1e-4)
    peak = float(re.search(r"bandwidth, ([\d.]+) GB/s", done.stdout)[1]) * 1e9
    assert metrics["bandwidth_share/a 2"] == pytest.approx(16_000 / metrics["time/a 2"] / peak, rel=0.1)


def test_a_quick_eval_makes_one_warm_up_and_three_timed_calls(tmp_path):
    candidate = "import time\ndef run(x, factor, out): print('called'); time.sleep(0.02); out[:] = x * factor"
    done = evaluate(tmp_path, candidate, f"WARMUPS, REPEATS = 5, 9\n{NO_BATCHES}", EAT_QUICK="1")
    assert (done.score > 0, done.stdout.count("candidate| called")) == (True, 4)


def test_a_short_kernel_is_timed_in_batches_even_after_a_slow_first_call(tmp_path):
    candidate = """
        import time
        seen = set()
        def run(x, factor, out):
            assert x[0] not in seen
            seen or time.sleep(0.05)
            seen.add(x[0])
            out[:] = x * factor
    """
    done = evaluate(tmp_path, candidate, "REPEATS = 3", batches=True)
    assert int(re.search(r"times, of (\d+) call", done.stdout)[1]) > 1


WEIGHTS = """
    def make_weights(rng, n): return {"w": rng.standard_normal(n), "shift": 3}
    def reference(w, shift, x, factor): return {"out": x * w * factor + shift}
"""


def test_the_set_up_step_gets_the_weights_and_is_not_timed(tmp_path):
    candidate = """
        import time
        def setup(w, shift):
            time.sleep(1)
            return lambda x, factor, out: x * w * factor + shift
    """
    assert evaluate(tmp_path, candidate, WEIGHTS).score > 2
    assert (
        evaluate(tmp_path, "def run(w, shift, x, factor, out): return x * w * factor + shift", WEIGHTS).score
        > 0
    )


def test_a_reference_that_is_random_is_not_blamed_on_the_candidate_in_a_later_iteration(tmp_path):
    changes = "def reference(x, factor): return {'out': x * factor * (np.random.rand(1000) > 0.1)}"
    done = evaluate(tmp_path, HONEST, changes, EAT_ITER="4")
    assert (done.code, "It is random" in done.output, "SCORE" in done.stdout) == (2, True, False)


def test_a_rival_is_timed_and_checked_but_never_changes_the_score(tmp_path):
    rivals = "def rivals(device): return {'wrong': 'eat/wrong.py', 'slow': 'eat/slow.py'}\nREPEATS = 1\n"
    write_task(tmp_path, HONEST, PROBLEM + rivals)
    (tmp_path / "eat/wrong.py").write_text("def run(x, factor, out): out[:] = x")
    (tmp_path / "eat/slow.py").write_text(
        "import time\ndef run(x, factor, out): time.sleep(0.02); return x * factor"
    )
    done = judge(tmp_path)
    metrics = read_metrics(done.stdout)
    assert set(metrics) == {"time/small", "slow_time/small"}
    assert metrics["slow_time/small"] >= 0.02
    assert done.score == pytest.approx(1 / metrics["time/small"], rel=1e-4)
    assert "No further time for wrong: small, call 1: `out` has a relative L2 error" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives shared pages back")
def test_the_judge_needs_at_most_three_times_the_arrays(tmp_path):
    changes = """
        import atexit
        def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        atexit.register(lambda before=peak(): print("grew by", peak() - before))
        REPEATS = 1
        def workloads(device): return {"large": {"n": 2**22}}
        def make_inputs(rng, n): return {"x": rng.random(n), "factor": 2}
    """
    done = evaluate(
        tmp_path, "import numpy\ndef run(x, factor, out): numpy.multiply(x, factor, out=out)", changes
    )
    assert done.score > 0
    assert 1 < int(done.stdout.rpartition("grew by")[2]) / (16 * 2**22) < 3


def test_doctor_warns_of_a_weak_problem(project):
    project.create({"src/a.txt": None, "src/b.txt": None}, editable=["kernel/"], calibration_runs=2)
    weak = "REPEATS = 1\ndef reference(x, factor): return {'out': x * factor * 1e-6 + np.arange(1000)}\n"
    candidate = "import numpy\ndef run(x, factor, out): return x * factor * 1e-6 + numpy.arange(1000)"
    write_task(project.root, candidate, PROBLEM + weak)
    project.commit({"eat/eval.sh": f"exec '{sys.executable}' -I -B eat/kit\n"})
    assert re.search("^WARN .*another call's output passes", project.eat("doctor", code=None), re.MULTILINE)
