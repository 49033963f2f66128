"""Scripted controllers that keep no state. They are as good as the positions that they are given."""

import numpy as np

OPEN, CLOSED = -1.0, 1.0
REACH = 0.015
# The thing's width, the hand's height over its centre, and the thing's heights when it is carried and let go.
CARRYING = {
    "bin": (0.036, 0.004, 0.075, 0.064),
    "stack": (0.036, 0.004, 0.07, 0.057),
    "insert": (0.024, 0.016, 0.066, 0.04),
}


def move(hand: np.ndarray, xy: np.ndarray, z: float, grip: float) -> np.ndarray:
    sideways = (xy - hand[:2]) / REACH * 1.3
    return np.array(
        [*sideways / max(1, abs(sideways).max()), np.clip((z - hand[2]) / REACH * 1.3, -1, 1), grip]
    )


def grasp(hand: np.ndarray, gap: float, place: np.ndarray, clear: float) -> np.ndarray:
    away = np.linalg.norm(place[:2] - hand[:2])
    if away < 0.01 and hand[2] < place[2] + 0.006:
        return move(hand, place[:2], place[2], CLOSED)
    if away < 0.01 and gap > 0.06:
        return move(hand, place[:2], place[2], OPEN)
    return move(hand, place[:2] if hand[2] > clear - 0.02 or away < 0.02 else hand[:2], clear, OPEN)


def holds(hand: np.ndarray, gap: float, thing: np.ndarray, width: float) -> bool:
    return width - 0.008 < gap < width + 0.004 and np.linalg.norm(thing - hand) < 0.032


def carry(task: str, hand: np.ndarray, gap: float, thing: np.ndarray, goal: np.ndarray) -> np.ndarray:
    width, over, high, low = CARRYING[task]
    away, lift = np.linalg.norm(goal[:2] - thing[:2]), hand[2] - thing[2]
    near = 0.012 if task == "bin" else 0.004
    if away < 2 * near and thing[2] < low + 0.003:
        return move(hand, hand[:2], hand[2], OPEN)
    if not holds(hand, gap, thing, width):
        return grasp(hand, gap, thing + np.array([0, 0, over]), 0.09)
    xy = hand[:2] + (goal - thing)[:2] * (1 if thing[2] > high - 0.02 or away < 0.02 else 0.1)
    return move(hand, xy, lift + (low - 0.004 if away < near else high), CLOSED)


def push(hand: np.ndarray, thing: np.ndarray, goal: np.ndarray) -> np.ndarray:
    left = np.linalg.norm((goal - thing)[:2])
    ahead = (goal - thing)[:2] / max(left, 1e-6)
    across = np.array([-ahead[1], ahead[0]])
    along, aside = (hand - thing)[:2] @ ahead, (hand - thing)[:2] @ across
    behind = thing[:2] - 0.064 * ahead
    if left < 0.006:
        return move(hand, hand[:2], hand[2], CLOSED)
    if along < -0.035 and abs(aside) < 0.03 and hand[2] < 0.025:
        speed = min(0.009, left / 2) * max(0, 1 - abs(aside) / 0.025)
        return move(hand, hand[:2] + speed * ahead - aside * across, 0.014, CLOSED)
    if np.linalg.norm(behind - hand[:2]) < 0.012:
        return move(hand, behind, 0.014, CLOSED)
    return move(hand, behind if hand[2] > 0.036 else hand[:2], 0.05, CLOSED)


def pull(hand: np.ndarray, gap: float, thing: np.ndarray, goal: np.ndarray) -> np.ndarray:
    if thing[0] < goal[0] - 0.002:
        return move(hand, hand[:2], hand[2], OPEN)
    if holds(hand, gap, thing, 0.016):
        return move(hand, hand[:2] - [0.015, 0], thing[2], CLOSED)
    return grasp(hand, gap, thing, 0.1)


def control(task: str, hand: np.ndarray, gap: float, thing: np.ndarray, goal: np.ndarray) -> np.ndarray:
    if task == "push":
        return push(hand, thing, goal)
    return pull(hand, gap, thing, goal) if task == "drawer" else carry(task, hand, gap, thing, goal)
