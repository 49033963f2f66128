"""Scores a program with an evaluator that was written for OpenEvolve, ShinkaEvolve or SkyDiscover."""

from __future__ import annotations

import json
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

_MARKER = re.compile(r"\W*EVOLVE-BLOCK-(START|END)\b.*")
_SHOWN = 3000
_MAX_METRICS = 200
_START_UP_SECONDS = 10  # OpenEvolve's limit does not count the evaluator's imports


class Failed(Exception):
    """The program has no score."""


def fixed_parts(program: str) -> list[str]:
    """The pieces of text before, between and after the marked blocks, with the markers."""
    parts: list[list[str]] = [[]]
    inside = False
    for number, line in enumerate(re.split(r"\r\n|\r|\n", program), 1):
        marker = _MARKER.fullmatch(line)
        if marker and (marker[1] == "START") == inside:
            raise ValueError(f"the EVOLVE-BLOCK-{marker[1]} in line {number} is out of turn")
        if marker and inside:
            parts.append([])
        if (marker or not inside) and line.strip():
            parts[-1].append(line.rstrip())
        if marker:
            inside = not inside
    if inside:
        raise ValueError("its last EVOLVE-BLOCK-START has no EVOLVE-BLOCK-END")
    return ["\n".join(part) for part in parts]


def numbers_in(metrics: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """A flag counts as 0 or 1, and a nested number is named by its path."""
    found = {}
    for key, value in metrics.items():
        name = prefix + re.sub(r"[^A-Za-z0-9_.-]+", "_", key)
        if isinstance(value, dict):
            found.update(numbers_in(value, f"{name}/"))
        elif isinstance(value, (int, float)) and math.isfinite(value):
            found[name] = float(value)
    return found


def score_of(metrics: dict[str, Any], features: Collection[str]) -> float:
    """OpenEvolve's rule: `combined_score`, or else the mean of the numbers that are neither flags nor features."""
    if isinstance(error := metrics.get("error"), str) and error and not metrics.get("combined_score"):
        raise Failed(f"The evaluator says: {error[:_SHOWN]!r}")
    if "combined_score" in metrics:
        values = [metrics["combined_score"]]
    else:
        numeric = {name: value for name, value in metrics.items() if type(value) in (int, float)}
        numeric.pop("error", None)  # some evaluators report a failure as a large error, which must not win
        values = [value for name, value in numeric.items() if name not in features] or list(numeric.values())
    if not values or not all(type(value) in (int, float) and math.isfinite(value) for value in values):
        raise Failed(f"The evaluator gave no finite score: {str(metrics)[:_SHOWN]!r}")
    return float(sum(values) / len(values))


def _check_blocks(program: str, fixed: list[str] | None) -> None:
    try:
        changed = fixed is not None and fixed_parts(program) != fixed
    except ValueError as error:
        raise Failed(f"The program's markers were changed: {error}.") from None
    if changed:
        raise Failed("The program was changed outside its EVOLVE-BLOCK markers.")


def _run(arguments: list[str], result: Path, timeout: float | None) -> Any:
    limit = timeout + _START_UP_SECONDS if timeout else None
    try:
        # The evaluator's output goes to stderr, where no line can pass for a score.
        code = subprocess.run([sys.executable, "-B", *arguments], stdout=sys.stderr, timeout=limit).returncode
    except subprocess.TimeoutExpired:
        # As in OpenEvolve, this is a score of 0, so that a run can begin from a start that is too slow.
        raise Failed(
            f"The evaluator did not finish within its limit of {timeout:g} seconds. For a slow machine, the "
            "task's owner can raise both `timeout` in eat/evolve.json and `eval_timeout` in eat/config.yaml."
        ) from None
    if code or not result.is_file():
        sys.exit(
            f"The evaluator exited with code {code}, and gave no result. If it lacks a package, run `eat gym setup`."
        )
    return json.loads(result.read_text(encoding="utf-8"))


def _call_function(program: Path, scratch: Path, timeout: float | None) -> Any:
    host = Path(__file__).with_name("evolve_host.py")
    result = scratch / "result.json"
    found = _run([str(host), str(program), str(result)], result, timeout)
    for name, artifact in found["artifacts"].items():
        _quote(name, artifact)
    return found["metrics"]


def _call_script(evaluator: str, program: Path, scratch: Path, timeout: float | None) -> Any:
    """ShinkaEvolve's protocol. Its private metrics are left out, since agents read this output."""
    arguments = [evaluator, "--program_path", str(program), "--results_dir", str(scratch)]
    metrics = _run(arguments, scratch / "metrics.json", timeout)
    verdict = _read_verdict(scratch / "correct.json")
    if not verdict.get("correct"):
        raise Failed(f"The evaluator says: {str(verdict.get('error'))[:_SHOWN]!r}")
    if feedback := metrics.get("text_feedback"):
        _quote("feedback", feedback)
    return {**metrics.get("public", {}), "combined_score": metrics.get("combined_score")}


def _read_verdict(file: Path) -> Any:
    return json.loads(file.read_text(encoding="utf-8")) if file.is_file() else {"error": "no correct.json"}


def _quote(title: str, text: object) -> None:
    for line in f"{title}: {text}"[:_SHOWN].splitlines():
        print(f"| {line}")


def _evaluate(settings: dict[str, Any]) -> dict[str, Any]:
    source = Path(settings["program"])
    if not source.is_file():
        raise Failed(f"There is no {source}.")
    content = source.read_bytes()
    _check_blocks(content.decode("utf-8-sig", errors="replace"), settings["fixed"])
    with tempfile.TemporaryDirectory(prefix="evolve-") as scratch:
        program = Path(scratch, f"candidate_program{source.suffix}")
        program.write_bytes(content)
        if settings["protocol"] == "script":
            metrics = _call_script(settings["evaluator"], program, Path(scratch), settings["timeout"])
        else:
            metrics = _call_function(program, Path(scratch), settings["timeout"])
    if not isinstance(metrics, dict):
        sys.exit(f"The evaluator returned {str(metrics)[:80]!r}, and not a dict of metrics.")
    return metrics


def main() -> None:
    settings = json.loads(Path(__file__).with_name("evolve.json").read_text(encoding="utf-8-sig"))
    try:
        metrics = _evaluate(settings)
        score = score_of(metrics, settings["features"])
    except Failed as failed:
        if "No module named" in str(failed):  # with a score of 0, a run would start without the package
            sys.exit(f"{failed} If the task lacks a package, run `eat gym setup`.")
        print(f"EAT_WARNING: {failed}\nSCORE: 0")
        return
    for name, value in metrics.items():
        if isinstance(value, str):
            _quote(name, value)
    for name, value in list(numbers_in(metrics).items())[:_MAX_METRICS]:
        if name != "combined_score":
            print(f"METRIC {name}={value!r}")
    print(f"SCORE: {score!r}")


if __name__ == "__main__":
    main()
