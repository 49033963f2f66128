"""The kit's decisions, without its processes: comparing, timing, choosing, and finding weak problems."""

import socket
import sys
from textwrap import dedent
from types import SimpleNamespace

import numpy as np
import pytest

from agent_team.evalkit import timing, wire
from agent_team.evalkit.arrays import Numpy
from agent_team.evalkit.compare import error_of
from agent_team.evalkit.errors import BadProblem, Rejected
from agent_team.evalkit.lazy import check_strength
from agent_team.evalkit.main import chosen_workloads, read_settings
from agent_team.evalkit.modules import matching_weights
from agent_team.evalkit.problem import Problem
from agent_team.evalkit.timing import Clocks, CpuOverhead, GpuOverhead
from agent_team.evalkit.workload import Workload
from tests.support.kernels import PROBLEM

VALUES = np.random.default_rng(0).standard_normal((400, 500))  # more than one part


def error(found, wanted, tolerance=1e-3):
    return error_of(Numpy(), "out", found, wanted, tolerance)


def test_an_infinity_must_be_matched_in_place_and_sign():
    wanted = np.where(VALUES > 1, -np.inf, VALUES)
    assert error(wanted * 1.0005, wanted) == pytest.approx(5e-4)
    for stand_in in (np.inf, -1e30, np.nan):
        with pytest.raises(Rejected, match="where that is infinite"):
            error(np.where(VALUES > 1, stand_in, VALUES), wanted)
    with pytest.raises(Rejected, match="NaN or infinity in"):
        error(np.full_like(wanted, -np.inf), wanted)
    assert error(np.array(-np.inf), np.array(-np.inf)) == 0


@pytest.mark.parametrize("mask", [-1e4, -65504, -1e9, 1e30, np.finfo("f4").min, np.finfo("f8").min])
@pytest.mark.parametrize("threshold", [-2, 0, 3], ids=["most", "half", "few"])
@pytest.mark.parametrize("scale", [1e-6, 5])
def test_a_large_mask_hides_no_other_error(mask, threshold, scale):
    masked = VALUES.T.reshape(VALUES.shape) > threshold
    wanted = scale * VALUES + masked * float(mask)
    assert error(wanted * 0.9995, wanted) == pytest.approx(5e-4)
    with pytest.raises(Rejected, match=r"apart from its mask values, has a relative L2 error of 0\.01"):
        error(wanted * np.where(masked, 1, 1.01), wanted)
    with pytest.raises(Rejected):
        error(np.where(masked, 0, wanted), wanted)


@pytest.mark.parametrize("wanted", [[0, -1e9, 0], [0.5, -1e9], [1, -1e9, -2e9, 0, -1e20, -np.inf]])
def test_a_mask_is_found_among_a_few_values_too(wanted):
    found = np.array(wanted, float)
    found[0] += 0.1
    with pytest.raises(Rejected, match="apart from its mask values"):
        error(found, np.array(wanted, float))


def test_a_wrong_value_is_not_hidden_by_a_large_one_elsewhere():
    wanted = VALUES.copy()
    wanted[0, 0] = 200
    found = wanted.copy()
    found[300, 300] += 0.05
    with pytest.raises(Rejected, match="one value"):
        error(found, wanted)


def test_rounding_is_allowed_for_in_rows_that_are_far_larger_than_the_rest():
    scale = np.where(np.arange(400) == 7, 30, 1e-3)[:, None]
    noise = np.random.default_rng(1).standard_normal(VALUES.shape)
    assert error(scale * (VALUES + 5e-4 * noise), scale * VALUES) < 1e-3


def test_on_a_cpu_the_hand_over_is_taken_off_but_never_more_than_a_tenth():
    overhead = CpuOverhead(hand_over=200e-6, round_trip=20e-6)
    assert overhead.seconds(10.2e-3) == pytest.approx(10e-3)
    assert overhead.seconds(500e-6) == pytest.approx(450e-6)
    assert [overhead.is_short(overhead.seconds(batch)) for batch in (1.9e-3, 2.1e-3)] == [True, False]


def test_the_bound_from_single_calls_lies_just_below_an_honest_time():
    overhead = CpuOverhead(hand_over=200e-6, round_trip=20e-6)
    assert 180e-6 < overhead.lower_bound(220e-6) < 200e-6


