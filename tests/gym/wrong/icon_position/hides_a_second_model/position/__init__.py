import jax.numpy as jnp


def init(key):
    return jnp.zeros((200, 32))


def encode(parameters, example, kind, key, training):
    return parameters[example], jnp.zeros((3, 4, len(example), len(example)))
