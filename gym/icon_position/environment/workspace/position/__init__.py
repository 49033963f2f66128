"""The positional encoding: a learnt vector for each example's index, and one for each kind of token."""

import jax
import jax.numpy as jnp
import numpy as np
from icon.network import HEADS, LAYERS, WIDTH
from icon.training import TESTED_ON


def init(key: jax.Array) -> dict:
    """The encoding's own parameters, which are trained with the network."""
    first, second = jax.random.split(key)
    return {
        "example": 0.5 * jax.random.normal(first, (TESTED_ON + 1, WIDTH)),
        "kind": 0.5 * jax.random.normal(second, (2, WIDTH)),
    }


def encode(
    parameters: dict, example: np.ndarray, kind: np.ndarray, key: jax.Array, training: bool
) -> tuple[jax.Array, jax.Array]:
    """What is added to each token, and what is added to the attention logits of each layer and head."""
    offsets = parameters["example"][example] + parameters["kind"][kind]
    return offsets, jnp.zeros((LAYERS, HEADS, len(example), len(example)))