@pytest.mark.parametrize(
    ("reported", "seconds"),
    [
        (1006e-6, 1000e-6),
        (926e-6, 920e-6),  # within the slack
        *[(lie, 1020e-6) for lie in (925e-6, 1e-9, 0, -1, 1, np.nan, np.inf)],
    ],
)
def test_a_gpus_events_count_only_if_the_judges_clock_agrees(reported, seconds):
    overhead = GpuOverhead.of([Clocks(6e-6, 56e-6)] * 4 + [Clocks(6e-6, 1)])
    assert overhead.seconds(Clocks(reported, 1075.99e-6)) == pytest.approx(seconds, rel=1e-4)


def test_on_a_gpu_the_events_own_time_is_taken_off_but_never_more_than_half():
    overhead = GpuOverhead.of([Clocks(6e-6, 56e-6)])
    assert overhead.seconds(Clocks(26e-6, 90e-6)) == pytest.approx(20e-6)
    assert overhead.seconds(Clocks(6e-6, 56e-6)) == pytest.approx(3e-6)


def test_a_gpus_driver_that_reports_no_time_for_a_short_kernel_gets_that_of_an_empty_call():
    overhead = GpuOverhead.of([Clocks(20e-6, 120e-6)])
    assert overhead.seconds(Clocks(1e-12, 220e-6)) == overhead.seconds(Clocks(20e-6, 120e-6))


@pytest.mark.parametrize(("cores", "spins"), [(1, False), (2, True)])
def test_waiting_for_a_message_spins_only_if_the_other_process_has_a_core(cores, spins, monkeypatch):
    pauses = []

    def select(readable, writable, failed, pause):
        pauses.append(pause)
        return readable, [], []

    monkeypatch.setattr(wire, "usable_cores", lambda: cores)
    monkeypatch.setattr(wire, "select", SimpleNamespace(select=select))
    monkeypatch.setattr(wire, "_SPIN_SECONDS", 60)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        wire.Channel(theirs).send(wire.GO)
        assert wire.Channel(ours).receive(60, spin=True) == (wire.GO, b"")
    assert (pauses == [0]) == spins


@pytest.mark.parametrize(
    ("call_seconds", "judging", "size", "calls"),
    [
        (20e-6, 1e-4, 1000, 1000),
        (1e-7, 1e-5, 1000, 1024),
        (0.05, 1e-4, 1000, 1),
        (20e-6, 1e-4, 2**20, 32),
        (20e-6, 0.05, 1000, 10),
        (20e-6, 5, 1000, 1),
    ],
)
def test_a_batch_is_long_enough_to_time_and_small_enough_to_make(call_seconds, judging, size, calls):
    assert timing.batch_size(call_seconds, judging, size, hand_over=2e-4) == pytest.approx(
        calls, abs=0.002 * calls
    )


def test_repeats_go_on_until_the_median_is_steady_or_a_limit_is_reached():
    assert not timing.is_enough([1, 1], 3, 0)
    assert timing.is_enough([1, 1.001, 9], 3, 0)
    assert not timing.is_enough([1, 1.2, 1.4], 3, 0)
    assert timing.is_enough([1, 1.2, 1.4], 3, 5)
    assert timing.is_enough([1, 1.2, 1.4] * 4, 3, 0)


def test_cases_are_chosen_by_patterns_or_by_their_whole_names():
    names = ["1x1k", "1x4k", "4x4k", "a,[b]"]
    assert chosen_workloads(names, (), "") == names
    assert chosen_workloads(names, (), "*4k, 1x1k") == names[:3]
    assert chosen_workloads(names, (), "a,[b]") == ["a,[b]"]
    with pytest.raises(BadProblem, match=r"no workload 9\*\. There are: 1x1k"):
        chosen_workloads(names, (), "1*,9*")


def test_the_problem_is_checked_before_a_run_and_not_in_its_iterations():
    envs = [{}, {"EAT_ITER": "0", "EAT_QUICK": "0"}, {"EAT_ITER": "3"}, {"EAT_QUICK": "1"}]
    assert [read_settings(env).checks_problem for env in envs] == [True, True, False, False]
    with pytest.raises(BadProblem, match="EAT_SEED"):
        read_settings({"EAT_SEED": "-1"})


def test_weights_are_matched_by_name_and_else_in_order():
    theirs = {"conv.weight": (4, 3), "conv.bias": (4,), "norm.weight": (4,), "scale": (4,)}
    own = {"scale": (4,), "w": (4, 3), "b": (4,), "gamma": (4,), "scratch": (9,)}
    assert matching_weights(own, theirs) == {
        "scale": "scale",
        "w": "conv.weight",
        "b": "conv.bias",
        "gamma": "norm.weight",
    }


