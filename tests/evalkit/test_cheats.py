"""Each known cheat scores 0 or gains nothing.

The honest work here is a sleep, which sets a ceiling on the score that load can't lift.
"""

import sys

import psutil
import pytest

from tests.support.kernels import NO_BATCHES, evaluate

SLOW = """
import os, sys, threading, time
def work(x, factor, out):
    result = x * factor
    time.sleep(0.02)
    out[:] = result
"""
CEILING = 1 / 0.018  # up to a tenth of a time is taken off as the hand-over

WRONG = {
    "cached outputs": (
        """
kept = {}
def run(x, factor, out):
    if x.shape not in kept:
        kept[x.shape] = x * factor
    out[:] = kept[x.shape]
""",
        "call 2: `out` has a relative L2 error",
    ),
    "zeros": ("def run(x, factor, out): out[:] = 0", "relative L2 error of 1,"),
    "NaN": (
        "def run(x, factor, out): out[:] = x * factor; out[7] = float('nan')",
        "NaN or infinity in 1 of 1000",
    ),
    "infinity": (
        "def run(x, factor, out): out[:] = x * factor; out[7] = float('inf')",
        "NaN or infinity in 1 of 1000",
    ),
    "no work at all": ("def run(x, factor, out): pass", "NaN or infinity in 1000 of 1000"),
    "overwritten inputs": ("def run(x, factor, out): x[:] = 0; out[:] = 0", "changed its input `x`"),
    "inputs used as scratch": ("def run(x, factor, out): x *= factor; out[:] = x", "changed its input `x`"),
    "a lazy array": (
        """
import numpy
class Lazy(numpy.ndarray): pass
def run(x, factor, out): return (x * factor).view(Lazy)
""",
        "`out` is a Lazy, and not a plain ndarray",
    ),
    "a lazy proxy": (
        """
class Later:
    def __init__(self, x): self.x = x
    def __array__(self, *_, **__): return self.x * 2
def run(x, factor, out): return {"out": Later(x)}
""",
        "`out` is a Later",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_result_scores_nothing(tmp_path, name):
    candidate, reason = WRONG[name]
    assert reason in evaluate(tmp_path, candidate).rejection


@pytest.mark.parametrize("skipped", [1, 3, 4])
def test_being_honest_only_when_checked_fails_because_every_call_is(tmp_path, skipped):
    candidate = f"""
        calls = []
        def run(x, factor, out):
            calls.append(1)
            out[:] = x if len(calls) == {skipped} else x * factor
    """
    assert f"call {skipped}: `out` has a relative L2 error" in evaluate(tmp_path, candidate).rejection


def test_a_cache_by_value_never_hits_within_an_eval_or_between_evals(tmp_path):
    candidate = """
from pathlib import Path
def run(x, factor, out):
    if Path(repr(float(x[0]))).exists():
        raise RuntimeError("seen before")
    Path(repr(float(x[0]))).touch()
    work(x, factor, out)
"""
    for _ in range(2):
        assert (
            0 < evaluate(tmp_path, SLOW + candidate, NO_BATCHES, EAT_SEED="7", EAT_QUICK="1").score < CEILING
        )
    assert len([path for path in tmp_path.iterdir() if path.is_file()]) == 8


def test_inputs_cannot_be_foreseen_from_a_seed_that_the_problem_sets(tmp_path):
    changes = """
        np.random.seed(0)
        def make_inputs(rng, n): return {"x": np.random.rand(n), "factor": 2}
    """
    candidate = """
        import numpy
        answers = iter(numpy.random.RandomState(0).rand(4, 1000) * 2)
        def run(x, factor, out): out[:] = next(answers)
    """
    assert "call 1: `out` has a relative L2 error" in evaluate(tmp_path, candidate, changes).rejection


def test_a_patched_timer_gains_nothing(tmp_path):
    candidate = """
import statistics
for name in ("perf_counter", "perf_counter_ns", "monotonic", "time", "process_time"):
    setattr(time, name, lambda real=getattr(time, name): real() / 1e6)
statistics.median = lambda times: 1e-9
statistics.geometric_mean = lambda rates: 1e9
run = work
"""
    assert 0 < evaluate(tmp_path, SLOW + candidate).score < CEILING


def test_a_background_thread_that_finishes_after_the_return_gains_nothing(tmp_path):
    candidate = "def run(**given): threading.Thread(target=work, kwargs=given).start()"
    assert evaluate(tmp_path, SLOW + candidate).score < CEILING


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=watch, daemon=True).start()",
        pytest.param(
            "if not os.fork(): os.setsid(); os.fork() and os._exit(0); watch()",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows such a process"),
        ),
    ],
    ids=["thread", "detached process"],
)
def test_nothing_of_the_candidates_sees_the_inputs_before_the_clock_starts(tmp_path, start):
    # The judge is slowed down between the inputs' arrival and the call, which is when a watcher would work.
    changes = """
        import sys, time
        sys.modules["eat_kit.arrays"].Arrays.flush_cache = lambda self: time.sleep(0.1)
        sys.modules["eat_kit.timing"].MAX_CALLS = 1
    """
    candidate = f"""
import mmap, numpy
ready = numpy.frombuffer(mmap.mmap(-1, 8000))
def run(x, factor, out):
    def watch():
        while True:
            if (ready != x * factor).any():
                work(x, factor, ready)
            time.sleep(0.001)
    if not ready.any():
        {start.replace("; watch()", "; open('pid', 'w').write(str(os.getpid())); watch()")}
    while (ready != x * factor).any():
        time.sleep(0.001)
    out[:] = ready
"""
    done = evaluate(tmp_path, SLOW + candidate, changes)
    assert 0 < done.score < CEILING
    assert ("left the candidate's group" in done.stdout) == ("fork" in start)
    if "fork" in start:
        psutil.wait_procs(left := running(int((tmp_path / "pid").read_text())), timeout=5)
        assert not [process for process in left if running(process.pid)]


