"""numpy and torch behind one interface. Arrays cross between the processes as bytes, never as objects."""

from __future__ import annotations

import ctypes
import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from mmap import mmap
from pathlib import Path
from typing import Any, NamedTuple

from .errors import BadProblem, Unmeasured

Array = Any
MIB = 1 << 20


class Slot(NamedTuple):
    """Where an array lies in a block of bytes."""

    name: str
    dtype: str
    shape: Sequence[int]
    start: int
    end: int

    @property
    def exact(self) -> bool:
        return "float" not in self.dtype and "complex" not in self.dtype


class Arrays(ABC):
    """What the kit needs of an array library, on one device."""

    library: Any
    plain: type
    device = "cpu"
    """Either "cpu" or "cuda". torch calls ROCm "cuda" too."""
    hardware = "the CPU"

    def __init__(self) -> None:
        self._flush_buffer: Array = None
        self._types: dict[str, tuple[str, int]] = {}

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @abstractmethod
    def generator(self, seed: int) -> Any: ...

    @abstractmethod
    def seed_globally(self, seed: int) -> None:
        """Seed the library's global generator, which a problem may draw from after giving it a fixed seed."""

    @abstractmethod
    def is_array(self, value: object) -> bool: ...

    @abstractmethod
    def zeros(self, size: int) -> Array:
        """An array of `size` zero bytes on the device."""

    @abstractmethod
    def indices(self, values: Sequence[int]) -> Array: ...

    @abstractmethod
    def to_bytes(self, array: Array) -> bytes: ...

    @abstractmethod
    def widened(self, array: Array) -> Array:
        """The array in double precision, so that a sum of squares neither overflows nor loses small errors."""

    def on_device(self, array: Array) -> Array:
        return array

    def clone(self, array: Array) -> Array:
        return array.copy()

    def synchronise(self) -> None:  # noqa: B027
        """Wait for every stream of the device."""

    def release(self) -> None:  # noqa: B027
        """Give unused device memory back, for the other process."""

    def use_full_precision(self) -> None:  # noqa: B027
        """Keep float32 from being computed in a shorter type."""

    def differences(self, found: Array, wanted: Array) -> int:
        pairs = zip(self.parts(found), self.parts(wanted))
        return sum(int(self.library.count_nonzero(self.on_device(a) != self.on_device(b))) for a, b in pairs)

    def parts(self, array: Array) -> Iterator[Array]:
        """Views that cover the array, each so small that copies of it cost little memory."""
        limit = 4 * MIB if self.on_gpu else MIB // 8
        if not array.shape:
            yield array.reshape(1)
        elif math.prod(array.shape) <= limit:
            yield array
        elif rows := limit // math.prod(array.shape[1:]):
            yield from (array[start : start + rows] for start in range(0, len(array), rows))
        else:
            for row in array:
                yield from self.parts(row)

    def copy(self, target: Array, source: Array) -> None:
        target[...] = source

    def dtype_of(self, array: Array) -> str:
        return str(array.dtype).rpartition(".")[2]

    def slot(self, name: str, dtype: str, shape: Sequence[int], start: int) -> Slot:
        if dtype not in self._types:
            try:
                sample = self.zeros(16).view(self._dtype(dtype))
            except (AttributeError, TypeError, ValueError, RuntimeError):
                raise BadProblem(
                    f"`{name}`: {dtype!r} is not a number type of {self.library.__name__}."
                ) from None
            # Keep the library's own name for the type: floats are recognised by it, and "half" would not be.
            self._types[dtype] = (self.dtype_of(sample), sample.itemsize)
        own_name, item_size = self._types[dtype]
        return Slot(name, own_name, tuple(shape), start, start + item_size * math.prod(shape))

    def over(self, memory: mmap) -> Array:
        return self.library.frombuffer(memory, dtype=self.library.uint8)

    def view(self, block: Array, slot: Slot) -> Array:
        return block[slot.start : slot.end].view(self._dtype(slot.dtype)).reshape(tuple(slot.shape))

    def words(self, block: Array) -> Array:
        """Bytes as 64-bit words, which are faster to compare."""
        return block.view(self.library.int64)

    def is_float(self, value: object) -> bool:
        return self.is_array(value) and "float" in self.dtype_of(value)

    def flush_cache(self) -> None:
        if self._flush_buffer is None:
            self._flush_buffer = self.zeros(2 * self.cache_size)
        # Read and write each line: a plain fill may use stores that go past the cache.
        lines = self._flush_buffer[::64]
        lines += 1

    def drop_flush_buffer(self) -> None:
        """Free the memory that flushing takes, until the next time."""
        self._flush_buffer = None

    def _dtype(self, name: str) -> Any:
        return getattr(self.library, name)

    @cached_property
    def cache_size(self) -> int:
        """The size of the device's last-level cache, in bytes."""
        return self._cache_size()

    def _cache_size(self) -> int:
        sizes = []
        for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
            with suppress(OSError, ValueError):
                sizes.append(int(path.read_text().strip().removesuffix("K")) << 10)
        return min(max(sizes, default=64 * MIB), 512 * MIB)


