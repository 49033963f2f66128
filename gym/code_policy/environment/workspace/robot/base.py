"""The frozen base policy: a small network, briefly trained to imitate a scripted controller."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from robot.tasks import TASKS
from robot.world import World


@cache
def layers() -> list[np.ndarray]:
    """Each has its bias as its last row."""
    return [np.array(layer) for layer in json.loads(Path(__file__).with_name("base.json").read_text())]


def features(world: World) -> np.ndarray:
    """What it sees is noisy too, but unlike the detector it is well calibrated."""
    apart = np.concatenate([world.thing - world.hand, world.goal - world.thing]) + world.rng.normal(
        0, 0.002, 6
    )
    own = [world.hand[2] * 15, world.gap * 30 - 1]
    return np.concatenate([apart * 8, np.tanh(apart * 60), own, [world.task == task for task in TASKS]])


def base_action(world: World) -> np.ndarray:
    x = features(world)
    for layer in layers():
        x = np.tanh(x @ layer[:-1] + layer[-1])
    return x
