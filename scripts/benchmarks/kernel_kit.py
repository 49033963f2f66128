"""The kernel kit's times against a plain loop's, and its memory against the size of the arrays."""

import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from agent_team.scaffold.kernel_task import kit_files
from benchmarks.stage import Figure, ratio

_PROBLEM = """
import numpy as np
CANDIDATE, ARRAYS, TOLERANCE = "candidate.py", "numpy", 1e-4
def workloads(device): return {{"one": {{}}}}
def make_inputs(rng): return {{"x": rng.standard_normal({shape}, dtype="float32")}}
def reference(x): return {{"out": {result}}}
{more}
"""
_SPIN = """
import time, numpy
def run(x, out):
    end = time.perf_counter() + {seconds}
    numpy.negative(x, out=out)
    while time.perf_counter() < end: pass
"""
_PRODUCT = "import numpy\ndef run(x, out): numpy.matmul(x, x, out=out)\n"
_PLAIN_LOOP = """
import statistics, timeit, numpy, candidate
x = numpy.random.default_rng().standard_normal((768, 768), dtype="float32")
out = numpy.empty_like(x)
print(statistics.median(timeit.repeat(lambda: candidate.run(x, out), number=1, repeat=50)))
"""
_PEAK = "import atexit, resource\natexit.register(lambda: print('PEAK', resource.getrusage(0).ru_maxrss))"
_LONG_SECONDS = 5e-3
_ROUNDS = 11
_VALUES = 2**26


def measure(folder: Path) -> Iterator[Figure]:
    for name, content in kit_files().items():
        (folder / "eat" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "eat" / name).write_bytes(content)
    slow, fast = (_seconds(_evaluate(folder, _SPIN.format(seconds=s), 64, "-x")) for s in (200e-6, 20e-6))
    what = "the kit's time for a kernel of 20 us, against one of 200 us"
    yield ratio(what, 1e6 * fast, 1e6 * slow, round(1 / 7, 3), "us")

    kit = _seconds(_evaluate(folder, _SPIN.format(seconds=_LONG_SECONDS), 64, "-x"))
    what = "how far the kit's time for a kernel of 5 ms is from that"
    yield Figure(what, f"{1e3 * kit:.3f} ms", 100 * abs(kit / _LONG_SECONDS - 1), 5, "%")

    # A shared machine changes its speed from one second to the next, so each eval is set against the loops around it.
    plain = [_plain_seconds(folder)]
    ratios = []
    for _ in range(_ROUNDS):
        kit = _seconds(_evaluate(folder, _PRODUCT, (768, 768), "x @ x"))
        plain.append(_plain_seconds(folder))
        ratios.append(kit / statistics.mean(plain[-2:]))
    usual = statistics.median(ratios)
    what = "how far the kit's time for a product of matrices is from a plain loop's"
    spread = f"rounds from {min(ratios):.2f}x to {max(ratios):.2f}x"
    detail = f"{usual:.3f}x of {1e3 * statistics.median(plain):.3g} ms, with {spread}"
    yield Figure(what, detail, 100 * abs(usual - 1), 5, "%")

    negate = "import numpy\ndef run(x, out): numpy.negative(x, out=out)\n"
    output = _evaluate(folder, negate, _VALUES, "-x", f"WARMUPS = REPEATS = 1\n{_PEAK}")
    peak = int(output.rpartition("PEAK")[2]) * (1 if sys.platform == "darwin" else 1024)
    yield ratio(
        "the judge's peak memory, against the inputs and outputs", peak / 2**20, 8 * _VALUES / 2**20, 3, "MiB"
    )


def _evaluate(folder: Path, candidate: str, shape: object, result: str, more: str = "") -> str:
    (folder / "eat/problem.py").write_text(_PROBLEM.format(shape=shape, result=result, more=more))
    (folder / "candidate.py").write_text(candidate)
    return _python(folder, "-I", "eat/kit")


def _plain_seconds(folder: Path) -> float:
    (folder / "candidate.py").write_text(_PRODUCT)
    return float(_python(folder, "-c", _PLAIN_LOOP))


def _python(folder: Path, *arguments: str) -> str:
    env = {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.check_output([sys.executable, "-B", *arguments], cwd=folder, env=env, text=True)


def _seconds(output: str) -> float:
    return float(re.findall(r"^METRIC time/one=(.*)", output, re.MULTILINE)[0])
