"""Reads the user's problem.py, and names what is wrong with it."""

from __future__ import annotations

import importlib.util
import inspect
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .arrays import Array
from .errors import BadProblem

Sizes = Mapping[str, Any]
Function = Callable[..., Any]


class Problem:
    """The settings and functions of problem.py, each checked."""

    def __init__(self, path: Path, *, guarded: bool = True) -> None:
        """With `guarded`, any attempt to load the candidate in this process is an error."""
        self._path = path
        spec = importlib.util.spec_from_file_location("eat_problem", path)
        if not (path.is_file() and spec and spec.loader):
            raise BadProblem(f"There is no Python file {path}.")
        self._module = sys.modules["eat_problem"] = importlib.util.module_from_spec(spec)
        if guarded:
            sys.addaudithook(self._keep_the_candidate_out)
        spec.loader.exec_module(self._module)

        read = self._read
        self.model: str | None = self._optional(
            "MODEL_FILE", "a .py file's path from the root", _is_python_path
        )
        self.library: str = "torch" if self.model else read("ARRAYS", '"numpy" or "torch"', _is_library)
        self.candidate: str = read("CANDIDATE", "a .py file's path from the root", _is_python_path)
        self.unit: str = read("UNIT", "a text", _is_text, "calls")
        self.warmups: int = read("WARMUPS", "a whole number above 0", _is_count, 2)
        self.repeats: int = read("REPEATS", "a whole number above 0", _is_count, 9)
        self.seconds: float = read("TIMEOUT", "a number of seconds above 0", _is_amount, 300)
        self.training: bool = read("TRAINING", "True or False", _is_switch, False)
        self.allows_constant: bool = read("ALLOW_CONSTANT", "True or False", _is_switch, False)
        self.operation_type: str | None = self._optional("OPERATION_TYPE", "a type's name", _is_text)
        self.output_types: Mapping[str, str] = read(
            "OUTPUT_TYPES", "a dict of type names, by output", _dict_of(_is_text), {}
        )
        self.check: Function | None = self._optional("check_outputs", "a function", callable)
        self._tolerance = read(
            "TOLERANCE",
            "a number from 0 to below 1, or a dict of them by output",
            lambda v: _is_tolerance(v) or _dict_of(_is_tolerance)(v),
            0 if self.check else None,
        )
        self._workloads = read("workloads", "a function", callable)
        self._work = read("work", "a function", callable, lambda **_: 1)
        self._pieces = read("pieces", "a function", callable, lambda *_, **__: {})
        self._rivals = read("rivals", "a function", callable, lambda _: {})
        self._make_weights = self._optional("make_weights", "a function", callable)
        if not self.model:
            self._make_inputs = read("make_inputs", "a function", callable)
            self._reference = read("reference", "a function", callable)
            self._takes_pair_rng = "pair_rng" in inspect.signature(self._make_inputs).parameters

    @property
    def style(self) -> str:
        """What the candidate is: a "function", a function with "weights" and a set-up step, or a "module"."""
        if self.model:
            return "module"
        return "weights" if self._make_weights else "function"

    def workloads(self, device: str) -> Mapping[str, Sizes]:
        return self._named(
            "workloads", self._workloads(device), "dicts of sizes", lambda v: isinstance(v, dict)
        )

    def rivals(self, device: str) -> Mapping[str, str]:
        rivals: Mapping[str, str] = self._rivals(device)
        if not _dict_of(_is_python_path)(rivals):
            raise BadProblem(f"{self._path}: `rivals` must return a dict of .py files' paths, by name.")
        return rivals

    def make_weights(self, generator: Any, sizes: Sizes) -> dict[str, Any]:
        if not self._make_weights:
            return {}
        return self._named("make_weights", self._make_weights(generator, **sizes), "weights", lambda _: True)

    def make_inputs(
        self, generator: Any, sizes: Sizes, pair_generator: Callable[[], Any] = lambda: None
    ) -> dict[str, Any]:
        shared = {"pair_rng": pair_generator()} if self._takes_pair_rng else {}
        inputs = self._make_inputs(generator, **sizes, **shared)
        return self._named("make_inputs", inputs, "inputs", lambda _: True)

    def reference(self, inputs: Mapping[str, Any], is_array: Callable[[Any], bool]) -> Mapping[str, Array]:
        outputs = self._named("reference", self._reference(**inputs), f"{self.library} arrays", is_array)
        if both := sorted(outputs.keys() & inputs.keys()):
            raise BadProblem(f"{self._path}: `{both[0]}` names both an input and an output. Rename one.")
        if unknown := sorted(self.output_types.keys() - outputs.keys()):
            raise BadProblem(
                f"{self._path}: OUTPUT_TYPES names `{unknown[0]}`, which `reference` doesn't return."
            )
        return outputs

    def stated(self, function: str, sizes: Sizes) -> float | None:
        """What `bytes_moved` or `operations` returns, if the problem has it."""
        if not (amount_of := self._optional(function, "a function", callable)):
            return None
        if not _is_amount(amount := amount_of(**sizes)):
            raise BadProblem(f"{self._path}: `{function}` must return a number above 0, not {amount!r}.")
        return float(amount)

    def work(self, sizes: Sizes) -> float:
        if not _is_amount(work := self._work(**sizes)):
            raise BadProblem(f"{self._path}: `work` must return a number above 0, not {work!r}.")
        return float(work)

    def pieces(self, output: str, sizes: Sizes) -> Iterable[tuple[str, Any]]:
        """The parts of an output that must be within the tolerance on their own: a label and an index each."""
        return dict(self._pieces(output, **sizes)).items()

    def tolerance(self, output: str) -> float:
        if not isinstance(self._tolerance, dict):
            return float(self._tolerance)
        if output not in self._tolerance:
            raise BadProblem(f"{self._path}: TOLERANCE has no entry for `{output}`.")
        return float(self._tolerance[output])

    def _read(self, name: str, wanted: str, fits: Callable[[Any], bool], default: Any = None) -> Any:
        value = getattr(self._module, name, default)
        if not fits(value):
            found = "is missing" if value is None else f"is {value!r}"
            raise BadProblem(f"{self._path}: `{name}` {found}, and must be {wanted}.")
        return value

    def _optional(self, name: str, wanted: str, fits: Callable[[Any], bool]) -> Any:
        return self._read(name, wanted, lambda value: value is None or fits(value))

    def _named(self, function: str, value: Any, wanted: str, fits: Callable[[Any], bool]) -> dict[str, Any]:
        if not (_dict_of(fits)(value) and value):
            raise BadProblem(f"{self._path}: `{function}` must return a dict of {wanted}, by name.")
        return dict(value)

    def _keep_the_candidate_out(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Code in the judge's process could replace its clock and its comparison."""
        if event != "exec" or not isinstance(candidate := getattr(self._module, "CANDIDATE", None), str):
            return
        file = Path(getattr(arguments[0], "co_filename", ""))
        if file.name == Path(candidate).name and file.resolve() == Path(candidate).resolve():
            raise BadProblem(f"{self._path} imports {candidate}. Copy what the reference needs into eat/.")


def _is_python_path(value: Any) -> bool:
    return isinstance(value, str) and value.endswith(".py") and not Path(value).is_absolute()


def _is_library(value: Any) -> bool:
    return value in ("numpy", "torch")


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_switch(value: Any) -> bool:
    return isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_amount(value: Any) -> bool:
    return hasattr(value, "__float__") and 0 < float(value) < math.inf


def _is_tolerance(value: Any) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < 1


def _dict_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: (
        isinstance(value, dict) and all(isinstance(k, str) and fits(v) for k, v in value.items())
    )