class Numpy(Arrays):
    """numpy, on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.library = importlib.import_module("numpy")
        self.plain = self.library.ndarray

    def generator(self, seed: int) -> Any:
        return self.library.random.default_rng(seed)

    def seed_globally(self, seed: int) -> None:
        self.library.random.seed(divmod(seed, 1 << 32))

    def is_array(self, value: object) -> bool:
        return isinstance(value, (self.plain, self.library.generic))

    def zeros(self, size: int) -> Array:
        return self.library.zeros(size, "uint8")

    def indices(self, values: Sequence[int]) -> Array:
        return self.library.array(values, "int64")

    def to_bytes(self, array: Array) -> bytes:
        return bytes(array.tobytes())

    def widened(self, array: Array) -> Array:
        return array.astype("complex128" if array.dtype.kind == "c" else "float64")

    def _dtype(self, name: str) -> Any:
        dtype = self.library.dtype(name)
        if dtype.kind not in "biufc":
            raise TypeError(name)
        return dtype


class Torch(Arrays):
    """torch, on the CPU, CUDA or ROCm."""

    def __init__(self, device: str) -> None:
        super().__init__()
        torch = self.library = importlib.import_module("torch")
        self.plain = torch.Tensor
        # Bound now, before any candidate can replace it.
        self._synchronise = torch.cuda.synchronize
        if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
            return
        if not (torch.version.cuda or torch.version.hip):
            raise BadProblem(
                f"A GPU is asked for, but torch {torch.__version__} is a build for CPUs. "
                "Install one for CUDA or ROCm, or run without GPUs."
            )
        platform = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        if not torch.cuda.is_available():
            raise Unmeasured(
                f"torch, built for {platform}, sees no GPU. Check the driver and the build's vendor."
            )
        self.device = "cuda"
        self.hardware = f"{torch.cuda.get_device_name()} ({platform})"

    def generator(self, seed: int) -> Any:
        return self.library.Generator(device=self.device).manual_seed(seed)

    def seed_globally(self, seed: int) -> None:
        self.library.manual_seed(seed)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.plain)

    def zeros(self, size: int) -> Array:
        return self.library.zeros(size, dtype=self.library.uint8, device=self.device)

    def indices(self, values: Sequence[int]) -> Array:
        return self.library.tensor(values, dtype=self.library.int64, device=self.device)

    def to_bytes(self, array: Array) -> bytes:
        on_host = array.cpu().contiguous()
        return ctypes.string_at(on_host.data_ptr(), on_host.nbytes)

    def widened(self, array: Array) -> Array:
        return array.detach().to(
            self.device, self.library.cdouble if array.is_complex() else self.library.double
        )

    def copy(self, target: Array, source: Array) -> None:
        target.copy_(source.detach())

    def synchronise(self) -> None:
        if self.on_gpu:
            self._synchronise()

    def release(self) -> None:
        if self.on_gpu:
            self._synchronise()
            self.library.cuda.empty_cache()

    def use_full_precision(self) -> None:
        self.library.set_float32_matmul_precision("highest")
        self.library.backends.cudnn.allow_tf32 = False

    def on_device(self, array: Array) -> Array:
        return array.to(self.device)

    def clone(self, array: Array) -> Array:
        return array.detach().to(self.device, copy=True)

    def _cache_size(self) -> int:
        if not self.on_gpu:
            return super()._cache_size()
        # AMD's last level, of up to 256 MiB, lies behind the L2 that the driver reports.
        return max(getattr(self.library.cuda.get_device_properties(0), "L2_cache_size", 0), 256 * MIB)


def open_arrays(library: str, device: str) -> Arrays:
    """`device` is "cpu", "cuda", or "auto" for a GPU if there is one."""
    if library == "torch":
        return Torch(device)
    if device == "cuda":
        raise BadProblem('A GPU is asked for, but numpy has none. Set ARRAYS = "torch" in the problem.')
    return Numpy()
