"""One workload of a problem: its weights, its calls, and whether an answer to one is right."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Collection, Mapping
from typing import Any

from . import modules
from .arrays import Array, Arrays
from .call import Call
from .compare import error_of
from .errors import BadProblem, Rejected
from .problem import Problem, Sizes


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little") >> 1


class Workload:
    """`seed` decides the weights. It never decides the inputs, because a candidate can find it."""

    def __init__(self, problem: Problem, arrays: Arrays, name: str, sizes: Sizes, seed: int) -> None:
        self.problem = problem
        self.arrays = arrays
        self.name = name
        self.sizes = sizes
        self._seed = derived_seed(seed, name)
        self._calls = 0
        self._module: modules.Reference | None = None
        self.options: dict[str, Any] = {}
        """What the candidate's set-up needs beside the weights."""
        if problem.model:
            options = modules.Options(problem.model, sizes, self._seed, problem.training)
            self._module = modules.Reference(arrays, options)
            self.options = options._asdict()
            self.weights = self._module.weights()
        else:
            arrays.seed_globally(self._seed)
            self.weights = problem.make_weights(arrays.generator(self._seed), sizes)

    @property
    def may_change(self) -> Collection[str]:
        return self._module.overwritten if self._module else ()

    def count_calls_afresh(self) -> None:
        """Restart `pair_rng`'s sequence, so that the search for lazy answers does not shift it."""
        self._calls = 0

    def new_call(self) -> Call:
        arrays = self.arrays
        self._calls += 1
        arrays.seed_globally(secrets.randbits(63))
        if self._module:
            inputs = self._module.make_inputs()
        else:
            pair_seed = derived_seed(self._seed, self._calls)
            generator = arrays.generator(secrets.randbits(63))
            inputs = self.problem.make_inputs(generator, self.sizes, lambda: arrays.generator(pair_seed))
            if both := sorted(inputs.keys() & self.weights.keys()):
                raise BadProblem(f"`{both[0]}` names both a weight and an input. Rename one.")
        call = Call(arrays, inputs)
        call.expect(self.reference(inputs), self.problem.output_types)
        return call

    def reference(self, inputs: Mapping[str, Any]) -> Mapping[str, Array]:
        if not self._module:
            return self.problem.reference({**self.weights, **inputs}, self.arrays.is_array)
        outputs = self._module(**inputs)
        if not outputs or not all(map(self.arrays.is_array, outputs.values())):
            raise BadProblem(f"{self.problem.model}: `Model` must return tensors.")
        return outputs

    def error(self, call: Call, found: Mapping[str, Array]) -> float:
        """The largest relative error of a right answer. Raises Rejected for a wrong one."""
        if self.problem.check:
            self._ask_checker(call, found)
            return 0.0
        errors = [0.0]
        for slot in call.outputs:
            name = f"`{slot.name}`"
            output = found[slot.name]
            wanted = call.wanted[slot.name]
            if slot.exact:
                if count := self.arrays.differences(output, wanted):
                    raise Rejected(f"{name} differs from the reference in {count} place(s)")
                continue
            tolerance = self.problem.tolerance(slot.name)
            errors.append(error_of(self.arrays, name, output, wanted, tolerance))
            for label, index in self.problem.pieces(slot.name, self.sizes):
                errors.append(
                    error_of(self.arrays, f"{label} of {name}", output[index], wanted[index], tolerance)
                )
        return max(errors)

    def require_repeatable(self, call: Call) -> None:
        """A reference that fails its own check is the problem's fault, and never the candidate's."""
        again = self.reference(call.input_copies())
        try:
            if any(tuple(again[slot.name].shape) != slot.shape for slot in call.outputs):
                raise Rejected("an output has another shape")
            self.error(call, again)
        except Rejected as error:
            cause = "It is random or keeps state. Draw its random numbers with the inputs, and pass them in"
            if self.problem.check:
                cause += ", or else `check_outputs` is at fault"
            raise BadProblem(
                f"{self.name}: run again on the same inputs, the reference fails its own check: {error}. {cause}."
            ) from None

    def _ask_checker(self, call: Call, found: Mapping[str, Array]) -> None:
        assert self.problem.check
        inputs = {**({} if self._module else self.weights), **call.input_views()}
        outputs = {name: self.arrays.on_device(output) for name, output in found.items()}
        try:
            verdict = self.problem.check(inputs, outputs, dict(call.wanted))
        except MemoryError:
            raise
        except Exception as error:  # such as an index of the candidate's that is out of range
            raise Rejected(f"`check_outputs` raised {type(error).__name__}: {error}") from None
        if isinstance(verdict, str):
            if verdict:
                raise Rejected(verdict)
        elif verdict is not None and not verdict:
            raise Rejected("`check_outputs` refused it")
