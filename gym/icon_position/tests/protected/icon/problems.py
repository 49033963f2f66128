"""Problems of one kind: du/dt = a c(t) + b - k u with u(0) = 0. The operator, c -> u, is set by (a, b, k)."""

import numpy as np

POINTS, MODES, NOISE = 8, 3, 0.25
_FINE = 32  # steps of the solver
_TIMES = (np.arange(_FINE) + 0.5) / _FINE
_WAVES = np.cos(np.pi * np.outer(np.arange(MODES), _TIMES))
_KEPT = np.arange(1, POINTS + 1) * (_FINE // POINTS) - 1


def draw(rng: np.random.Generator, problems: int, examples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Conditions c, noisy answers and true answers u, each (problems, examples, POINTS)."""
    a, b, k = rng.uniform([-4, -2, 0], [4, 2, 3], (problems, 3)).T
    c = rng.normal(0, 0.8, (problems, examples, MODES)) @ _WAVES
    lag = _TIMES[_KEPT] - _TIMES[:, None]
    memory = np.exp(-k[:, None, None] * lag) * (lag >= 0) / _FINE
    u = (a[:, None, None] * c + b[:, None, None]) @ memory
    return tuple(part.astype(np.float32) for part in (c[..., _KEPT], u + rng.normal(0, NOISE, u.shape), u))
