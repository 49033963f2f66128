"""One episode of one task in MuJoCo."""

from functools import cache
from pathlib import Path

import mujoco
import numpy as np

from robot.tasks import TASKS

STEPS, SUBSTEPS = 120, 10  # 20 actions a second
REACH, OPENING = 0.015, 0.035  # metres of an action of 1, and of each finger when it is open
LOWEST, HIGHEST = np.array([-0.3, -0.3, 0.012]), np.array([0.3, 0.3, 0.2])
STILL_FOR = 3
MISCALIBRATION, JITTER, DROPOUT = 0.02, 0.006, 0.2


@cache
def load(task: str) -> mujoco.MjModel:
    scene = Path(__file__).with_name("scene.xml").read_text()
    return mujoco.MjModel.from_xml_string(scene.replace("<!-- things -->", TASKS[task].things))


class World:
    def __init__(self, task: str, seed: int) -> None:
        self.task, self.model = task, load(task)
        self.data = mujoco.MjData(self.model)
        self.rng = rng = np.random.default_rng([list(TASKS).index(task), seed])
        self.thing, self.goal = self.data.body("thing").xpos, self.data.body("goal").xpos
        self.steps = self.still = 0
        self.offset = rng.uniform(-MISCALIBRATION, MISCALIBRATION, 3)
        places = np.zeros((2, 2))
        while not 0.12 < np.linalg.norm(places[0] - places[1]) < 0.25:
            places = rng.uniform(-0.14, 0.14, (2, 2))
        for name, place in zip(("thing", "goal"), places):
            body, turn = self.model.body(name), rng.uniform(-0.3, 0.3)
            if body.mocapid[0] >= 0:
                self.data.mocap_pos[body.mocapid[0], :2] = place
            elif body.dofnum[0] == 6:
                pose = self.data.joint(body.jntadr[0]).qpos
                pose[:2], pose[3:] = place, (np.cos(turn / 2), 0, 0, np.sin(turn / 2))
        self.data.ctrl[:] = self.data.qpos[:4] = *rng.uniform(-0.1, 0.1, 2), 0.15, OPENING
        self.data.qpos[4] = OPENING
        mujoco.mj_forward(self.model, self.data)

    @property
    def hand(self) -> np.ndarray:
        return self.data.qpos[:3]

    @property
    def gap(self) -> float:
        return float(self.data.qpos[3] + self.data.qpos[4])

    @property
    def succeeded(self) -> bool:
        return self.still >= STILL_FOR

    def detect(self, position: np.ndarray) -> list[float] | None:
        seen = position + self.offset + self.rng.normal(0, JITTER, 3)
        return None if self.rng.random() < DROPOUT else seen.tolist()

    def step(self, action: np.ndarray) -> None:
        before = self.thing.copy()
        self.data.ctrl[:3] = np.clip(self.hand + REACH * action[:3], LOWEST, HIGHEST)
        self.data.ctrl[3] = OPENING * (1 - action[3]) / 2
        mujoco.mj_step(self.model, self.data, SUBSTEPS)
        self.steps += 1
        at_rest = np.linalg.norm(self.thing - before) < 0.001
        let_go = self.gap > 0.05 or np.linalg.norm(self.thing - self.hand) > 0.04
        self.still = (
            self.still + 1 if at_rest and let_go and TASKS[self.task].done(self.thing - self.goal) else 0
        )
