"""Trains the network and the encoding together on short prompts, and measures them on long ones."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries.optimizers import adam, clip_grads

from icon.network import initial_weights, predict
from icon.problems import draw

# The most examples that come before a question.
TRAINED_ON, TESTED_ON = 4, 12
UPDATES, BATCH, RATE, TEST_PROBLEMS = 2000, 32, 0.006, 2000

Encoding = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]
"""From the encoding's parameters, as one vector, and a random key to the offsets and the bias."""


def train(parameters: np.ndarray, encode: Encoding, seed: int) -> tuple[dict, jax.Array]:
    rng = np.random.default_rng([seed, 0])
    start, update, current = adam(lambda n: RATE * jnp.minimum((n + 1) / 100, 1 - n / UPDATES), b2=0.99)

    def loss(
        both: tuple, key: jax.Array, conditions: jax.Array, noisy: jax.Array, true: jax.Array
    ) -> jax.Array:
        weights, parameters = both
        return ((predict(weights, *encode(parameters, key), conditions, noisy) - true)[:, 1:] ** 2).mean()

    @jax.jit
    def learn(n: int, state: object, *batch: jax.Array) -> object:
        key = jax.random.fold_in(jax.random.PRNGKey(seed), n)
        return update(n, clip_grads(jax.grad(loss)(current(state), key, *batch), 1.0), state)

    state = start((initial_weights(rng), parameters))
    for n in range(UPDATES):
        state = learn(n, state, *draw(rng, BATCH, TRAINED_ON + 1))
    return current(state)


def errors(weights: dict, parameters: jax.Array, encode: Encoding, seed: int) -> np.ndarray:
    """The relative L2 error after 0, 1, ... TESTED_ON examples."""
    conditions, noisy, true = draw(np.random.default_rng([seed, 1]), TEST_PROBLEMS, TESTED_ON + 1)
    predicted = jax.jit(predict)(weights, *encode(parameters, jax.random.PRNGKey(seed)), conditions, noisy)
    return np.sqrt(((np.asarray(predicted, float) - true) ** 2).mean((0, 2)) / (true**2).mean((0, 2)))
