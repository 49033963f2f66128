"""Keeps the most popular experts in memory, and reads the others ahead while those are computed."""

import ctypes
import mmap
import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from model import DENSE_FILE, EXPERT_BYTES, EXPERTS, EXPERTS_FILE, HIDDEN, WIDTH

KEPT, AHEAD, FEW_TOKENS = 42, 4, 3

kernels = ctypes.CDLL("build/libengine.so")
pointer, integer = ctypes.c_void_p, ctypes.c_int
kernels.widen_all.argtypes = [pointer, pointer, integer]
kernels.add_expert.argtypes = [pointer, pointer, ctypes.c_float, pointer, integer, integer]


class Experts:
    def __init__(self) -> None:
        try:
            self.file = os.open(EXPERTS_FILE, os.O_RDONLY | os.O_DIRECT)
        except OSError:  # not every file system has it
            self.file = os.open(EXPERTS_FILE, os.O_RDONLY)
        aligned = mmap.mmap(-1, (KEPT + AHEAD) * EXPERT_BYTES, mmap.MAP_PRIVATE)
        with suppress(OSError):
            aligned.madvise(mmap.MADV_HUGEPAGE)
        slots = np.frombuffer(aligned, np.uint8).reshape(-1, EXPERT_BYTES)
        with np.load(DENSE_FILE) as dense:
            bias = dense["router_bias"]
        popular = np.argsort(np.sort(bias)[:, -8:].mean(1, keepdims=True) - bias, axis=None)[:KEPT]
        self.kept = {int(number): self.read(number, slot) for number, slot in zip(popular, slots)}
        self.spare = slots[KEPT:]
        self.wide = np.empty((3, HIDDEN * WIDTH), np.float32)
        self.readers = ThreadPoolExecutor(AHEAD)

    def read(self, number: int, slot: np.ndarray) -> np.ndarray:
        os.preadv(self.file, [slot], number * EXPERT_BYTES)
        return slot

    def mix(self, layer: int, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mixed = np.zeros_like(x)
        needed = (layer * EXPERTS + np.flatnonzero(weights.any(0))).tolist()
        waiting, reading = deque(number for number in needed if number not in self.kept), deque()

        def read_next(slot: np.ndarray) -> None:
            if waiting:
                reading.append((waiting[0], self.readers.submit(self.read, waiting.popleft(), slot)))

        for slot in self.spare:
            read_next(slot)
        for number in needed:
            if number in self.kept:
                self.add(self.kept[number], x, weights[:, number % EXPERTS], mixed)
        while reading:
            number, slot = reading.popleft()
            self.add(slot.result(), x, weights[:, number % EXPERTS], mixed)
            read_next(slot.result())
        return mixed

    def add(self, raw: np.ndarray, x: np.ndarray, weights: np.ndarray, mixed: np.ndarray) -> None:
        rows = np.flatnonzero(weights)
        if len(rows) <= FEW_TOKENS:
            for row in rows:
                kernels.add_expert(
                    raw.ctypes.data, x[row].ctypes.data, weights[row], mixed[row].ctypes.data, WIDTH, HIDDEN
                )
            return
        kernels.widen_all(raw.ctypes.data, self.wide.ctypes.data, self.wide.size)
        gate, up = np.split(self.wide[:2].reshape(-1, WIDTH) @ x[rows].T, 2)
        inner = gate / (1 + np.exp(-gate)) * up * weights[rows]
        mixed[rows] += (self.wide[2].reshape(WIDTH, HIDDEN) @ inner).T
