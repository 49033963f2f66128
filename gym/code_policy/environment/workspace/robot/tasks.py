"""The five tasks. Each has a body named `thing`, to move, and one named `goal`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

CUBE = 0.018  # half of its side


@dataclass(frozen=True)
class Task:
    things: str
    done: Callable[[np.ndarray], bool]
    """Given the thing's position less the goal's."""


def loose(geom: str, height: float) -> str:
    return f'<body name="thing" pos="0 0 {height}"><freejoint/><geom {geom}/></body>'


def walls(inside: float, height: float) -> str:
    middle, length, half = inside + 0.004, inside + 0.008, height / 2
    sides = (
        f'<geom pos="{side} 0 {half}" size="0.004 {length} {half}"/>'
        f'<geom pos="0 {side} {half}" size="{length} 0.004 {half}"/>'
        for side in (middle, -middle)
    )
    return f'<body name="goal" mocap="true">{"".join(sides)}</body>'


def near(sideways: float, height: float) -> Callable[[np.ndarray], bool]:
    return lambda apart: np.hypot(*apart[:2]) < sideways and abs(apart[2] - height) < 0.004


A_CUBE = f'size="{CUBE} {CUBE} {CUBE}" mass="0.08"'
TASKS = {
    "bin": Task(loose(A_CUBE, CUBE) + walls(0.04, 0.04), near(0.035, CUBE)),
    "stack": Task(
        loose(A_CUBE, CUBE) + f'<body name="goal" pos="0 0 {CUBE}"><freejoint/><geom {A_CUBE}/></body>',
        near(0.005, 2 * CUBE),
    ),
    "insert": Task(
        loose('type="cylinder" size="0.012 0.03" mass="0.06"', 0.03) + walls(0.014, 0.025), near(0.01, 0.03)
    ),
    "push": Task(  # the puck is too wide to grasp
        loose('type="cylinder" size="0.04 0.012" mass="0.2"', 0.012) + '<body name="goal" mocap="true"/>',
        near(0.012, 0.012),
    ),
    "drawer": Task(  # the thing is its handle, and the goal is where that is when the drawer is open
        """<body name="goal" mocap="true">
          <geom pos="0.2 0 0.075" size="0.06 0.07 0.004"/>
          <body name="thing" pos="0.11 0 0.04">
            <joint axis="-1 0 0" range="0 0.12" frictionloss="3" damping="8"/>
            <geom size="0.012 0.008 0.012" mass="0.05"/>
            <geom pos="0.088 0 -0.005" size="0.06 0.06 0.028" mass="0.4"/>
          </body>
        </body>""",
        lambda apart: apart[0] < 0.005,
    ),
}
