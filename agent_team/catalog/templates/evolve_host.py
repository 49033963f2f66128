"""Calls an OpenEvolve evaluator on one program, and writes what it returns as JSON."""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import inspect
import json
import numbers
import os
import random
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_RESULT_MODULES = ("openevolve.evaluation_result", "skydiscover.evaluation.evaluation_result")


@dataclass
class EvaluationResult:
    """Most evaluators import only this from their tool, so the tool need not be installed."""

    metrics: dict[str, Any]
    artifacts: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, metrics: dict[str, Any]) -> EvaluationResult:
        return cls(metrics)

    def to_dict(self) -> dict[str, Any]:
        return self.metrics


def _provide_result_class() -> None:
    for dotted in _RESULT_MODULES:
        parts = dotted.split(".")
        if importlib.util.find_spec(parts[0]):
            continue
        for end in range(1, len(parts) + 1):
            module = types.ModuleType(".".join(parts[:end]))
            vars(module).update(EvaluationResult=EvaluationResult, __path__=[])
            sys.modules[module.__name__] = module


def _load_evaluator(file: Path, algotune_tasks: list[str]) -> Any:
    sys.path[:0] = [str(file.parent), str(Path.cwd())]
    evaluator = importlib.import_module(file.stem)
    for name in algotune_tasks:  # such an evaluator looks for AlgoTune only in its author's folders
        importlib.import_module(f"AlgoTuneTasks.{name}.{name}")
        evaluator.TASK_REGISTRY.update(importlib.import_module("AlgoTuneTasks.base").TASK_REGISTRY)
    return evaluator


def _seed() -> None:
    if seed := os.environ.get("EAT_SEED"):
        random.seed(int(seed))
        if importlib.util.find_spec("numpy"):
            importlib.import_module("numpy.random").seed(int(seed))


def _plain(value: Any) -> Any:
    """Converts a value that JSON can't hold, such as a NumPy number."""
    if isinstance(value, numbers.Real):
        return float(value)
    return value.item() if getattr(value, "shape", None) == () else str(value)


def main() -> None:
    program, result_file = sys.argv[1:]
    settings = json.loads(Path(__file__).with_name("evolve.json").read_text(encoding="utf-8-sig"))
    _provide_result_class()
    evaluator = _load_evaluator(Path(settings["evaluator"]).resolve(), settings["algotune_tasks"])
    evaluate = evaluator.evaluate
    if os.environ.get("EAT_QUICK") == "1":
        evaluate = getattr(evaluator, "evaluate_stage1", evaluate)
    _seed()
    result = evaluate(program)
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    found = {"metrics": getattr(result, "metrics", result), "artifacts": getattr(result, "artifacts", {})}
    Path(result_file).write_text(json.dumps(found, default=_plain, skipkeys=True), encoding="utf-8")
    sys.stdout.flush()
    os._exit(0)  # an evaluator's time limit may have left a thread running


if __name__ == "__main__":
    main()
