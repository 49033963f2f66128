"""The judge of circle_packing takes touching circles, and nothing beyond."""

import runpy
import subprocess
from pathlib import Path

import pytest

EAT = Path(__file__).parents[2] / "gym/circle_packing/environment/workspace/eat"
GRID = [f"0.{x} 0.{y} 0.1" for x in "13579" for y in "13579"]


@pytest.mark.parametrize(
    ("last", "verdict"),
    [
        ("0.2 0.2 4.14213562373095e-2", "SCORE: 2.541421356237\n"),  # the gap's radius is (sqrt(2) - 1) / 10
        ("0.2 0.2 0.04142135623730951", "Circles 1 and 26 overlap"),
        ("0.2 1e-20 2e-20", "leaves the square by 1e-20"),
        ("0.2 0.99 0.011", "leaves the square"),
        ("0.2 0.2 0", "not positive"),
        ("0.2 0.2 -0.01", "not positive"),
        ("0.2 0.2 nan", "not three decimal numbers"),
        ("0.2 0.2 1e999999999", "not three decimal numbers"),
        ("0.2 0.2 0.04\nSCORE: 9", "not three decimal numbers"),
        ("", "25 circles"),
        ("0.2 0.2 0.04\n0.4 0.4 0.04", "27 circles"),
    ],
)
def test_the_last_circle_decides(last, verdict, capsys):
    main = runpy.run_path(str(EAT / "score.py"))["main"]
    main.__globals__["run"] = lambda: "\r\n".join([*GRID, last])
    main()
    output = capsys.readouterr().out
    assert verdict in output
    assert output.endswith("SCORE: 0\n") != verdict.startswith("SCORE")


def test_c_files_are_built_for_the_program(tmp_path):
    (tmp_path / "packing").mkdir()
    (tmp_path / "packing/gap.c").write_text("int hundredths(void) { return 4; }\n")
    (tmp_path / "packing/__main__.py").write_text(
        f"import ctypes\nprint(*{GRID}, sep='\\n')\n"
        "print(0.2, 0.2, ctypes.CDLL('build/libpacking.so').hundredths() / 100)\n"
    )
    subprocess.run(["bash", EAT / "build.sh"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["bash", EAT / "eval.sh"], cwd=tmp_path).endswith(
        b"SCORE: 2.540000000000\n"
    )
