"""Prints robot/base.json. It needs MuJoCo and JAX, and the workspace and files/policy on PYTHONPATH."""

import json

import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries.optimizers import adam
from robot.base import features
from robot.tasks import TASKS
from robot.world import STEPS, World

from skills import control

DEMONSTRATIONS, UPDATES, HIDDEN = 12, 1200, 24
rng = np.random.default_rng(0)

seen, done = [], []
for task in TASKS:
    for seed in range(10_000, 10_000 + DEMONSTRATIONS):
        world = World(task, seed)
        while world.steps < STEPS and not world.succeeded:
            seen.append(features(world))
            done.append(control(task, world.hand, world.gap, world.thing, world.goal))
            world.step(np.clip(done[-1] + rng.normal(0, 0.15, 4), -1, 1))
inputs, actions = np.array(seen), np.array(done)


def loss(layers: list[jax.Array], x: jax.Array, wanted: jax.Array) -> jax.Array:
    for layer in layers:
        x = jnp.tanh(x @ layer[:-1] + layer[-1])
    return ((x - wanted) ** 2).mean()


start, update, layers_of = adam(lambda step: 0.01 * (1 - step / UPDATES))
sizes = [inputs.shape[1], HIDDEN, HIDDEN, 4]
state = start([rng.normal(0, a**-0.5, (a + 1, b)) for a, b in zip(sizes, sizes[1:])])
learn = jax.jit(lambda step, state, *batch: update(step, jax.grad(loss)(layers_of(state), *batch), state))
for step in range(UPDATES):
    rows = rng.integers(len(inputs), size=128)
    state = learn(step, state, inputs[rows], actions[rows])
print(json.dumps([np.array(layer, float).round(3).tolist() for layer in layers_of(state)]))
