"""Basin hopping over SLSQP: `python3 packing/search.py HOPS > packing/best.txt`. It needs SciPy."""

import sys

import numpy as np
from scipy.optimize import minimize

N = 26
FIRST, SECOND = np.triu_indices(N, 1)
PAIRS = np.arange(len(FIRST))
ONE, NONE = np.eye(N), np.zeros((N, N))
WALLS = np.block([[ONE, NONE, -ONE], [NONE, ONE, -ONE], [-ONE, NONE, -ONE], [NONE, -ONE, -ONE]])
SLOPE = np.repeat([0.0, 0.0, -1.0], N)


def gaps(flat: np.ndarray) -> np.ndarray:
    x, y, r = flat.reshape(3, N)
    between = np.hypot(x[FIRST] - x[SECOND], y[FIRST] - y[SECOND]) - r[FIRST] - r[SECOND]
    return np.concatenate([between, WALLS @ flat + np.repeat([0, 1], 2 * N)])


def gap_slopes(flat: np.ndarray) -> np.ndarray:
    centres = flat.reshape(3, N)[:2]
    apart = centres[:, FIRST] - centres[:, SECOND]
    slopes = np.zeros((len(PAIRS), 3, N))
    slopes[PAIRS, :2, FIRST] = (apart / np.hypot(*apart)).T
    slopes[PAIRS, :2, SECOND] = -slopes[PAIRS, :2, FIRST]
    slopes[PAIRS, 2, FIRST] = slopes[PAIRS, 2, SECOND] = -1
    return np.vstack([slopes.reshape(-1, 3 * N), WALLS])


def settle(centres: np.ndarray) -> np.ndarray:
    """The nearest local optimum, shrunk until it surely fits."""
    flat = minimize(
        lambda flat: SLOPE @ flat,
        np.concatenate([centres.ravel(), np.full(N, 0.03)]),
        jac=lambda _: SLOPE,
        method="SLSQP",
        bounds=[(0, 1)] * 3 * N,
        constraints={"type": "ineq", "fun": gaps, "jac": gap_slopes},
        options={"maxiter": 200, "ftol": 1e-13},
    ).x
    flat[2 * N :] += min(gaps(flat).min(), 0) - 1e-15
    return flat.reshape(3, N)


def main() -> None:
    np.seterr(invalid="ignore")  # two centres may start in the same corner, and that hop is just lost
    rng = np.random.default_rng(0)
    best = current = settle(rng.random((2, N)))
    for _ in range(int(sys.argv[1])):
        centres = current[:2] + rng.normal(0, 0.04, (2, N))
        centres[:, rng.integers(N)] = rng.random(2)
        found = settle(centres.clip(0.02, 0.98))
        if found[2].min() > 0 and found[2].sum() > current[2].sum() - rng.exponential(0.004):
            current = found
            best = max(best, found, key=lambda packing: packing[2].sum())
    np.savetxt(sys.stdout, best.T, fmt="%.17f")


if __name__ == "__main__":
    main()
