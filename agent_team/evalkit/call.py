"""Calls of the candidate: laying them out in shared memory, timing them from outside, and reading their outputs."""

from __future__ import annotations

import json
import random
import time
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from mmap import mmap
from operator import itemgetter
from typing import Any

from . import wire
from .arrays import Array, Arrays, Slot
from .child import ChildProcess
from .cores import last_core, pinned
from .errors import BadProblem, Rejected
from .timing import Clocks

_ALIGNMENT = 256
_PROBES = 128  # bytes of each output, shared among a batch's calls
_MIN_PROBES = 4
_NAN = 0xFF  # all ones is NaN in every float type
_ODD = 0xA5  # for integers, since -1 is too likely an answer
_RANDOM = random.Random()

ProbeReader = Callable[[mmap], Sequence[int]]


class Call:
    """One call's inputs and right outputs. Its slots count from the start of its own part of the memory."""

    def __init__(self, arrays: Arrays, inputs: Mapping[str, Any]) -> None:
        """Copies the inputs, so that the reference may overwrite the originals."""
        self._arrays = arrays
        self.scalars = {name: value for name, value in inputs.items() if not arrays.is_array(value)}
        for name, value in self.scalars.items():
            try:
                json.dumps(value)
            except (TypeError, ValueError):
                raise BadProblem(
                    f"The input `{name}` is a {type(value).__name__}. It must be a {arrays.library.__name__} "
                    "array, a number, a text, None or a list of numbers."
                ) from None
        self.size = 0
        self.inputs = self._place({name: inputs[name] for name in inputs if name not in self.scalars}, {})
        self.given = arrays.zeros(self.size)
        for slot in self.inputs:
            arrays.copy(arrays.view(self.given, slot), inputs[slot.name])
        self.outputs: list[Slot] = []
        self.wanted: Mapping[str, Array] = {}

    def expect(self, wanted: Mapping[str, Array], types: Mapping[str, str]) -> None:
        self.wanted = wanted
        self.outputs = self._place(wanted, types)

    def input_views(self) -> dict[str, Any]:
        """The inputs as they were made. Nothing may write to them."""
        return {**{slot.name: self._arrays.view(self.given, slot) for slot in self.inputs}, **self.scalars}

    def input_copies(self) -> dict[str, Any]:
        arrays = self._arrays
        return {
            **{slot.name: arrays.clone(arrays.view(self.given, slot)) for slot in self.inputs},
            **self.scalars,
        }

    def fingerprint(self) -> int:
        """A checksum of the inputs."""
        checksum = zlib.crc32(json.dumps([self.scalars, self.inputs]).encode())
        for part in self._arrays.parts(self.given) if self.inputs else ():
            checksum = zlib.crc32(self._arrays.to_bytes(part), checksum)
        return checksum

    def write_to(self, block: Array) -> None:
        self.write_inputs(block)
        self.blank_outputs(block)

    def write_inputs(self, block: Array) -> None:
        self._arrays.copy(block[: len(self.given)], self.given)

    def blank_outputs(self, block: Array) -> None:
        for slot in self.outputs:
            block[slot.start : slot.end] = _ODD if slot.exact else _NAN

    def changed_inputs(self, block: Array) -> list[str]:
        arrays = self._arrays
        if not self.inputs or not arrays.differences(
            arrays.words(block[: len(self.given)]), arrays.words(self.given)
        ):
            return []
        return [
            slot.name
            for slot in self.inputs
            if arrays.differences(block[slot.start : slot.end], self.given[slot.start : slot.end])
        ]

    def _place(self, like: Mapping[str, Array], types: Mapping[str, str]) -> list[Slot]:
        slots = []
        for name, array in like.items():
            dtype = types.get(name) or self._arrays.dtype_of(array)
            slots.append(self._arrays.slot(name, dtype, array.shape, self.size))
            self.size = (slots[-1].end // _ALIGNMENT + 1) * _ALIGNMENT
        return slots


class Batch:
    """Calls that lie side by side in the shared memory. The driver is frozen before and after each `run_` method.

    A *probe* is a byte of an output that is read as its call returns, to show that the work was done by then.
    """

    def __init__(self, arrays: Arrays, child: ChildProcess, calls: Sequence[Call]) -> None:
        self._arrays = arrays
        self._child = child
        self._calls = calls
        self._starts = [0]
        for call in calls:
            self._starts.append(self._starts[-1] + call.size)
        self._shared = child.memory.first(self._starts[-1])
        count = max(_MIN_PROBES, _PROBES // len(calls))
        self._probes = [[_probes(slot, count) for slot in call.outputs] for call in calls]
        self._probed: list[bytes] = []

    def run_together(self, limit: float) -> float:
        """The seconds of all the calls, on a CPU. Once the inputs are there, the driver runs only while it is timed."""
        child = self._child
        child.ask(wire.PREPARE_BATCH, self._layout(with_probes=True))
        child.freeze()
        self._fill()
        self._arrays.flush_cache()
        child.send(wire.GO)
        started = time.perf_counter()
        child.thaw()
        answer = child.answer(limit)
        child.halt()
        seconds = time.perf_counter() - started
        child.freeze()
        if child.orphans:  # they were running until the search found them
            seconds = time.perf_counter() - started
        self._keep_probed(answer)
        return seconds

    def run_singly(self, limit: float) -> float:
        """The seconds of the fastest call, on a CPU, when each gets its inputs only after the one before has returned.

        The driver is not frozen between them, since thawing takes longer than a short call. So the clock starts
        before the inputs are written, and the fastest of those copies is subtracted.
        """
        child = self._child
        core = last_core(child.pid)
        child.ask(wire.PREPARE_SINGLES, self._layout(with_probes=False, core=core))
        with pinned(core):
            totals, copies = zip(*(self._run_one(index, limit) for index in range(len(self._calls))))
        child.freeze()
        return float(min(totals) - min(copies))

    def run_on_gpu(self, limit: float) -> Clocks:
        """The seconds of the only call."""
        child = self._child
        self._fill()
        self._arrays.release()
        child.ask(wire.PREPARE_GPU, self._layout(with_probes=True))
        started = time.perf_counter()
        child.send(wire.GO)
        answer = child.answer(limit, spin=True)
        seconds = time.perf_counter() - started
        child.ask(wire.COLLECT)
        child.freeze()
        if len(answer) < wire.SECONDS.size:
            raise Rejected("its answer to the judge was cut short")
        self._keep_probed(answer[wire.SECONDS.size :])
        return Clocks(wire.SECONDS.unpack_from(answer)[0], seconds)

    def outputs(self, index: int, may_change: Collection[str] = ()) -> dict[str, Array]:
        """What one call wrote. These are views of the shared memory, valid until the driver runs again."""
        call = self._calls[index]
        block = self._block(index)
        for name in call.changed_inputs(block):
            if name not in may_change:
                raise Rejected(f"it changed its input `{name}`")
        if self._probed[index] != bytes(self._probe_reader(index)(self._child.memory.mapping)):
            raise Rejected("its outputs changed after the call had returned")
        return {slot.name: self._arrays.view(block, slot) for slot in call.outputs}

    def _run_one(self, index: int, limit: float) -> tuple[float, float]:
        """The seconds of a single call with the copy of its inputs, and of that copy alone."""
        call = self._calls[index]
        block = self._block(index)
        read_probes = self._probe_reader(index)
        block[: len(call.given)] = 0  # so that the copy pays for no page faults
        call.blank_outputs(block)
        started = time.perf_counter()
        call.write_inputs(block)
        copied = time.perf_counter()
        self._child.send(wire.GO)
        self._child.answer(limit)
        self._probed.append(bytes(read_probes(self._child.memory.mapping)))
        return time.perf_counter() - started, copied - started

    def _layout(self, *, with_probes: bool, **more: int) -> bytes:
        layouts = [
            {
                "start": start,
                "inputs": call.inputs,
                "outputs": call.outputs,
                "scalars": call.scalars,
                "probes": probes if with_probes else [],
            }
            for start, call, probes in zip(self._starts, self._calls, self._probes)
        ]
        return json.dumps({"size": len(self._shared), "calls": layouts, **more}).encode()

    def _keep_probed(self, answer: bytes) -> None:
        offset = 0
        for probes in self._probes:
            count = sum(map(len, probes))
            self._probed.append(answer[offset : offset + count])
            offset += count

    def _probe_reader(self, index: int) -> ProbeReader:
        return probe_reader(self._starts[index], self._calls[index].outputs, self._probes[index])

    def _fill(self) -> None:
        for index, call in enumerate(self._calls):
            call.write_to(self._block(index))

    def _block(self, index: int) -> Array:
        return self._shared[self._starts[index] : self._starts[index + 1]]


def probe_reader(start: int, outputs: Sequence[Slot], probes: Sequence[Sequence[int]]) -> ProbeReader:
    """A function that reads one call's probes from the shared memory."""
    places = [start + slot.start + offset for slot, offsets in zip(outputs, probes) for offset in offsets]
    return itemgetter(*places) if places else lambda _: ()


def _probes(slot: Slot, count: int) -> list[int]:
    """The offsets of an output's probes: both ends, and `count` at random."""
    offsets = range(slot.end - slot.start)
    return [offsets[0], offsets[-1], *_RANDOM.choices(offsets, k=count)] if offsets else []
