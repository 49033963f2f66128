"""The process that loads and calls the candidate. The judge trusts nothing that it reports."""

from __future__ import annotations

import json
import socket
import traceback
from collections.abc import Mapping, Sequence
from mmap import PAGESIZE
from typing import Any

from . import wire
from .arrays import Array, Arrays, Slot, open_arrays
from .call import probe_reader
from .candidate import Candidate, Function, results
from .cores import pinned
from .errors import Rejected


class Events:
    """Times a call with device events. The second is recorded after all streams have finished."""

    def __init__(self, arrays: Arrays) -> None:
        cuda = arrays.library.cuda
        self._synchronise = arrays.synchronise
        self._stream = cuda.current_stream()
        first = cuda.Event(enable_timing=True)
        self._last = cuda.Event(enable_timing=True)
        # Bound now, before any candidate can replace them.
        self._record_first = first.record
        self._record_last = self._last.record
        self._wait_for_last = self._last.synchronize
        self._milliseconds_to = first.elapsed_time

    def start(self) -> None:
        self._record_first(self._stream)

    def stop(self) -> float:
        self._synchronise()
        self._record_last(self._stream)
        self._wait_for_last()
        return float(self._milliseconds_to(self._last)) / 1e3


class Driver:
    """Does what the judge asks, one message at a time."""

    def __init__(self, arrays: Arrays, channel: wire.Channel, memory: wire.SharedMemory) -> None:
        self.arrays = arrays
        self.channel = channel
        self.memory = memory
        self.function: Function = lambda **_: None
        if arrays.on_gpu:
            self._events = Events(arrays)

    def serve(self) -> None:
        steps: dict[bytes, Function] = {
            wire.LOAD: self._load,
            wire.SET_UP: self._set_up,
            wire.PREPARE_BATCH: self._call_together,
            wire.PREPARE_SINGLES: self._call_singly,
            wire.PREPARE_GPU: self._call_on_gpu,
        }
        self.channel.send(wire.DONE)
        while True:
            kind, body = self._next()
            steps[kind](**json.loads(body))

    def _load(self, path: str, style: str) -> None:
        self._candidate = Candidate(self.arrays, path, style)
        self.channel.send(wire.DONE)

    def _set_up(
        self, size: int, weights: list[Any], scalars: dict[str, Any], options: dict[str, Any]
    ) -> None:
        views = self._views(self.memory.first(size), weights) if weights else {}
        copies = {name: self.arrays.clone(view) for name, view in views.items()}
        self.function = lambda **_: None  # frees the last workload's weights
        self.function = self._candidate.set_up(copies | scalars, options)
        self.arrays.synchronise()
        self.channel.send(wire.DONE)

    def _call_together(self, size: int, calls: list[dict[str, Any]]) -> None:
        self._prepare_on_cpu(size, calls)
        arrays = self.arrays
        function = self.function
        mapping = self.memory.mapping
        probed = bytearray()
        self.channel.send(wire.DONE)

        self._next()  # the judge's clock runs from here
        for arguments, buffers, read_probes in self._prepared:
            if (returned := function(**arguments)) is not None:
                self._copy(results(arrays, returned, buffers), buffers)
            # Parts of each result go with the answer, so no call can leave its work to a later one.
            probed.extend(read_probes(mapping))
        results(arrays, None, buffers)
        self.channel.send(wire.DONE, bytes(probed))

    def _call_singly(self, size: int, calls: list[dict[str, Any]], core: int) -> None:
        """Messages pass on the judge's core. The kernel is not pinned, since its threads would inherit that."""
        self._prepare_on_cpu(size, calls)
        for arguments, buffers, _ in self._prepared:
            with pinned(core):
                self.channel.send(wire.DONE)  # for the preparation, or for the call before
                self._next()
            if (returned := self.function(**arguments)) is not None:
                self._copy(results(self.arrays, returned, buffers), buffers)
        self.channel.send(wire.DONE)

    def _prepare_on_cpu(self, size: int, calls: list[dict[str, Any]]) -> None:
        """The views are kept until the next time, since freeing them could delay the judge's clock."""
        shared = self.memory.first(size)
        shared[::PAGESIZE] = 0  # or the timed calls would pay for the page faults
        self._prepared = []
        for call in calls:
            block = shared[call["start"] :]
            buffers = self._views(block, call["outputs"])
            arguments = self._views(block, call["inputs"]) | call["scalars"] | buffers
            outputs = [Slot(*slot) for slot in call["outputs"]]
            self._prepared.append((arguments, buffers, probe_reader(call["start"], outputs, call["probes"])))

    def _call_on_gpu(self, size: int, calls: list[dict[str, Any]]) -> None:
        [call] = calls
        arrays = self.arrays
        function = self.function
        shared = self.memory.first(size)
        # A new block each time, so that tensors kept from an earlier call don't show the next inputs.
        block = arrays.zeros(size)
        arrays.copy(block, shared)
        buffers = self._views(block, call["outputs"])
        arguments = self._views(block, call["inputs"]) | call["scalars"] | buffers
        written = self._views(block, call["outputs"])  # the candidate can point its own views elsewhere
        probes = [arrays.indices(offsets) for offsets in call["probes"]]
        arrays.flush_cache()
        arrays.synchronise()
        self.channel.send(wire.DONE)

        self._next(spin=True)  # the judge's clock runs from here
        self._events.start()
        found = results(arrays, function(**arguments), buffers)
        values = {name: written[name] if v is buffers[name] else self._dense(v) for name, v in found.items()}
        seconds = self._events.stop()
        # Parts of the result go with the answer, so it can't be given before the work is done.
        flat = (value.reshape(-1).view(block.dtype) for value in values.values())
        probed = arrays.library.cat([data[probe] for data, probe in zip(flat, probes)])
        self.channel.send(wire.DONE, wire.SECONDS.pack(seconds) + arrays.to_bytes(probed))

        self._next()
        arrays.synchronise()
        self._copy(values, written)
        arrays.copy(shared, block)
        self.channel.send(wire.DONE)

    def _dense(self, tensor: Array) -> Array:
        """Make a view, such as a transposed one, contiguous. Returning it must not save the candidate that work."""
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            self.arrays.synchronise()  # it may come from another stream
            return tensor.detach().resolve_conj().resolve_neg().contiguous()
        return tensor.detach()

    def _copy(self, values: Mapping[str, Array], buffers: Mapping[str, Array]) -> None:
        for name, buffer in buffers.items():
            if values[name] is not buffer:
                self.arrays.copy(buffer, values[name])

    def _views(self, block: Array, slots: list[Any]) -> dict[str, Array]:
        return {slot[0]: self.arrays.view(block, Slot(*slot)) for slot in slots}

    def _next(self, spin: bool = False) -> tuple[bytes, bytes]:
        while not (message := self.channel.receive(3600, spin)):
            pass
        return message


def main(argv: Sequence[str]) -> int:
    _, library, device, end, descriptor = argv
    channel = wire.Channel(socket.socket(fileno=int(end)))
    try:
        arrays = open_arrays(library, device)
        Driver(arrays, channel, wire.SharedMemory(arrays, int(descriptor))).serve()
    except Rejected as error:
        channel.send(wire.FAILED, str(error).encode(errors="replace"))
    except BaseException as error:
        traceback.print_exc()
        channel.send(wire.FAILED, f"it raised {type(error).__name__}: {error}".encode(errors="replace"))
    return 1
