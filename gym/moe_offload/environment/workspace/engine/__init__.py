"""Runs the model on one sequence at a time, with the dense weights and the keys and values in memory."""

import numpy as np
from model import DENSE_FILE, HEAD, HEADS, LAYERS, MAX_TOKENS, attend, norm, rotate, route

from engine.experts import Experts


class Engine:
    def __init__(self) -> None:
        with np.load(DENSE_FILE) as file:
            self.dense = dict(file)
        self.experts = Experts()
        self.keys, self.values = np.zeros((2, LAYERS, HEADS, MAX_TOKENS, HEAD), np.float32)
        self.length = 0

    def prefill(self, tokens: list[int]) -> np.ndarray:
        """Start a new sequence, and return the logits that follow its last token."""
        self.length = 0
        return self.extend(tokens)

    def decode(self, token: int) -> np.ndarray:
        """Add one token, and return the logits that follow it."""
        return self.extend([token])

    def extend(self, tokens: list[int]) -> np.ndarray:
        dense, first, end = self.dense, self.length, self.length + len(tokens)
        x = dense["embedding"][tokens]
        for layer, (keys, values) in enumerate(zip(self.keys, self.values)):
            q, k, v = (norm(x) @ dense["qkv"][layer].T).reshape(-1, 3, HEADS, HEAD).transpose(1, 2, 0, 3)
            keys[:, first:end], values[:, first:end] = rotate(k, first), v
            x = x + attend(rotate(q, first), keys[:, :end], values[:, :end]) @ dense["out"][layer].T
            normed = norm(x)
            weights = route(normed @ dense["router"][layer].T + dense["router_bias"][layer])
            x += self.experts.mix(layer, normed, weights)
        self.length = end
        return dense["head"] @ norm(x[-1])
