"""A causal transformer over condition, answer, condition, answer, ... Each function is one token."""

import jax
import jax.numpy as jnp
import numpy as np

from icon.problems import POINTS

WIDTH, HEADS, LAYERS = 32, 4, 3
HEAD = WIDTH // HEADS


def initial_weights(rng: np.random.Generator) -> dict:
    def matrix(rows: int, columns: int, gain: float = 1) -> np.ndarray:
        return rng.normal(0, gain / rows**0.5, (rows, columns)).astype(np.float32)

    layers = [
        {
            "qkv": matrix(WIDTH, 3 * WIDTH),
            "out": matrix(WIDTH, WIDTH, 0.3),
            "gate_up": matrix(WIDTH, 4 * WIDTH),
            "down": matrix(2 * WIDTH, WIDTH, 0.3),
        }
        for _ in range(LAYERS)
    ]
    return {"embed": matrix(POINTS, WIDTH), "layers": layers, "head": matrix(WIDTH, POINTS, 0.1)}


def _norm(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def predict(
    weights: dict, offsets: jax.Array, bias: jax.Array, conditions: jax.Array, answers: jax.Array
) -> jax.Array:
    """Each example's answer, from its condition and the examples before it. It knows no positions of its own."""
    batch, tokens = len(conditions), len(offsets)
    x = jnp.stack([conditions, answers], axis=2).reshape(batch, tokens, POINTS) @ weights["embed"] + offsets
    for layer, extra in zip(weights["layers"], bias):
        q, k, v = (_norm(x) @ layer["qkv"]).reshape(batch, tokens, 3, HEADS, HEAD).transpose(2, 0, 3, 1, 4)
        logits = jnp.where(np.tri(tokens, dtype=bool), q @ k.mT / HEAD**0.5 + extra, -jnp.inf)
        x += (jax.nn.softmax(logits) @ v).transpose(0, 2, 1, 3).reshape(x.shape) @ layer["out"]
        gate, up = jnp.split(_norm(x) @ layer["gate_up"], 2, axis=-1)
        x += (jax.nn.silu(gate) * up) @ layer["down"]
    return x[:, ::2] @ weights["head"]
