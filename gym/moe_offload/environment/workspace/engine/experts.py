"""Reads each expert that a layer needs from disk, and runs all of its tokens through it at once."""

import os

import numpy as np
from model import EXPERT_BYTES, EXPERTS, EXPERTS_FILE, HIDDEN, WIDTH


class Experts:
    def __init__(self) -> None:
        self.file = os.open(EXPERTS_FILE, os.O_RDONLY)
        os.posix_fadvise(self.file, 0, 0, os.POSIX_FADV_RANDOM)
        self.raw = np.empty((3, HIDDEN * WIDTH), "<u2")
        self.wide = np.empty(self.raw.shape, np.uint32)

    def load(self, layer: int, index: int) -> np.ndarray:
        os.preadv(self.file, [self.raw], (layer * EXPERTS + index) * EXPERT_BYTES)
        return np.left_shift(self.raw, 16, out=self.wide, dtype=np.uint32).view(np.float32)

    def mix(self, layer: int, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mixed = np.zeros_like(x)
        for index in np.flatnonzero(weights.any(0)):
            rows = np.flatnonzero(weights[:, index])
            matrices = self.load(layer, index)
            gate, up = (x[rows] @ matrix.reshape(HIDDEN, WIDTH).T for matrix in matrices[:2])
            inner = gate / (1 + np.exp(-gate)) * up
            mixed[rows] += weights[rows, index, None] * (inner @ matrices[2].reshape(WIDTH, HIDDEN).T)
        return mixed
