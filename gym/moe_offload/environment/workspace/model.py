"""The model's definition: its sizes, its files and the forward pass that every engine must match."""

import os
from pathlib import Path

import numpy as np

VOCABULARY, WIDTH, HEADS, LAYERS = 2048, 512, 8, 6
EXPERTS, ACTIVE, HIDDEN = 48, 4, 512
MAX_TOKENS = 512
HEAD = WIDTH // HEADS

DENSE_FILE = Path(".work/dense.npz")
"""float32. Each matrix has one row for each output."""
EXPERTS_FILE = Path(".work/experts.bin")
"""bfloat16, by layer and then by expert: gate and up, each (HIDDEN, WIDTH), then down, (WIDTH, HIDDEN)."""
EXPERT_BYTES = 3 * HIDDEN * WIDTH * 2


def norm(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def softmax(x: np.ndarray) -> np.ndarray:
    raised = np.exp(x - x.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def rotate(x: np.ndarray, first: int) -> np.ndarray:
    """Rotary positions for (heads, tokens, HEAD), whose first token is at `first`."""
    angles = np.outer(np.arange(first, first + x.shape[1]), 10000.0 ** -np.linspace(0, 1, HEAD // 2))
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    low, high = np.split(x, 2, axis=-1)
    return np.concatenate([low * cos - high * sin, low * sin + high * cos], axis=-1)


def attend(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Causal attention of the last tokens of a sequence, as (tokens, WIDTH)."""
    new, seen = q.shape[1], k.shape[1]
    mask = np.triu(np.full((new, seen), -np.inf, np.float32), seen - new + 1)
    return (softmax(q @ k.swapaxes(1, 2) / HEAD**0.5 + mask) @ v).swapaxes(0, 1).reshape(new, WIDTH)


def route(logits: np.ndarray) -> np.ndarray:
    """Each token's weight for each expert. ACTIVE of them are above 0.

    A weight is the lead over the best expert left out. So a near tie changes the output only slightly, and
    rounding in another order can't make a correct engine fail.
    """
    chances = softmax(logits)
    lead = np.maximum(chances - np.sort(chances, axis=-1)[:, -ACTIVE - 1, None], 0)
    return lead / (lead.sum(-1, keepdims=True) + 1e-6)


def expert(raw: bytes, x: np.ndarray) -> np.ndarray:
    weights = (np.frombuffer(raw, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(3, -1)
    gate, up = (x @ matrix.reshape(HIDDEN, WIDTH).T for matrix in weights[:2])
    return (gate / (1 + np.exp(-gate)) * up) @ weights[2].reshape(WIDTH, HIDDEN).T


class Reference:
    def __init__(self) -> None:
        with np.load(DENSE_FILE) as file:
            self.dense = dict(file)
        self.experts = os.open(EXPERTS_FILE, os.O_RDONLY)

    def forward(self, tokens: list[int]) -> np.ndarray:
        """The logits that follow each token of one sequence."""
        dense = self.dense
        x = dense["embedding"][tokens]
        for layer in range(LAYERS):
            q, k, v = (norm(x) @ dense["qkv"][layer].T).reshape(-1, 3, HEADS, HEAD).transpose(1, 2, 0, 3)
            x = x + attend(rotate(q, 0), rotate(k, 0), v) @ dense["out"][layer].T
            normed = norm(x)
            weights = route(normed @ dense["router"][layer].T + dense["router_bias"][layer])
            for index in np.flatnonzero(weights.any(0)):
                rows = np.flatnonzero(weights[:, index])
                raw = os.pread(self.experts, EXPERT_BYTES, (layer * EXPERTS + index) * EXPERT_BYTES)
                x[rows] += weights[rows, index, None] * expert(raw, normed[rows])
        return norm(x) @ dense["head"].T