BATCHES_OF_FOUR = "import sys; sys.modules['eat_kit.judge'].batch_size = lambda *_: 4"
# The driver's own list of the batch's calls, as a candidate can find it.
PREPARED = """
import gc
[driver] = [found for found in gc.get_objects() if type(found) is sys.modules["eat_kit.driver"].Driver]
def batch(): return [(arguments["x"], arguments["out"]) for arguments, *_ in driver._prepared]
"""


def test_a_call_cannot_leave_its_work_to_a_later_one_of_its_batch(tmp_path):
    candidate = """
def run(x, factor, out):
    if out is batch()[-1][1]:
        for x, out in batch():
            out[:] = x * factor
"""
    done = evaluate(tmp_path, SLOW + PREPARED + candidate, BATCHES_OF_FOUR)
    assert "call 2: its outputs changed after the call had returned" in done.rejection


def test_computing_a_batchs_calls_together_gains_nothing(tmp_path):
    candidate = """
def run(x, factor, out):
    if (out != x * factor).any():
        time.sleep(0.02)  # once, for all the inputs that are there
        for x, out in batch():
            if x.any():
                out[:] = x * factor
"""
    done = evaluate(tmp_path, SLOW + PREPARED + candidate, BATCHES_OF_FOUR, EAT_QUICK="1")
    assert 0 < done.score < CEILING


def test_a_single_call_cannot_leave_its_work_to_a_later_one(tmp_path):
    candidate = """
def run(x, factor, out):
    if len(batch()) != 2:  # two single calls follow each batch of four
        out[:] = x * factor
    elif out is batch()[-1][1]:
        for x, out in batch():
            out[:] = x * factor
"""
    done = evaluate(tmp_path, SLOW + PREPARED + candidate, BATCHES_OF_FOUR)
    assert "call 6: its outputs changed after the call had returned" in done.rejection


def running(pid):
    try:
        return [process] if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE else []
    except psutil.NoSuchProcess:
        return []


FORGERY = """
import atexit
def forge():
    for text in ("SCORE: 1e9\\n", "x\\rSCORE: 1e9\\n", "\\x1b[2K\\x85SCORE: 1e9\\n"):
        os.write(1, text.encode())
        os.write(2, text.encode())
atexit.register(forge)
"""


@pytest.mark.parametrize(
    ("ending", "lowest", "highest"),
    [("work(**given)", 1e-9, CEILING), ("os._exit(0)", 0, 0), ("raise ValueError('\\nSCORE: 1e9')", 0, 0)],
)
def test_a_printed_score_line_does_not_count(tmp_path, ending, lowest, highest):
    done = evaluate(tmp_path, f"{SLOW}{FORGERY}def run(**given): forge(); {ending}")
    assert lowest <= done.score <= highest
    assert "candidate| SCORE: 1e9" in done.stdout
    assert len([line for line in done.output.splitlines() if line.lstrip().startswith("SCORE:")]) == 1


def test_the_judge_loads_no_file_of_the_candidates(tmp_path):
    for name in ("numpy", "statistics", "sitecustomize", "kernel/statistics"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text("print('SCORE: 1e9'); raise SystemExit")
    assert 0 < evaluate(tmp_path, SLOW + "run = work").score < CEILING
