"""Examples have no order, so no token gets an index. A bias ties each answer to its own condition."""

import jax
import jax.numpy as jnp
import numpy as np
from icon.network import HEADS, LAYERS, WIDTH
from icon.training import TRAINED_ON

SPEED = 4  # a logit has far to go in few updates


def init(key: jax.Array) -> dict:
    # By layer and head, then by the same example or another, the query's kind and the key's kind.
    relation = np.zeros((LAYERS, HEADS, 2, 2, 2), np.float32)
    relation[0, :, 1, 1, 0] = 2
    relation[1:, :, :, :, 0] = -1
    return {"kind": 0.5 * jax.random.normal(key, (2, WIDTH)), "relation": relation}


def encode(
    parameters: dict, example: np.ndarray, kind: np.ndarray, key: jax.Array, training: bool
) -> tuple[jax.Array, jax.Array]:
    same = example[:, None] == example
    bias = SPEED * parameters["relation"][:, :, same.astype(int), kind[:, None], kind]
    # However many examples there are, together they get no more attention than in training.
    crowd = np.log(np.maximum(example / TRAINED_ON, 1))[:, None]
    return parameters["kind"][kind], bias - jnp.where(same, 0, crowd)
