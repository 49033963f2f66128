"""Tries answers that skip the work. If one passes, the problem is too weak to show that a kernel is right."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from .arrays import Array, Arrays
from .call import Call
from .compare import error_of
from .errors import BadProblem, Rejected
from .workload import Workload

CONSTANT = "a constant"
ANOTHER_CALL = "another call's output"
_TRIALS = 3
_TRIALS_FOR_FEW_VALUES = 16  # these can agree by chance
_FEW_VALUES = 16
SECONDS = 5
"""What one eval may spend on the shortcuts, each of which needs a run of the reference."""
_ROUNDING = 1e-6
_REMEDY = "Lower TOLERANCE, or draw inputs on which the output depends more, such as with a mean of 0."


class Shortcut(NamedTuple):
    """A lazy answer: what the reference returns when a part of one input's information is removed."""

    name: str
    axis: int
    by_mean: bool
    """True: the input is replaced by its means along the axis. False: by its first half, twice."""

    def __str__(self) -> str:
        how = "the means" if self.by_mean else "the first half"
        return f"an answer from {how} of `{self.name}` along its {'last' if self.axis else 'first'} axis"


def check_strength(workload: Workload, seconds: float = SECONDS) -> str | None:
    """A warning, if a lazy answer passes. Raises BadProblem if the reference is random, or a constant passes."""
    passing = _answers_without_inputs(workload)
    if CONSTANT in passing and not workload.problem.allows_constant:
        raise BadProblem(
            f"{workload.name}: a constant passes for the output, so a kernel that does nothing would win. "
            f"{_REMEDY} To run it as it is, set ALLOW_CONSTANT = True."
        )
    lazy = passing[0] if passing else _passing_shortcut(workload, seconds)
    return f"The problem is weak: in {workload.name}, {lazy} passes. {_REMEDY}" if lazy else None


def _answers_without_inputs(workload: Workload) -> list[str]:
    arrays = workload.arrays
    first = workload.new_call()
    workload.require_repeatable(first)
    earlier = first.wanted
    del first
    answers = {
        CONSTANT: {name: _constant_like(arrays, output) for name, output in earlier.items()},
        ANOTHER_CALL: earlier,
    }
    few = sum(math.prod(output.shape) for output in earlier.values()) < _FEW_VALUES
    for _ in range(_TRIALS_FOR_FEW_VALUES if few else _TRIALS):
        call = workload.new_call()
        answers = {name: answer for name, answer in answers.items() if _passes(workload, call, answer)}
        del call
        if not answers:
            break
    return list(answers)


def _passing_shortcut(workload: Workload, seconds: float) -> Shortcut | None:
    call = workload.new_call()
    deadline = time.monotonic() + seconds
    shortcuts = _shortcuts(workload.arrays, call.input_views())
    passing = []
    for shortcut in shortcuts:
        if time.monotonic() < deadline and _shortcut_passes(workload, call, shortcut):
            passing.append(shortcut)
    del call
    for shortcut in passing[:_TRIALS]:
        if all(_shortcut_passes(workload, workload.new_call(), shortcut) for _ in range(_TRIALS)):
            return shortcut
    return None


def _shortcuts(arrays: Arrays, inputs: Mapping[str, Any]) -> list[Shortcut]:
    """The largest inputs come first, since skipping those gains the most."""
    floats = [name for name, value in inputs.items() if arrays.is_float(value) and value.ndim]
    floats.sort(key=lambda name: -math.prod(inputs[name].shape))
    # With only one input, its means save no pass over the data, and may be exactly what the problem asks for.
    kinds = (True, False) if len(floats) > 1 else (False,)
    return [
        Shortcut(name, axis, by_mean)
        for name in floats
        for by_mean in kinds
        for axis in (-1, 0)[: inputs[name].ndim]
        if inputs[name].shape[axis] > 1
    ]


def _shortcut_passes(workload: Workload, call: Call, shortcut: Shortcut) -> bool:
    arrays = workload.arrays
    inputs = call.input_copies()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            lines = inputs[shortcut.name].swapaxes(shortcut.axis, 0)
            half = len(lines) // 2
            if shortcut.by_mean:
                lines[...] = lines.mean(axis=0, keepdims=True)
            else:
                lines[-half:] = lines[:half]
            answer = workload.reference(inputs)
    except Exception:  # the changed input may be invalid, such as a singular matrix
        return False
    del inputs, lines
    # An exact match is no weakness: the shortcut is then an identity, or changed only a masked part.
    return _passes(workload, call, answer) and not _is_same(arrays, answer, call.wanted)


def _passes(workload: Workload, call: Call, answer: Mapping[str, Array]) -> bool:
    if any(slot.name not in answer or tuple(answer[slot.name].shape) != slot.shape for slot in call.outputs):
        return False
    try:
        workload.error(call, answer)
    except Rejected:
        return False
    return True


def _is_same(arrays: Arrays, answer: Mapping[str, Array], wanted: Mapping[str, Array]) -> bool:
    try:
        for name, output in wanted.items():
            error_of(arrays, name, answer[name], output, _ROUNDING)
    except (Rejected, BadProblem):
        return False
    return True


def _constant_like(arrays: Arrays, output: Array) -> Array:
    """An array of the output's shape, filled with the mean of its finite floats, or else with its first value."""
    size = math.prod(output.shape)
    if not size:
        return output
    value = arrays.clone(output[(slice(0, 1),) * output.ndim]).reshape(1)
    if arrays.is_float(output):
        wide = (arrays.widened(part) for part in arrays.parts(output))
        value[0] = sum(float(part[arrays.library.isfinite(part)].sum()) for part in wide) / size
    return arrays.library.broadcast_to(value.reshape(()), tuple(output.shape))
