"""Measured times are set aside, and results that merely are numbers are not."""

import pytest

from agent_team.task.scaffold.outputs import holds_a_result, read_output
from agent_team.task.templates.measure import without_timing

WALL = [0.5, 0.5, 0.5]


def read(*runs):
    return read_output([run.encode() for run in (runs * 3)[:3]], WALL)


def same(runs, candidate):
    reading = read(*runs)
    assert not reading.unsteady
    return without_timing(runs[0].encode(), reading.templates) == without_timing(
        candidate.encode(), reading.templates
    )


@pytest.mark.parametrize(
    ("runs", "faster", "wrong"),
    [
        (["sum=17 took 0.31s", "sum=17 took 0.32s"], "sum=17 took 4e-05s", "sum=18 took 0.31s"),
        (["17 in 0.3 s"], "17 in 0.0 s", "18 in 0.3 s"),
        (["17 in 310 ms", "17 in 312 ms"], "17 in 95.5 µs", "18 in 310 ms"),
        (["17, time (ms):  310"], "17, time (ms):    9", "18, time (ms):  310"),
        (["17\n0.3121", "17\n0.3377"], "17\n0.002", "18\n0.3121"),
        (["17 at 1,200 rows/s", "17 at 1,310 rows/s"], "17 at 1,200,000 rows/s", "18 at 1,200 rows/s"),
        (["17 elapsed 0:00:00.31", "17 elapsed 0:00:00.33"], "17 elapsed 0:00:00", "18 elapsed 0:00:00.31"),
        (["2020-01-01 10:00:01,5 17", "2020-01-01 10:00:02,7 17"], "2021-02-03 11:00:00,1 17", "0:00:01 18"),
        (["travel time: 5400 s\n0.3 s"], "travel time: 5400 s\n0.1 s", "travel time: 5401 s\n0.3 s"),
        (["period 0.1234567 s, 0.3 s"], "period 0.1234567 s, 0.1 s", "period 0.1234568 s, 0.3 s"),
        (["speed 88 m/s in 0.3 s"], "speed 88 m/s in 0.1 s", "speed 89 m/s in 0.3 s"),
        (["mean 0.25 in 0.3 s"], "mean 0.25 in 0.1 s", "mean 0.26 in 0.3 s"),
        (["5400 s\n0.31 s", "5400 s\n0.32 s"], "5400 s\n0.1 s", "5401 s\n0.31 s"),
    ],
)
def test_only_the_times_may_change(runs, faster, wrong):
    assert same(runs, faster)
    assert not same(runs, wrong)


@pytest.mark.parametrize(
    "runs", [["pi 3.1412", "pi 3.1398"], ["17", "18"], ["a\nb", "a"], ["id ab", "id cd"], ["\0a", "\0b"]]
)
def test_a_result_that_varies_is_not_taken_for_a_time(runs):
    assert read(*runs).unsteady


@pytest.mark.parametrize(
    ("output", "literals", "code", "expected"),
    [
        ("", "", "", False),
        ("Done\n", "Done", "", False),
        ("took 0.3 s\n", "took", "", False),
        ("n=100,000 took 0.3 s\n", "n= took", "N = 100_000", False),
        ("run 1: 0.1 s\nrun 2: 0.1 s\nrun 3: 0.1 s\n", "run", "", False),
        ("sum 4950 took 0.3 s\n", "sum took", "assert total == 4950", True),
        ("zebra\n", "", "", True),
    ],
)
def test_fixed_text_is_no_result(output, literals, code, expected):
    assert holds_a_result(read(output), literals, code) is expected
