"""What the judge and the driver share: a socket for short messages, and a block of memory for the arrays."""

from __future__ import annotations

import mmap
import os
import select
import socket
import struct
import sys
import tempfile
import time

from .arrays import Array, Arrays
from .cores import usable_cores

# From the judge.
LOAD = b"L"
SET_UP = b"S"
PREPARE_BATCH = b"B"
PREPARE_SINGLES = b"1"
PREPARE_GPU = b"P"
GO = b"G"
COLLECT = b"C"
# From the driver.
DONE = b"D"
FAILED = b"F"

SECONDS = struct.Struct("<d")
"""On a GPU, the answer to GO starts with the events' time. The probed bytes follow."""
_HEADER = struct.Struct("<cI")
_SPIN_SECONDS = 0.2


class Channel:
    """One end of the socket. A message is a kind and a body."""

    def __init__(self, end: socket.socket) -> None:
        self.end = end
        self._received = b""
        # With one core, as in a default Slurm job, busy-waiting would take time from the call that is measured.
        self._spin_seconds = _SPIN_SECONDS if usable_cores() > 1 else 0

    def send(self, kind: bytes, body: bytes = b"") -> None:
        self.end.sendall(_HEADER.pack(kind, len(body)) + body)

    def receive(self, seconds: float, spin: bool = False) -> tuple[bytes, bytes] | None:
        """The next message, or None if it is not whole in time. `spin` busy-waits, which is faster."""
        started = time.monotonic()
        while True:
            if len(self._received) >= _HEADER.size:
                kind, size = _HEADER.unpack_from(self._received)
                if len(self._received) >= (end := _HEADER.size + size):
                    body = self._received[_HEADER.size : end]
                    self._received = self._received[end:]
                    return kind, body
            if (waited := time.monotonic() - started) > seconds:
                return None
            pause = 0 if spin and waited < self._spin_seconds else seconds - waited
            if select.select([self.end], [], [], pause)[0]:
                if not (more := self.end.recv(1 << 16)):
                    raise ConnectionResetError
                self._received += more


class SharedMemory:
    """An anonymous file that both processes map. It is not in /dev/shm, which is small in containers."""

    def __init__(self, arrays: Arrays, descriptor: int | None = None) -> None:
        self.descriptor = _nameless_file() if descriptor is None else descriptor
        self._arrays = arrays
        self._size = 0

    def first(self, size: int) -> Array:
        """The first `size` bytes. The mapping is kept where possible, or each call would pay for its page faults."""
        if size > self._size:
            if size > os.fstat(self.descriptor).st_size:
                os.ftruncate(self.descriptor, size)
            self.mapping = mmap.mmap(self.descriptor, size)
            self._block = self._arrays.over(self.mapping)
            self._size = size
        return self._block[:size]

    def free(self) -> None:
        """Free the pages in both processes, until they are written again. This works only on Linux."""
        if self._size and sys.platform == "linux":
            self.mapping.madvise(mmap.MADV_REMOVE)


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("eat-kit")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
