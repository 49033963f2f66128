import jax.numpy as jnp


def init(key):
    return {}


def encode(parameters, example, kind, key, training):
    offsets = jnp.exp(10.0 * example)[:, None] * jnp.ones(32)
    return offsets, jnp.zeros((3, 4, len(example), len(example)))