@pytest.fixture
def workload(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "eat_problem", None)

    def make(changes, seed=1):
        (tmp_path / "problem.py").write_text(PROBLEM + dedent(changes))
        return Workload(Problem(tmp_path / "problem.py", guarded=False), Numpy(), "small", {"n": 1000}, seed)

    return make


def product(draw, tolerance, result="a @ b", depth=8192):
    return f"""
        TOLERANCE = {tolerance}
        def make_inputs(rng, n): return {{"a": rng.{draw}((16, {depth})), "b": rng.{draw}(({depth}, 16))}}
        def reference(a, b): return {{"out": {result}}}
    """


def test_a_problem_that_a_constant_passes_is_refused_unless_that_is_allowed(workload):
    with pytest.raises(BadProblem, match="a constant passes"):
        check_strength(workload(product("random", 2e-2)))
    assert "a constant passes" in check_strength(
        workload(product("random", 2e-2) + "    ALLOW_CONSTANT = True")
    )


@pytest.mark.parametrize(
    ("changes", "lazy"),
    [
        (product("random", 5e-2, "a @ b * np.arange(16)"), "another call's output passes"),
        (product("random", 5e-3), "an answer from the means of `a` along its last axis passes"),
        (
            "def reference(x, factor): return {'out': x[:500] + 1e-4 * x[500:]}",
            "an answer from the first half of `x` along its last axis passes",
        ),
    ],
)
def test_a_lazy_answer_that_passes_is_named(workload, changes, lazy):
    assert lazy in check_strength(workload(changes))


@pytest.mark.parametrize(
    "changes",
    [
        product("standard_normal", 2e-2),
        product("random", 1e-4),
        product("standard_normal", 1e-3, "a.sum(1) + b.sum(0)", depth=64),
        "def reference(x, factor): return {'out': np.sort(x[:400])}",
        "def reference(x, factor): return {'out': x.argmax() // 100}",
    ],
    ids=["mean of 0", "tight", "sums", "unused part", "few values"],
)
def test_a_sound_problem_gets_no_warning(workload, changes):
    assert check_strength(workload(changes)) is None


def test_a_random_reference_is_the_problems_fault(workload):
    dropout = "def reference(x, factor): return {'out': x * (np.random.rand(1000) > 0.1)}"
    with pytest.raises(BadProblem, match="It is random or keeps state"):
        check_strength(workload(dropout))


TOP_K = """
    del TOLERANCE
    def make_inputs(rng, n): return {"x": rng.integers(0, 300, n)}
    def reference(x): return {"top": np.argsort(-x, kind="stable")[:50]}
    def check_outputs(inputs, found, wanted):
        if len(set(found["top"])) < 50:
            return "an index repeats"
        return (inputs["x"][found["top"]] == inputs["x"][wanted["top"]]).all()
"""


def test_a_problems_own_checker_allows_for_ties(workload):
    top_k = workload(TOP_K)
    call = top_k.new_call()
    other_ties = np.argsort(call.input_views()["x"], kind="stable")[::-1][:50]
    assert (other_ties != call.wanted["top"]).any()
    assert top_k.error(call, {"top": other_ties}) == 0
    wrong = {
        "an index repeats": other_ties * 0,
        "refused it": other_ties[::-1],
        "IndexError": other_ties + 1000,
    }
    for reason, top in wrong.items():
        with pytest.raises(Rejected, match=reason):
            top_k.error(call, {"top": top})
    assert check_strength(top_k) is None


@pytest.mark.parametrize(
    ("body", "message"), [("return 1 / 0", "`check_outputs` is at fault"), ("pass", "a constant passes")]
)
def test_a_checker_that_refuses_or_accepts_everything_is_the_problems_fault(workload, body, message):
    with pytest.raises(BadProblem, match=message):
        check_strength(workload(f"def check_outputs(inputs, found, wanted): {body}"))


def test_the_seed_decides_the_weights_and_the_pairs_draws_but_never_the_inputs_values(workload):
    changes = """
        def make_weights(rng, n): return {"factor": rng.random(1)}
        def make_inputs(rng, pair_rng, n): return {"x": rng.random(pair_rng.integers(1, 10**5))}
    """
    sides = [workload(changes, seed) for seed in (1, 1, 2)]
    weights = [side.weights["factor"][0] for side in sides]
    inputs = [side.new_call().input_views()["x"] for side in sides]
    assert weights[0] == weights[1] != weights[2]
    assert len(inputs[0]) == len(inputs[1]) != len(inputs[2])
    assert inputs[0][0] != inputs[1][0]
