"""Scripted skills on filtered detections. The base policy's aim at the thing calibrates the detector."""

import numpy as np

from policy.skills import CARRYING, control, holds

RESTING = {"bin": 0.018, "stack": 0.018, "insert": 0.03, "push": 0.012, "drawer": 0.04}
AIMING_STEPS = 6


class Average:
    def __init__(self, memory: int) -> None:
        self.value, self.count, self.memory = np.zeros(3), 0, memory

    def add(self, seen: np.ndarray) -> None:
        self.count = min(self.count + 1, self.memory)
        self.value = self.value + (seen - self.value) / self.count


class Policy:
    def __init__(self, task: str) -> None:
        self.task, self.hand, self.held = task, np.zeros(3), False
        self.thing, self.goal, self.offset = Average(20), Average(99), Average(99)

    def track(self, observation: dict) -> None:
        hand = np.array(observation["hand"])
        if self.held:
            self.thing.value += hand - self.hand
        elif np.linalg.norm(self.thing.value - hand) < 0.06:  # it may be knocked or pushed, so forget faster
            self.thing.count = min(self.thing.count, 2 if self.task == "push" else 6)
        self.hand = hand
        for name, average in (("thing", self.thing), ("goal", self.goal)):
            if observation[name]:
                average.add(np.array(observation[name]))

    def act(self, observation: dict) -> list[float]:
        self.track(observation)
        hand, gap, base = self.hand, observation["gap"], observation["base_action"]
        if self.offset.count < AIMING_STEPS:
            error = self.thing.value - [*hand[:2], RESTING[self.task]]
            if self.task == "push":  # there it aims behind the puck, so only the height is learnt
                self.offset.add(error * [0, 0, 1] * bool(self.thing.count))
            elif np.hypot(*base[:2]) < 0.3 or observation["step"] > 35:
                self.offset.add(error)
            return [*base[:2], float(np.clip((0.085 - hand[2]) / 0.015, -1, 1)), -1]
        thing, goal = self.thing.value - self.offset.value, self.goal.value - self.offset.value
        self.held = holds(hand, gap, thing, CARRYING.get(self.task, [0.016])[0])
        return control(self.task, hand, gap, thing, goal).tolist()
